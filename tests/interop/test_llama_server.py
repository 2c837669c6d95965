"""A team on a real `llama-server`, which implements all three APIs independently of Coterie."""

import contextlib
import socket
import subprocess
from pathlib import Path

import httpx2
import pytest

from coterie.v1 import run_pb2 as pb
from tests.agent.models.sample_data import APIS, for_each_api
from tests.support.helpers import filter_events, wait_until, write_team

pytestmark = [pytest.mark.interop, pytest.mark.timeout(600)]


def is_healthy(url):
    with contextlib.suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    from tests.interop.gguf_conversion import convert_checkpoint

    model_path = tmp_path_factory.mktemp("model") / "smollm2.gguf"
    convert_checkpoint("HuggingFaceTB/SmolLM2-360M-Instruct", model_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [
        *("llama-server", "--model", model_path, "--host", "127.0.0.1", "--port", str(port)),
        *("--chat-template-file", Path(__file__).with_name("tools_template.jinja")),
        *("--offline", "--ctx-size", "4096", "--predict", "100", "--temp", "0"),
    ]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: is_healthy(f"http://127.0.0.1:{port}"), 120)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
    model_path.unlink()


@pytest.fixture(scope="module")
def client(launch, server_url, tmp_path_factory):
    pattern = {"kind": "graph", "nodes": [{"id": "a", "agent": "a", "inputs": {"task": "${task}"}}]}
    team_files = [
        write_team(
            tmp_path_factory.mktemp("team"),
            api,
            agents={"a": {"model": {"base_url": server_url, "api": api}, "tools": ["do_math"]}},
            pattern=pattern,
        )
        for api in APIS
    ]
    with launch(*team_files, environ={"COTERIE_MODEL": ""}).client() as client:
        yield client


@for_each_api
def test_a_team_calls_a_tool_and_answers_with_its_result(client, api):
    run = client.run(api, "What is 837 * 59?")
    events = client.events(run.id)
    assert run.state == pb.RUN_STATE_SUCCEEDED, run.detail
    assert [result.result for result in filter_events(events, "tool_finished")] == ["49383"]
    assert "49383" in run.answer
    (reply,) = filter_events(events, "model_replied")
    # An id from the server shows that it parsed the call, and that no emulation was used.
    assert (reply.call.api, len(reply.tool_calls[0].id) > 9) == (api, True)
    assert run.usage.input_tokens > 400
