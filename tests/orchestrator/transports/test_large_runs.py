"""Runs and events that exceed one gRPC message are complete through every interface."""

import hashlib
import json
import os
import subprocess
import sys

import grpc
import pytest

from coterie._internal import limits
from coterie.testing import Call, Say
from coterie.v1 import orchestrator_pb2 as api
from coterie.v1 import run_pb2 as pb
from coterie.v1.orchestrator_pb2_grpc import OrchestratorServiceStub
from tests.support.helpers import filter_events, write_team
from tests.support.http_client import HttpApiClient, expect_error, expect_json

pytestmark = pytest.mark.faults

VALUE_BYTES = 15 * limits.MIB
BULK_TOOLS = f"""
from coterie import ToolContext
from coterie.pattern import Outcome

def fill(inputs: dict, context: ToolContext) -> dict:
    return {{"data": inputs["digit"] * {VALUE_BYTES}}}

def save(digit: int, context: ToolContext) -> str:
    '''Save a file.'''
    context.add_file(f"{{digit}}.bin", bytes([digit]) * {VALUE_BYTES})
    return "Saved."

async def return_files(run, settings):
    reply = await run.turn("save", "saver", run.task)
    return Outcome(reply.text, files=[file for result in reply.tools for file in result.files])
"""


@pytest.fixture(scope="module")
def stack(launch, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bulk")
    (directory / "bulk_tools.py").write_text(BULK_TOOLS)
    graph_team = write_team(
        directory,
        "graph",
        agents={"filler": {"handler": "bulk_tools:fill"}},
        pattern={"kind": "graph"},
    )
    files_team = write_team(
        directory,
        "files",
        agents={"saver": {"tools": ["bulk_tools:save"]}},
        pattern={"kind": "custom", "function": "bulk_tools:return_files"},
    )
    return launch(graph_team, files_team, http="127.0.0.1:0", server_mode=True)


def build_graph(node_count):
    return {
        "nodes": [
            {"id": digit, "agent": "filler", "inputs": {"digit": digit}}
            for digit in map(str, range(node_count))
        ]
    }


def assert_outputs_complete(outputs, node_count):
    # Compares to a boolean, because pytest would compute a diff of the values.
    assert {
        node_id: json.loads(output) == {"data": node_id * VALUE_BYTES}
        for node_id, output in outputs.items()
    } == dict.fromkeys(map(str, range(node_count)), True)


def test_a_run_over_the_message_limit_lists_the_values_that_grpc_omits(stack):
    client = stack.client()
    run = client.run("graph", graph=build_graph(5), request_id="five")
    assert_outputs_complete(run.outputs, 5)
    expected_answer = json.dumps({digit: {"data": digit * VALUE_BYTES} for digit in "01234"})
    sha256 = hashlib.sha256(expected_answer.encode()).hexdigest()
    assert (hashlib.sha256(run.answer.encode()).hexdigest(), run.omitted_values) == (sha256, [])
    assert (client.start("graph", graph=build_graph(5), request_id="five") == run) is True

    options = [("grpc.max_receive_message_length", limits.MAX_MESSAGE_BYTES)]
    with grpc.insecure_channel(stack.address, options) as channel:
        response = OrchestratorServiceStub(channel).GetRun(
            api.GetRunRequest(id=run.id), metadata=[("authorization", f"Bearer {stack.token}")]
        )
    size = len(expected_answer)
    assert response.omitted_values == [pb.OmittedValue(path=["answer"], sha256=sha256, size=size)]
    assert response.answer == f"[omitted value: {size} bytes, SHA-256 {sha256}]"
    assert_outputs_complete(response.outputs, 5)

    with HttpApiClient(stack) as http:
        body = expect_json(http.get(f"/v1/runs/{run.id}"))
        assert (body["answer"] == expected_answer, body["omittedValues"]) == (True, [])
        blobs_path = f"/v1/runs/{run.id}/blobs"
        assert expect_json(http.get(f"{blobs_path}/{sha256}?offset={size}")) == {"content": ""}
        assert "got -1" in expect_error(http.get(f"{blobs_path}/{sha256}?offset=-1"), 400)
        assert "64 lower-case" in expect_error(http.get(f"{blobs_path}/abc"), 400)
        assert "has no blob" in expect_error(http.get(f"{blobs_path}/{'0' * 64}"), 404)


def test_an_answer_over_its_limit_refers_to_the_complete_outputs(stack):
    client = stack.client()
    run_id = client.start("graph", graph=build_graph(9)).id
    (ended,) = filter_events(client.watch(run_id), "run_ended")
    assert ended.state == pb.RUN_STATE_SUCCEEDED
    assert ended.answer.startswith("The outputs of the 9 sink nodes exceed 134,217,728 characters")
    assert_outputs_complete(ended.outputs, 9)
    assert_outputs_complete(client.get(run_id).outputs, 9)


def test_ten_large_files_from_one_turn_outlive_the_source_of_a_fork(stack, model, tmp_path):
    model.expect(reply=Say(calls=[Call("save", digit=digit) for digit in range(10)]))
    model.expect(reply="Done.")
    client = stack.client()
    run = client.run("files", "Save")
    assert (run.answer, [file.size for file in run.files]) == ("Done.", [VALUE_BYTES] * 10)
    fork = client.wait(client.fork(run.id, run.last_event - 1).id)
    client.delete(run.id)
    (ended,) = filter_events(client.events(fork.id, after=fork.last_event - 1), "run_ended")
    command = [sys.executable, "-m", "coterie", "show", fork.id, "--out", tmp_path]
    environ = {"COTERIE_SERVER": stack.address, "COTERIE_TOKEN": stack.token}
    subprocess.run(command, env=os.environ | environ, check=True)
    for digit in range(10):
        content = bytes([digit]) * VALUE_BYTES
        saved_content = (tmp_path / f"{digit}.bin").read_bytes()
        assert (ended.files[digit].content == content, saved_content == content) == (True, True)
