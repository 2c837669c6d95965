"""Builds and reads message content in the Chat Completions format."""

import base64
from collections.abc import Iterator
from typing import Any

from coterie.testing._apis.base import JsonObject

IMAGE_MEDIA_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
PDF_MEDIA_TYPE = "application/pdf"


def get_text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part["type"] == "text")
    return str(content or "")


def simplify_content(parts: list[JsonObject]) -> str | list[JsonObject]:
    return get_text(parts) if all(part["type"] == "text" for part in parts) else parts


def build_tool_call(call_id: str, name: str, arguments: str) -> JsonObject:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def iterate_files(messages: list[JsonObject]) -> Iterator[tuple[str, str, bytes]]:
    """Yield the part type, the media type and the bytes of each inline image and file."""
    for message in messages:
        content = message.get("content")
        for part in content if isinstance(content, list) else ():
            url = part.get("image_url", {}).get("url") or part.get("file", {}).get("file_data")
            if url and not url.startswith(("http://", "https://")):
                header, separator, data = url.partition(";base64,")
                if not (separator and header.startswith("data:")):
                    raise ValueError(f"expected a base64 data URL, but got {url[:40]!r}")
                media_type = header.removeprefix("data:")
                yield part["type"], media_type, base64.b64decode(data, validate=True)
