"""Converts a tool's return value to the text and files of its result."""

import dataclasses
import mimetypes
from typing import Any

import pydantic_core
from pydantic import BaseModel

from coterie.tools import ToolContext, ToolError
from coterie_agent.tools.errors import UnusableResultError


def serialize_result(value: Any, context: ToolContext) -> str:
    """Each `bytes` value becomes one of `context.files`. Raises `UnusableResultError`."""
    try:
        value = _extract_files(value, context)
        if isinstance(value, str):
            return value.encode(errors="replace").decode()
        return pydantic_core.to_json(value, inf_nan_mode="null", fallback=str).decode()
    except (ValueError, RecursionError) as error:
        raise UnusableResultError(f"cannot be converted to JSON: {error}") from None


def add_generated_file(
    context: ToolContext, directory: str, content: bytes, media_type: str = ""
) -> str:
    """Add a file under a name that is unique in the run, and return the text that refers to it."""
    extension = mimetypes.guess_extension(media_type) or ".bin"
    name = f"{directory}/{context.idempotency_key[:8]}-{len(context.files) + 1}{extension}"
    try:
        context.add_file(name, content)
    except ToolError as error:
        raise UnusableResultError(f"cannot be saved: {error}") from None
    return f"Saved as the run's file {name}"


def _extract_files(value: Any, context: ToolContext) -> Any:
    """Return `value` itself if it contains no bytes, so that its own serializer is used."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return add_generated_file(context, "results", bytes(value))
    file_count, converted = len(context.files), value
    if isinstance(value, list | tuple | set | frozenset):
        converted = [_extract_files(item, context) for item in value]
    elif isinstance(value, dict):
        converted = {key: _extract_files(item, context) for key, item in value.items()}
    elif isinstance(value, BaseModel):
        converted = _extract_files(value.model_dump(), context)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        converted = _extract_files(fields, context)
    return converted if len(context.files) > file_count else value
