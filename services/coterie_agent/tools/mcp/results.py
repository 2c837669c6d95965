"""Converts an MCP tool's result to text for the model and files of the run."""

import base64
import json
from typing import Any

from mcp import types

from coterie.tools import ToolContext, ToolError
from coterie_agent.tools.errors import UnusableResultError
from coterie_agent.tools.results import add_generated_file


def convert_result(result: types.CallToolResult, context: ToolContext) -> str:
    texts = [_convert_content_block(block, context) for block in result.content]
    data = result.structured_content
    if data is not None and not _is_serialized_in(texts, data):
        texts = [*filter(None, texts), json.dumps(data, ensure_ascii=False)]
    text = "\n".join(texts)
    if result.is_error:
        raise ToolError(text or "the tool failed without an error message")
    return text


def _is_serialized_in(texts: list[str], data: Any) -> bool:
    if any(_is_serialization(text, data) for text in texts):
        return True
    if not (any(texts) and isinstance(data, dict) and len(data) == 1):
        return False
    # Servers wrap a value that is not an object, and send one block for each item of a list.
    (value,) = data.values()
    if any(_is_serialization(text, value) for text in texts):
        return True
    is_block_list = isinstance(value, list) and len(value) == len(texts)
    return is_block_list and all(map(_is_serialization, texts, value))


def _is_serialization(text: str, value: Any) -> bool:
    try:
        return bool(text == value or json.loads(text) == value)
    except (ValueError, RecursionError):
        return False


def _convert_content_block(block: types.ContentBlock, context: ToolContext) -> str:
    """Return the block as text. Binary content is added to the run's files."""
    part = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(part, types.TextContent | types.TextResourceContents):
        return part.text
    if isinstance(part, types.ResourceLink):
        return f"{part.name}: {part.uri}"
    encoded = part.blob if isinstance(part, types.BlobResourceContents) else part.data
    try:
        content = base64.b64decode(encoded)
    except ValueError as error:
        raise UnusableResultError(f"has invalid base64 content: {error}") from None
    return add_generated_file(context, "mcp", content, part.mime_type or "")
