"""Passes an MCP server's messages from the transport to the SDK's session."""

from collections.abc import Callable
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream
from mcp import types
from mcp.shared.message import SessionMessage


class MessageStream(ObjectReceiveStream[Any]):
    """Fills in the defaults of each result, and calls `on_end` as soon as `stream` ends."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    async def receive(self) -> Any:
        try:
            item = await self._stream.receive()
        except anyio.EndOfStream:
            self._on_end()
            raise
        if isinstance(item, SessionMessage) and isinstance(item.message, types.JSONRPCResponse):
            _apply_defaults(item.message.result)
        return item

    async def aclose(self) -> None:
        await self._stream.aclose()


def _apply_defaults(result: dict[str, Any]) -> None:
    # Revision 2026-07-28 specifies this default, but the SDK requires the field.
    result.setdefault("resultType", "complete")
    # The SDK rejects a whole page of tools if one schema, such as a union, has no root type.
    for tool in tools if isinstance(tools := result.get("tools"), list) else ():
        if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema"), dict):
            schema.setdefault("type", "object")
