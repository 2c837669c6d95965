"""Lists and calls an MCP server's tools, and reconnects after the server restarts."""

import asyncio
from pathlib import Path
from typing import Any

from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from coterie.team.tools import McpServer
from coterie.tools import ToolError
from coterie_agent.tools.errors import OutcomeUnknownError
from coterie_agent.tools.mcp.connection import STARTUP_TIMEOUT_SECONDS, McpConnection
from coterie_agent.tools.mcp.delivery import Delivery

IDEMPOTENCY_META_KEY = "coterie/idempotency-key"
RECONNECT_DELAYS_SECONDS = (0.25, 0.5, 1, 1, 2)


class _UnreachableError(ToolError):
    """The call was not sent, because no connection could be opened."""


class _StaleSessionError(ToolError):
    """The server rejected the call, and may accept it after a new handshake."""

    sessionless_revision: str | None = None
    """The protocol revision of the rejected call, if it had no session."""


class McpClient:
    def __init__(self, name: str, config: McpServer, team_directory: Path) -> None:
        self._name, self._config, self._team_directory = name, config, team_directory
        self._connection = McpConnection(name, config, team_directory)

    async def list_tools(self) -> dict[str, types.Tool]:
        """Return the tools of every page, by name. Raises `ToolError`."""
        client = await self._connection.get_client()
        tools: dict[str, types.Tool] = {}
        cursor, requested_cursors = None, set[str | None]()
        try:
            async with asyncio.timeout(STARTUP_TIMEOUT_SECONDS):
                # The last page's cursor is `None`, like that of the first request.
                while cursor not in requested_cursors:
                    requested_cursors.add(cursor)
                    page = await client.list_tools(cursor=cursor)
                    tools |= {tool.name: tool for tool in page.tools}
                    cursor = page.next_cursor
        except (MCPError, TimeoutError, ValueError) as error:
            # A server that marks its last page with an empty cursor may reject that cursor.
            if cursor != "" or not isinstance(error, MCPError):
                raise ToolError(f"tools/list failed: {str(error) or 'no response'}") from None
        return tools

    async def call_tool(
        self, name: str, arguments: dict[str, Any], idempotency_key: str
    ) -> types.CallToolResult:
        """Send the call again only while it is certain not to have run.

        Raises:
            ToolError: The call failed.
            OutcomeUnknownError: The call has no result, and may have run.
        """
        # A command that fails to start is not restarting, so waiting would not help.
        delays = list(RECONNECT_DELAYS_SECONDS if self._config.url else ())
        rejection: _StaleSessionError | None = None
        while True:
            try:
                return await self._send_call(name, arguments, idempotency_key, rejection)
            except _StaleSessionError as error:
                if rejection:
                    raise
                rejection = error
            except _UnreachableError:
                if not delays:
                    raise
                await asyncio.sleep(delays.pop(0))

    async def _send_call(
        self,
        name: str,
        arguments: dict[str, Any],
        idempotency_key: str,
        rejection: _StaleSessionError | None,
    ) -> types.CallToolResult:
        if self._connection.is_draining:
            self._connection = McpConnection(self._name, self._config, self._team_directory)
        connection, delivery = self._connection, Delivery()
        meta: Any = {IDEMPOTENCY_META_KEY: idempotency_key}
        with connection.track_call(), delivery.record_responses():
            try:
                client = await connection.get_client()
            except ToolError as error:
                raise _UnreachableError(str(error), retryable=True) from None
            revision = client.protocol_version
            if rejection and rejection.sessionless_revision == revision:
                # Nothing has changed. In revision 2026-07-28, a tool's own error can be a 400 too.
                raise rejection
            try:
                return await client.call_tool(name, arguments, meta=meta)
            except asyncio.CancelledError:
                # The server is notified, but only terminating it is certain to stop the call.
                if self._config.command:
                    connection.close_when_idle()
                raise
            except MCPError as error:
                if isinstance(error, ConnectionClosedError) or delivery.needs_handshake():
                    connection.close_when_idle()
                raise self._convert_error(name, error, delivery, revision) from None

    def _convert_error(
        self, name: str, error: MCPError, delivery: Delivery, revision: str
    ) -> Exception:
        message = f"the MCP server {self._name} returned no result for {name}: {error}"
        if delivery.may_have_run(error):
            return OutcomeUnknownError(message)
        if delivery.is_unsent(error):
            return _UnreachableError(message, retryable=True)
        if status := delivery.get_rejection_status():
            message = f"the MCP server {self._name} rejected {name} with HTTP {status}: {error}"
        if not delivery.needs_handshake():
            return ToolError(message)
        rejection = _StaleSessionError(message)
        rejection.sessionless_revision = None if delivery.has_session() else revision
        return rejection
