"""An MCP server on loopback, with a configurable protocol revision, tool list and failures."""

import contextlib
import uuid

from aiohttp import web

STATELESS_REVISION = "2026-07-28"
REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", STATELESS_REVISION]


def build_tool(name, **schema):
    return {"name": name, "inputSchema": {"type": "object", **schema}}


def build_error_response(status, code=-32000):
    error = {"code": code, "message": "refused"}
    return web.json_response({"jsonrpc": "2.0", "id": None, "error": error}, status=status)


class FakeMcpServer:
    def __init__(self, revision="2025-11-25", tools=None):
        self.revision, self.port = revision, 0
        self.pages = {None: {"tools": tools or [build_tool("pay")]}}
        self.result = {"content": [{"type": "text", "text": "paid"}]}
        self.calls = []
        self.handle_call = None
        """If set, an async function from a `tools/call` request to its HTTP response."""
        self.reject_session = lambda: web.json_response({"error": "no such session"}, status=400)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    async def start(self):
        """Listen on the previous port, if any, without the previous sessions."""
        self._session_ids = set()
        app = web.Application()
        app.router.add_post("/mcp", self._handle_post)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self):
        await self._runner.cleanup()

    async def _handle_post(self, request):
        message, headers = await request.json(), {}
        method, parameters = message["method"], message.get("params") or {}
        if self.revision == STATELESS_REVISION:
            if request.headers.get("mcp-protocol-version") != self.revision:
                return build_error_response(400, -32022)
        elif method == "initialize":
            self._session_ids.add(headers.setdefault("mcp-session-id", uuid.uuid4().hex))
        elif request.headers.get("mcp-session-id") not in self._session_ids:
            return self.reject_session()
        if "id" not in message:
            return web.Response(status=202)
        if method == "tools/call":
            self.calls.append(parameters)
            if self.handle_call:
                return await self.handle_call(request)
        server_info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "f", "version": "1"}}
        result = {
            "initialize": {"protocolVersion": self.revision, **server_info},
            "server/discover": {"supportedVersions": [self.revision], **server_info},
            "tools/list": self.pages.get(parameters.get("cursor")),
            "tools/call": self.result,
        }[method]
        if not result:
            return build_error_response(200, -32602)
        if self.revision == STATELESS_REVISION:
            result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} | result
        body = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(body, headers=headers)


@contextlib.asynccontextmanager
async def serve_fake_mcp(*arguments, **options):
    server = FakeMcpServer(*arguments, **options)
    await server.start()
    try:
        yield server
    finally:
        await server.stop()
