"""Moves file contents and large values out of an event, into blobs that are keyed by SHA-256.

The stored event has a placeholder for each such value, and lists it in `omitted_values`.
"""

import hashlib
import re
from collections.abc import Callable

from coterie._internal.message_values import ValuePath, map_values
from coterie.v1 import run_pb2 as pb

LARGE_EVENT_BYTES = 64 * 1024
"""A smaller event with no files is stored whole, so an ordinary turn does no work for blobs."""
INSERT_BLOB = "INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING"
INSERT_RUN_BLOB = "INSERT INTO run_blobs VALUES (?, ?) ON CONFLICT DO NOTHING"

# Far below LARGE_EVENT_BYTES, because an event can be large from many values of medium size.
_MIN_BLOB_BYTES = 1024
_PLACEHOLDER_PREFIX = b"[omitted value: "
_PLACEHOLDER_FORMAT = _PLACEHOLDER_PREFIX + b"%d bytes, SHA-256 %b]"
_PLACEHOLDER_PATTERN = re.compile(re.escape(_PLACEHOLDER_PREFIX) + rb"(\d+) bytes, SHA-256 (\w+)]")


def encode_event(event: pb.Event, add_blob: Callable[[str, bytes], None]) -> bytes:
    """Return the body to store. Calls `add_blob` with the hash and content of each blob."""
    # Only the journal sets this field. An agent's entries would refer to blobs that do not exist.
    event.ClearField("omitted_values")
    if not _has_files_or_large_result(event):
        body = event.SerializeToString()
        if len(body) < LARGE_EVENT_BYTES and _PLACEHOLDER_PREFIX not in body:
            return body
    omitted_values = []

    def extract_blob(path: ValuePath, value: str | bytes) -> str | bytes:
        content = value.encode() if isinstance(value, str) else value
        # A value that resembles a placeholder becomes a blob, so that it is never taken for one.
        if len(content) < _MIN_BLOB_BYTES and not content.startswith(_PLACEHOLDER_PREFIX):
            return value
        sha256 = hashlib.sha256(content).hexdigest()
        add_blob(sha256, content)
        omitted_values.append(pb.OmittedValue(path=path, sha256=sha256, size=len(content)))
        placeholder = _PLACEHOLDER_FORMAT % (len(content), sha256.encode())
        return placeholder.decode() if isinstance(value, str) else placeholder

    stored_event = map_values(event, extract_blob)
    stored_event.omitted_values.extend(omitted_values)
    return stored_event.SerializeToString()


def parse_placeholder(value: str | bytes) -> pb.OmittedValue | None:
    """Return the hash and size of the blob that `value`, from a stored event, stands for."""
    match = _PLACEHOLDER_PATTERN.fullmatch(value.encode() if isinstance(value, str) else value)
    return pb.OmittedValue(size=int(match[1]), sha256=match[2].decode()) if match else None


def _has_files_or_large_result(event: pb.Event) -> bool:
    """A run's result has no size limit, and measuring it by serialization would copy it."""
    kind = event.WhichOneof("kind")
    if kind != "run_ended":
        return kind == "tool_finished" and bool(event.tool_finished.files)
    ended = event.run_ended
    return bool(ended.files) or (
        len(ended.answer) + sum(map(len, ended.outputs.values())) >= LARGE_EVENT_BYTES
    )
