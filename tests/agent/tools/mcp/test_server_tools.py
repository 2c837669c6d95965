import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from coterie.errors import InvalidInput
from coterie.testing import Call
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import filter_events, is_process_alive, wait_until, write_team
from tests.support.mcp_tools import load_registry

SHOP_SERVER_SCRIPT = str(Path(__file__).with_name("shop_server.py"))
SECRETS = {
    "SHOP_KEY": "shop-key-value",
    "SHOP_TOKEN": "shop-token-value",
    "OTHER_KEY": "other-key-value",
}
REPEATABLE_TOOLS = (
    "math.add",
    "get_environment",
    "get_image",
    "raise_error",
    "get_pid",
    "wait_for_file",
)
TOOLS = [
    *({"name": name, "repeatable": True} for name in REPEATABLE_TOOLS),
    {"name": "place_order", "approval": True},
    "crash_server",
    "meet_other_call",
    "hang_with_daemon",
]
# The shell does not exec, so the server is a grandchild, as under npx or uvx.
SHELL_WRAPPED_COMMAND = ["sh", "-c", '"$@"; exit', "sh", sys.executable, SHOP_SERVER_SCRIPT]
MALFORMED_COMMAND = [sys.executable, str(Path(__file__).with_name("malformed_server.py"))]
for_each_transport = pytest.mark.parametrize("team", ["stdio", "http"])


@contextlib.contextmanager
def serve_shop_over_http(server_socket):
    descriptor = server_socket.fileno()
    with subprocess.Popen(
        [sys.executable, SHOP_SERVER_SCRIPT, str(descriptor)], pass_fds=[descriptor]
    ) as process:
        try:
            yield
        finally:
            process.kill()


def get_mcp_url(server_socket):
    return f"http://127.0.0.1:{server_socket.getsockname()[1]}/mcp"


def write_mcp_team(directory, name, server):
    agent = {"secrets": ["OTHER_KEY"], "mcp": {"shop": server}}
    nodes = [{"id": "a", "agent": "clerk", "inputs": {"task": "${task}"}}]
    return write_team(
        directory, name, agents={"clerk": agent}, pattern={"kind": "graph", "nodes": nodes}
    )


@pytest.fixture(scope="module")
def url():
    with (
        socket.create_server(("127.0.0.1", 0)) as server_socket,
        serve_shop_over_http(server_socket),
    ):
        yield get_mcp_url(server_socket)


@pytest.fixture(scope="module")
def stack(launch, url, tmp_path_factory):
    directory = tmp_path_factory.mktemp("teams")
    example = re.findall(r"```\w+\n(.*?)```", Path("docs/mcp.md").read_text(), re.DOTALL)
    for name, text in zip(("stock.py", "shop.yaml"), example, strict=True):
        (directory / name).write_text(text)
    stdio = {
        "command": SHELL_WRAPPED_COMMAND,
        "tools": TOOLS,
        "secrets": ["SHOP_KEY"],
        "env": {"MODE": "test"},
    }
    short_timeout_tools = [{"name": "wait_for_file", "timeout_seconds": 0.2}]
    http = {"url": url, "token_secret": "SHOP_TOKEN"}
    return launch(
        directory / "shop.yaml",
        write_mcp_team(directory, "stdio", stdio),
        write_mcp_team(directory, "http", http | {"tools": TOOLS}),
        write_mcp_team(directory, "short_timeout", http | {"tools": short_timeout_tools}),
        write_mcp_team(directory, "malformed", {"command": MALFORMED_COMMAND, "tools": ["pay"]}),
        environ=SECRETS | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
    )


@pytest.fixture(scope="module")
def client(stack):
    with stack.client() as client:
        yield client


def run_tool_calls(client, model, team, *calls):
    """Run a turn that makes `calls`. Return the run, and the results sent to the model."""
    model.expect("go", reply=list(calls))
    model.expect("go", reply="done")
    run = client.run(team, "go")
    assert run.state == pb.RUN_STATE_SUCCEEDED, run.detail
    return run, model.requests[-1].tool_results


def test_the_documented_example_works(client, model):
    assert run_tool_calls(client, model, "shop", Call("in_stock", item="bolt"))[1] == ["140"]


def test_read_only_calls_are_journaled_and_execute_at_once(client, model):
    run, results = run_tool_calls(client, model, "stdio", *[Call("meet_other_call")] * 2)
    assert results == ["met", "met"]
    assert len(filter_events(client.events(run.id), "tool_started")) == 2


@pytest.mark.parametrize(
    ("result", "expected_text"),
    [
        ({"content": [], "structuredContent": {"id": 7}}, '{"id": 7}'),
        ({"content": [{"type": "text", "text": "Paid."}]}, "Paid."),
        ({"content": [{"type": "image", "data": "x", "mimeType": "image/png"}]}, "pay ran, but"),
        ({"content": [{"type": "text", "text": 7}]}, "pay ran, but"),
    ],
)
def test_an_invalid_result_is_not_a_failed_call(client, model, result, expected_text):
    _, (text,) = run_tool_calls(client, model, "malformed", Call("pay", result=result))
    assert text.startswith(expected_text)


@for_each_transport
def test_only_allowed_tools_run_and_only_with_valid_arguments(client, model, team):
    calls = (
        Call("math_add", a=2, b=3),
        Call("math_add", a={}),
        Call("unlisted_tool"),
        Call("raise_error"),
    )
    _, (sum_result, arguments_error, unlisted_error, tool_error) = run_tool_calls(
        client, model, team, *calls
    )
    assert sum_result == "5"
    assert "'b' is a required property" in arguments_error
    assert "there is no tool 'unlisted_tool'" in unlisted_error
    assert re.fullmatch("Error: .*out of stock", tool_error)
    assert len(model.requests[0].tool_names) == len(TOOLS)
    assert model.requests[0].body["tools"][0]["function"]["description"] == "Adds two numbers."


@for_each_transport
def test_an_image_becomes_a_file_of_the_run(client, model, team):
    run, (result,) = run_tool_calls(client, model, team, Call("get_image"))
    (file,) = run.files
    assert file.name in result
    assert (file.media_type, client.file(run.id, file.name).content) == ("image/png", b"pixels")


def test_a_command_receives_only_its_configured_environment(client, model):
    _, (environment_text,) = run_tool_calls(client, model, "stdio", Call("get_environment"))
    assert "SHOP_KEY=[secret]" in environment_text
    assert "MODE=test" in environment_text
    assert not re.search(r"(^| )(OTHER_KEY|OPENAI_\w+|COTERIE_\w+)=", environment_text)


@for_each_transport
def test_a_call_waits_for_approval_and_runs_once(client, model, team, tmp_path):
    orders = tmp_path / "orders"
    model.expect(reply=Call("place_order", path=str(orders)))
    model.expect("ordered", reply="done")
    run = client.run(team, "go")
    assert (run.questions[0].kind, orders.exists()) == (pb.QUESTION_KIND_APPROVAL, False)
    client.answer(run.id, "approve")
    assert client.wait(run.id).answer == "done"
    assert re.fullmatch(r"[0-9a-f]{32}\n", orders.read_text())
    assert [call.name for call in filter_events(client.events(run.id), "tool_started")] == [
        "place_order"
    ]


def test_a_non_repeatable_call_that_times_out_has_an_unknown_outcome(client, model, tmp_path):
    model.expect(reply=Call("wait_for_file", path=str(tmp_path / "never")))
    assert client.run("short_timeout", "go").questions[0].kind == pb.QUESTION_KIND_OUTCOME_UNKNOWN


def test_a_crash_has_an_unknown_outcome_and_the_next_call_starts_a_new_server(client, model):
    model.expect(reply=Call("crash_server"))
    assert client.run("stdio", "go").questions[0].kind == pb.QUESTION_KIND_OUTCOME_UNKNOWN
    assert run_tool_calls(client, model, "stdio", Call("math_add", a=1, b=1))[1] == ["2"]


def test_cancellation_reaches_a_server_over_http(client, model, tmp_path):
    model.expect(reply=Call("wait_for_file", path=str(tmp_path / "a")))
    run = client.start("http", "go")
    wait_until((tmp_path / "a.started").exists)
    client.cancel(run.id)
    wait_until((tmp_path / "a.ended").exists)


def test_cancellation_does_not_affect_another_runs_call_in_the_same_process(
    client, model, tmp_path
):
    _, (pid,) = run_tool_calls(client, model, "stdio", Call("get_pid"))
    runs = {}
    for name in ("cancelled", "surviving"):
        model.expect(name, reply=Call("wait_for_file", path=str(tmp_path / name)))
        runs[name] = client.start("stdio", name).id
        wait_until((tmp_path / f"{name}.started").exists)
    client.cancel(runs["cancelled"])
    wait_until((tmp_path / "cancelled.ended").exists)
    model.expect("waited", reply="done")
    (tmp_path / "surviving").touch()
    assert client.wait(runs["surviving"]).answer == "done"
    wait_until(lambda: not is_process_alive(int(pid)))


@pytest.mark.parametrize("stop_method", ["cancel", "kill"])
def test_no_process_outlives_cancellation_or_its_agent(stack, client, model, tmp_path, stop_method):
    path = tmp_path / "pids"
    model.expect(reply=Call("hang_with_daemon", path=str(path)))
    run = client.start("stdio", "go")
    wait_until(path.exists)
    pids = [int(pid) for pid in path.read_text().split()]
    assert all(map(is_process_alive, pids))
    if stop_method == "cancel":
        client.cancel(run.id)
    else:
        os.kill(stack.pids["stdio/clerk"], signal.SIGKILL)
    wait_until(lambda: not any(map(is_process_alive, pids)))


async def load_shop(tmp_path, **server):
    return await load_registry(tmp_path, mcp={"shop": {"tools": ["get_pid"]} | server})


@pytest.mark.parametrize(
    ("command", "expected_error"),
    [
        (["no-such-program"], "no-such-program cannot be run"),
        (["sh", "-c", "echo bad config >&2"], "did not start.*bad config"),
    ],
)
async def test_a_startup_error_includes_the_server_name_and_stderr(
    tmp_path, command, expected_error
):
    with pytest.raises(InvalidInput, match=f"team.mcp.shop: .*{expected_error}"):
        await load_shop(tmp_path, command=command)


async def test_an_error_identifies_an_invalid_token_tool_or_url(tmp_path, url, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "wrong")
    with pytest.raises(InvalidInput, match="401; check the secret SHOP_TOKEN"):
        await load_shop(tmp_path, url=url, token_secret="SHOP_TOKEN")
    monkeypatch.setenv("SHOP_TOKEN", SECRETS["SHOP_TOKEN"])
    with pytest.raises(
        InvalidInput, match=r"unknown tool 'typo'; available tools: math\.add, place_order"
    ):
        await load_shop(tmp_path, url=url, token_secret="SHOP_TOKEN", tools=["typo"])
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InvalidInput, match=f"is unavailable at {get_mcp_url(unused_socket)}"):
            await load_shop(tmp_path, url=get_mcp_url(unused_socket))
