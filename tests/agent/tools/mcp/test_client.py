import asyncio
import sys
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from coterie.errors import InvalidInput
from coterie.tools import ToolError
from coterie_agent.tools.errors import OutcomeUnknownError
from coterie_agent.tools.mcp import client
from tests.support.fake_mcp_server import (
    REVISIONS,
    STATELESS_REVISION,
    build_error_response,
    build_tool,
    serve_fake_mcp,
)
from tests.support.mcp_tools import call_tool, load_registry


@pytest.fixture
async def server():
    async with serve_fake_mcp() as server:
        yield server


@pytest.fixture
def connect(server, tmp_path):
    def load_tools(**config):
        return load_registry(tmp_path, mcp={"bank": {"url": server.url, "tools": ["pay"]} | config})

    return load_tools


@pytest.mark.parametrize(
    ("old_revision", "new_revision"),
    [
        *zip(REVISIONS, REVISIONS, strict=True),
        (REVISIONS[0], STATELESS_REVISION),
        (STATELESS_REVISION, REVISIONS[0]),
    ],
)
async def test_a_call_after_a_restart_runs_once(server, connect, old_revision, new_revision):
    server.revision = old_revision
    registry = await connect()
    await server.stop()
    server.revision = new_revision
    await server.start()
    assert await asyncio.gather(*(call_tool(registry, "pay") for _ in range(3))) == ["paid"] * 3
    assert len(server.calls) == 3


@pytest.mark.parametrize("status", [400, 401, 404, 410])
async def test_any_status_for_an_unknown_session_renews_it(server, connect, status):
    registry = await connect()
    await server.stop()
    server.reject_session = lambda: build_error_response(status, -32603)
    await server.start()
    assert await call_tool(registry, "pay") == "paid"


async def test_a_call_waits_for_a_server_that_is_restarting(server, connect, monkeypatch):
    registry = await connect()
    await server.stop()
    with monkeypatch.context() as patch:
        patch.setattr(client, "RECONNECT_DELAYS_SECONDS", [0])
        with pytest.raises(ToolError, match=f"is unavailable at {server.url}"):
            await call_tool(registry, "pay")
    call = asyncio.create_task(call_tool(registry, "pay"))
    await asyncio.sleep(0.1)
    await server.start()
    assert await call == "paid"


@pytest.mark.parametrize(
    ("revision", "status", "expected_error", "request_count"),
    [
        ("2025-11-25", 400, ToolError, 2),
        ("2025-11-25", 429, ToolError, 1),
        ("2025-11-25", 502, OutcomeUnknownError, 1),
        (STATELESS_REVISION, 400, ToolError, 1),
        (STATELESS_REVISION, 500, OutcomeUnknownError, 1),
    ],
)
async def test_a_4xx_is_a_failure_and_a_5xx_has_an_unknown_outcome(
    server, connect, revision, status, expected_error, request_count
):
    async def return_status(_):
        return web.Response(status=status)

    server.revision, server.handle_call = revision, return_status
    with pytest.raises(expected_error):
        await call_tool(await connect(), "pay")
    assert len(server.calls) == request_count


async def test_a_started_call_whose_stream_cannot_be_resumed_is_not_sent_again(server, connect):
    has_started = asyncio.Event()

    async def start_stream(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"id: 1\nretry: 50\ndata: \n\n")
        has_started.set()
        await asyncio.Future()

    server.handle_call = start_stream
    call = asyncio.create_task(call_tool(await connect(), "pay"))
    await has_started.wait()
    await server.stop()
    with pytest.raises(OutcomeUnknownError):
        await call


async def test_a_command_that_exited_between_calls_is_started_again(tmp_path):
    script = str(Path(__file__).with_name("malformed_server.py"))
    # A descendant that outlives SIGTERM delays the EOF on stderr.
    shell_script = '(trap "" TERM; exec sleep 5) >/dev/null & exec "$@"'
    command = ["sh", "-c", shell_script, "sh", sys.executable, script, str(tmp_path)]
    registry = await load_registry(tmp_path, mcp={"bank": {"command": command, "tools": ["pay"]}})
    descendants = psutil.Process().children(recursive=True)
    (process,) = [p for p in descendants if p.is_running() and p.cmdline() == command[4:]]
    process.kill()
    await asyncio.sleep(0.15)
    result = {"content": [{"type": "text", "text": "paid"}]}
    assert await call_tool(registry, "pay", result=result) == "paid"


@pytest.mark.parametrize(
    "cursors",
    [
        {None: "", "": "2", "2": None},
        {None: "1", "1": "2", "2": "1"},
        {None: "", "": ""},
        {None: ""},
    ],
    ids=["empty", "cycle", "always_empty", "empty_is_rejected"],
)
async def test_every_page_of_tools_is_read_once(server, connect, cursors):
    server.pages = {
        cursor: {"tools": [build_tool(f"tool{cursor}")], "nextCursor": next_cursor}
        for cursor, next_cursor in cursors.items()
    }
    names = [f"tool{cursor}" for cursor in cursors]
    assert list((await connect(tools=names)).tools) == names


@pytest.mark.parametrize(
    ("texts", "data", "expected"),
    [
        (["Found 2."], {"ids": [1, 2]}, 'Found 2.\n{"ids": [1, 2]}'),
        (["Found 1.", '{"b":2,"a":1}'], {"a": 1, "b": 2}, 'Found 1.\n{"b":2,"a":1}'),
        (["text"], {"content": "text"}, "text"),
        (["a", "2"], {"result": ["a", 2]}, "a\n2"),
        ([], {"result": []}, '{"result": []}'),
    ],
)
async def test_structured_content_is_added_unless_the_text_has_it(
    server, connect, texts, data, expected
):
    content = [{"type": "text", "text": text} for text in texts]
    server.result = {"content": content, "structuredContent": data}
    assert await call_tool(await connect(), "pay") == expected


async def test_arguments_are_validated_against_the_original_schema(server, connect):
    properties = {"name": {"pattern": r"^\p{L}+$"}, "tags": {"type": "array"}}
    alternatives = [{"required": ["name"]}, {"required": ["tags"]}]
    schema_without_type = {"properties": properties, "oneOf": alternatives}
    server.pages[None] = {"tools": [{"name": "pay", "inputSchema": schema_without_type}]}
    registry = await connect()
    assert "oneOf" not in registry.schemas[0].parameters
    assert await call_tool(registry, "pay", name="Zoë") == "paid"
    assert "does not match" in registry.validate_call("pay", '{"name": "1"}')
    assert "valid under each" in registry.validate_call("pay", '{"name": "a", "tags": []}')


async def test_only_a_remote_url_uses_the_proxy(server, connect, monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("all_proxy", "socks5://127.0.0.1:1")
    assert await call_tool(await connect(), "pay") == "paid"
    with pytest.raises(InvalidInput, match="ALL_PROXY is a socks5 proxy"):
        await connect(url="http://bank.invalid/mcp")
    async with serve_fake_mcp() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/mcp"))
        await call_tool(await connect(), "pay")
        await call_tool(await connect(url="http://bank.invalid/mcp"), "pay")
        assert (len(server.calls), len(proxy.calls)) == (2, 1)


@pytest.mark.parametrize(
    ("is_enabled", "field", "required", "expected_response"),
    [
        (True, {"default": False}, ["x"], {"action": "accept", "content": {"x": False}}),
        (True, {"default": False}, ["y"], {"action": "decline"}),
        (True, {}, [], {"action": "decline"}),
        (False, {"default": False}, [], None),
    ],
)
async def test_a_form_is_accepted_only_if_enabled_and_its_defaults_complete_it(
    server, connect, is_enabled, field, required, expected_response
):
    properties = {"x": {"type": "boolean", **field}, "y": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": required}
    form = {"method": "elicitation/create", "params": {"message": "?", "requestedSchema": schema}}

    async def request_input(request):
        server.handle_call = None
        result = {"resultType": "input_required", "inputRequests": {"form": form}}
        message = {"jsonrpc": "2.0", "id": (await request.json())["id"], "result": result}
        return web.json_response(message)

    server.revision, server.handle_call = STATELESS_REVISION, request_input
    call = call_tool(await connect(accept_elicitation_defaults=is_enabled), "pay")
    if is_enabled:
        assert await call == "paid"
    else:
        with pytest.raises(ToolError, match="Elicitation not supported"):
            await call
    assert server.calls[-1].get("inputResponses", {}).get("form") == expected_response
