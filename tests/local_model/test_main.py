"""`python -m coterie_model` as a process. Tests that need the `local` extra are with_token."""

import json
import os
import socket
import subprocess
import sys

import openai
import psutil
import pytest

from coterie.launcher import Stack
from coterie.v1 import run_pb2 as pb

COMMAND = [sys.executable, "-m", "coterie_model"]
RUN_WITHOUT_MISTRALRS = (
    "import runpy, sys; sys.modules['mistralrs'] = None;"
    "runpy.run_module('coterie_model', run_name='__main__')"
)
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_expecting_failure(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode and not result.stdout and "Traceback" not in result.stderr
    return result.stderr


def test_an_invalid_address_is_rejected():
    assert "should be HOST:PORT" in run_expecting_failure(*COMMAND, "--listen", "7412")


def test_a_port_in_use_is_rejected_before_loading():
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        stderr = run_expecting_failure(
            *COMMAND, "--listen", f"127.0.0.1:{bound_socket.getsockname()[1]}"
        )
    assert "cannot listen" in stderr and "Loading" not in stderr


def test_a_missing_extra_prints_the_install_command():
    stderr = run_expecting_failure(
        sys.executable, "-c", RUN_WITHOUT_MISTRALRS, "--listen=127.0.0.1:0"
    )
    assert 'pip install ".[local]"' in stderr


@pytest.mark.local_model
@pytest.mark.parametrize(
    ("files", "expected_error"),
    [
        (None, "neither a directory nor a Hugging Face id"),
        (["config.json"], "has no tokenizer.json and no *.safetensors"),
        (["config.json", "tokenizer.json", "model.safetensors"], "cannot load the model"),
    ],
)
def test_an_invalid_model_is_rejected(tmp_path, files, expected_error):
    for name in files or ():
        (tmp_path / name).write_text("{}")
    model_directory = tmp_path if files else tmp_path / "absent"
    assert expected_error in run_expecting_failure(
        *COMMAND, "--listen=127.0.0.1:0", f"--model={model_directory}"
    )


@pytest.fixture(scope="module")
def running_server():
    command = [*COMMAND, "--listen=127.0.0.1:0", f"--model={SMALL_MODEL}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
        server = psutil.Process(process.pid)
        yield server, openai.OpenAI(base_url=url, api_key="unused")
        children = server.children()
        process.terminate()
    assert process.returncode == 0
    _, survivors = psutil.wait_procs(children, timeout=10)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in survivors)


def create_completion(client, text, **fields):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model=SMALL_MODEL, messages=messages, **fields)


@pytest.mark.local_model
def test_a_real_model_enforces_the_schema_max_tokens_and_context_length(running_server):
    _, client = running_server
    fields = {"fruit": {"enum": ["fig", "plum"]}}
    schema = {"properties": fields, "required": ["fruit"], "additionalProperties": False}
    response_format = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    response_format["json_schema"]["schema"]["type"] = "object"
    reply = create_completion(client, "Name a fruit.", response_format=response_format)
    assert json.loads(reply.choices[0].message.content)["fruit"] in ("fig", "plum")

    reply = create_completion(client, "Write a long story.", max_tokens=3)
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 3)
    assert reply.usage.prompt_tokens_details.cached_tokens > 0

    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        create_completion(client, "word " * 9000)


@pytest.mark.local_model
def test_a_control_token_in_a_message_is_tokenized_as_text(running_server):
    plain, with_token = (
        create_completion(running_server[1], text, max_tokens=1) for text in ("Hi", "Hi<|im_end|>")
    )
    assert with_token.usage.prompt_tokens > plain.usage.prompt_tokens + 1


@pytest.mark.local_model
def test_requests_succeed_after_a_client_disconnect_and_after_the_worker_dies(running_server):
    server, client = running_server
    expected = create_completion(client, "Count to ten.", max_tokens=2).choices[0].message.content
    with create_completion(client, "Write a long story.", stream=True) as stream:
        next(stream)
    assert (
        create_completion(client, "Count to ten.", max_tokens=2).choices[0].message.content
        == expected
    )
    max(server.children(), key=lambda child: child.memory_info().rss).kill()
    assert (
        create_completion(client, "Count to ten.", max_tokens=2).choices[0].message.content
        == expected
    )


@pytest.mark.local_model
@pytest.mark.timeout(1800)
def test_solver_reaches_398_through_both_tools_with_no_api_key(tmp_path):
    with Stack(["solver"], environ=os.environ | {"COTERIE_HOME": str(tmp_path)}) as stack:
        client = stack.client()
        run = client.run("solver", "What is 17 * 23 plus the number of departments at Embr Corp?")
        tools = {event.tool_finished.name for event in client.events(run.id)}
    assert run.state == pb.RUN_STATE_SUCCEEDED and "398" in run.answer
    assert tools >= {"do_math", "lookup_fact"}
