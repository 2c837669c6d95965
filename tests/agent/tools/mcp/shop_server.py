"""A real MCP server. It uses stdio, or HTTP with bearer auth if passed a socket's descriptor."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from starlette.responses import Response

server = MCPServer("shop")
two_calls = asyncio.Barrier(2)


@server.tool(name="math.add")
def add_numbers(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def place_order(path: str, context: Context) -> str:
    with Path(path).open("a") as orders:
        print(context.request_context.meta["coterie/idempotency-key"], file=orders)
    return "ordered"


@server.tool()
def get_environment() -> str:
    return " ".join(f"{name}={value}" for name, value in os.environ.items())


@server.tool()
def get_image() -> Image:
    return Image(data=b"pixels", format="png")


@server.tool()
def raise_error() -> str:
    raise ToolError("out of stock")


@server.tool()
def get_pid() -> int:
    return os.getpid()


@server.tool()
def crash_server() -> str:
    os._exit(1)


@server.tool()
async def wait_for_file(path: str) -> str:
    Path(f"{path}.started").touch()
    try:
        while not Path(path).exists():
            await asyncio.sleep(0.02)
    finally:
        Path(f"{path}.ended").touch()
    return "waited"


@server.tool()
async def hang_with_daemon(path: str) -> str:
    """Start a daemon, then block while ignoring both MCP cancellation and SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    command = ["sh", "-c", "sleep 120 >/dev/null 2>&1 & echo $!"]
    daemon_pid = int(subprocess.check_output(command, start_new_session=sys.platform == "linux"))
    Path(f"{path}.new").write_text(f"{os.getpid()} {os.getppid()} {daemon_pid}")
    Path(f"{path}.new").rename(path)
    time.sleep(120)
    return "woke"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def meet_other_call() -> str:
    await two_calls.wait()
    return "met"


@server.tool()
def unlisted_tool() -> str:
    return "it ran"


async def serve_with_bearer_auth(scope, receive, send):
    is_authorized = (b"authorization", b"Bearer shop-token-value") in scope.get("headers", ())
    await (app if is_authorized or scope["type"] != "http" else Response("", 401))(
        scope, receive, send
    )


if sys.argv[1:]:
    app = server.streamable_http_app()
    uvicorn.run(serve_with_bearer_auth, fd=int(sys.argv[1]), log_level="error")
else:
    server.run()
