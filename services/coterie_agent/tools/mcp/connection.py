"""One connection to an MCP server. For stdio, it also owns the server's process."""

import asyncio
import contextvars
import logging
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from coterie._internal import limits
from coterie._internal.proxies import find_proxy
from coterie.team.tools import McpServer
from coterie.tools import ToolError
from coterie_agent.tools.mcp.delivery import record_response
from coterie_agent.tools.mcp.elicitation import accept_form_defaults
from coterie_agent.tools.mcp.message_stream import MessageStream

log = logging.getLogger("coterie.mcp")

STARTUP_TIMEOUT_SECONDS = 60
_GUARD_SCRIPT = str(Path(__file__).with_name("process_guard.py"))
_STDERR_TAIL_LINES = 5
_MAX_STDERR_LINE_BYTES = 2000

# The event loop keeps only weak references to tasks.
_connection_tasks: set[asyncio.Task[None]] = set()


class McpConnection:
    """A dedicated task connects and closes, so cancelling a caller cannot interrupt either."""

    def __init__(self, name: str, config: McpServer, team_directory: Path) -> None:
        self.is_draining = False
        """Whether new calls need a new connection."""
        self._name = name
        self._config = config
        self._team_directory = team_directory
        self._active_call_count = 0
        self._client: Client | None = None
        self._error_message = ""
        self._stderr_tail: list[str] = []
        self._startup_finished, self._close_requested = asyncio.Event(), asyncio.Event()
        # The connection outlives the call that opens it, so it must not inherit that call's trace.
        task = asyncio.create_task(self._run_connection(), context=contextvars.Context())
        _connection_tasks.add(task)
        task.add_done_callback(_connection_tasks.discard)

    async def get_client(self) -> Client:
        await self._startup_finished.wait()
        if not self._client:
            raise ToolError(f"the MCP server {self._name} {self._error_message}", retryable=True)
        return self._client

    @contextmanager
    def track_call(self) -> Iterator[None]:
        self._active_call_count += 1
        try:
            yield
        finally:
            self._active_call_count -= 1
            if self.is_draining:
                self.close_when_idle()

    def close_when_idle(self) -> None:
        """Close the connection when its in-flight calls, including other runs', have finished."""
        self.is_draining = True
        if not self._active_call_count:
            self._close_requested.set()

    async def _run_connection(self) -> None:
        config = self._config
        try:
            async with (
                asyncio.timeout(STARTUP_TIMEOUT_SECONDS) as deadline,
                AsyncExitStack() as stack,
            ):
                client_context = (
                    self._connect_http(config.url) if config.url else self._connect_stdio()
                )
                self._client = await stack.enter_async_context(client_context)
                deadline.reschedule(None)
                self._startup_finished.set()
                await self._close_requested.wait()
        except Exception as error:
            self._error_message = self._error_message or self._format_connection_error(error)
        finally:
            self.is_draining, self._client = True, None
            self._startup_finished.set()

    def _create_client(self, transport: AbstractAsyncContextManager[Any]) -> Client:
        @asynccontextmanager
        async def observe_transport() -> AsyncIterator[Any]:
            # The SDK raises the same error for a call on a closed transport as for one in flight.
            async with transport as (read_stream, write_stream):
                yield MessageStream(read_stream, self.close_when_idle), write_stream

        accepts_forms = self._config.accept_elicitation_defaults
        return Client(
            observe_transport(),
            # A result that violates the tool's outputSchema still shows that the call ran.
            validate_tool_results=False,
            elicitation_callback=accept_form_defaults if accepts_forms else None,
            elicitation_capabilities=types.ElicitationCapability(
                form=types.FormElicitationCapability()
            ),
        )

    @asynccontextmanager
    async def _connect_http(self, url: str) -> AsyncIterator[Client]:
        secret_name = self._config.token_secret

        async def record_auth_error(response: httpx2.Response) -> None:
            if response.status_code in (401, 403) and response.request.method == "POST":
                hint = f"check the secret {secret_name}" if secret_name else "set token_secret"
                self._error_message = f"at {url} returned HTTP {response.status_code}; {hint}"

        async with httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {os.environ[secret_name]}"} if secret_name else {},
            # The executor applies each tool's timeout to its calls.
            timeout=httpx2.Timeout(None, connect=10),
            # With a transport, the client does not read the proxy variables itself.
            transport=httpx2.AsyncHTTPTransport(
                proxy=find_proxy(url), limits=httpx2.Limits(max_connections=None)
            ),
            event_hooks={"response": [record_auth_error, record_response]},
        ) as http_client:
            transport = streamable_http_client(
                url,
                http_client=http_client,
                max_sse_event_size=2 * limits.MAX_RESULT_BYTES,
                keep_open_on_network_error=True,
            )
            async with self._create_client(transport) as client:
                yield client

    @asynccontextmanager
    async def _connect_stdio(self) -> AsyncIterator[Client]:
        config = self._config
        secrets = {name: os.environ[name] for name in config.secrets}
        parameters = StdioServerParameters(
            command=sys.executable,
            # -E and -P keep the server's env and cwd from affecting the guard's imports.
            args=["-E", "-P", _GUARD_SCRIPT, str(os.getpid()), *(config.command or ())],
            # A confined agent may have a private temporary directory.
            env={"TMPDIR": tempfile.gettempdir()} | config.env | secrets,
            cwd=self._team_directory,
        )
        read_fd, write_fd = os.pipe()
        stderr_task = asyncio.create_task(self._log_stderr(read_fd))
        try:
            with os.fdopen(write_fd, "w") as stderr_file:
                async with AsyncExitStack() as stack:
                    client = await stack.enter_async_context(
                        self._create_client(stdio_client(parameters, stderr_file))
                    )
                    stderr_file.close()
                    yield client
        finally:
            await asyncio.wait([stderr_task], timeout=1)
            stderr_task.cancel()

    async def _log_stderr(self, descriptor: int) -> None:
        """Log the server's stderr until EOF."""
        reader = asyncio.StreamReader(limit=limits.MIB)
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(descriptor, "rb", 0)
        )
        try:
            while not reader.at_eof():
                try:
                    data = await reader.readline()
                except ValueError:
                    continue
                # Drop long lines instead of truncating: a partial secret would not be redacted.
                if len(data) <= _MAX_STDERR_LINE_BYTES and (
                    line := data.decode(errors="replace").strip()
                ):
                    log.info("%s: %s", self._name, line)
                    self._stderr_tail = [*self._stderr_tail, line][-_STDERR_TAIL_LINES:]
            # If the server has exited, a descendant can still hold its stdout open.
            self.close_when_idle()
        finally:
            pipe.close()

    def _format_connection_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        timed_out = isinstance(error, TimeoutError)
        cause = (
            f"no response within {STARTUP_TIMEOUT_SECONDS} s"
            if timed_out
            else str(error) or type(error).__name__
        )
        if self._config.url:
            return (
                f"is unavailable at {self._config.url} ({cause});"
                " check the url and that the server is running"
            )
        return f"did not start ({cause}); check its command. {' '.join(self._stderr_tail)}".strip()
