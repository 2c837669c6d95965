"""Serves a run's file as an attachment. Its content is untrusted, so no browser may execute it."""

import re
from urllib.parse import quote

from aiohttp import web

from coterie.v1.run_pb2 import File

_MEDIA_TYPE_PATTERN = re.compile(r"[\w.+-]+/[\w.+-]+(; ?charset=[\w-]+)?", re.ASCII)
_UNSAFE_FILENAME_CHARACTER = re.compile(r"[^\w. -]", re.ASCII)


def build_download_response(file: File) -> web.Response:
    filename = file.name.rpartition("/")[2]
    ascii_filename = _UNSAFE_FILENAME_CHARACTER.sub("_", filename)
    is_valid_media_type = _MEDIA_TYPE_PATTERN.fullmatch(file.media_type)
    headers = {
        "Content-Type": file.media_type if is_valid_media_type else "application/octet-stream",
        "Content-Disposition": (
            f"attachment; filename=\"{ascii_filename}\"; filename*=UTF-8''{quote(filename)}"
        ),
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return web.Response(body=file.content, headers=headers)
