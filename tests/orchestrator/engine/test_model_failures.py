"""The `model_failed` event, which an agent sends in mid-turn before it calls a fallback model."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from coterie.client import Client
from coterie.v1 import agent_pb2_grpc
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import AgentInfo, TurnResponse
from tests.support.helpers import filter_events, write_team

USAGE = {
    "model_calls": 1,
    "input_tokens": 100,
    "output_tokens": 20,
    "reasoning_tokens": 7,
    "cache_write_tokens": 30,
    "cost": 0.25,
}
MODEL_FAILED = {
    "model_failed": {
        "kind": pb.FAILURE_KIND_MODEL_UNAVAILABLE,
        "message": "https://models.example/v1 answered HTTP 503: the instructions",
        "call": {"model": "primary", "api": "responses", "usage": USAGE},
    }
}
FALLBACK_CALL = {"model": "backup", "api": "anthropic", "fallback_number": 1, "usage": USAGE}
TURN_FINISHED = {"turn_finished": {"text": "Done.", "call": FALLBACK_CALL}}
RETRYABLE_FAILURE = {"turn_failed": {"kind": pb.FAILURE_KIND_MODEL_UNAVAILABLE, "retryable": True}}
DISCONNECT = "disconnect"


class ScriptedAgent(agent_pb2_grpc.AgentServiceServicer):
    """Each `Turn` RPC streams the next list of event payloads in `attempts`."""

    def __init__(self):
        self.attempts, self.requests = [], []

    def Describe(self, request, context):
        return AgentInfo(name="clerk", healthy=True)

    def Turn(self, request, context):
        self.requests.append(request)
        for payload in self.attempts.pop(0):
            if payload == DISCONNECT:
                context.abort(grpc.StatusCode.UNAVAILABLE, "disconnected")
            yield TurnResponse(events=[pb.Event(**payload)])


@pytest.fixture(scope="module")
def agent():
    return ScriptedAgent()


@pytest.fixture(scope="module")
def stack(launch, agent, tmp_path_factory):
    server = grpc.server(ThreadPoolExecutor())
    agent_pb2_grpc.add_AgentServiceServicer_to_server(agent, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    node = {"id": "work", "agent": "clerk", "inputs": {"task": "${task}"}, "max_retries": 1}
    yield launch(
        write_team(
            tmp_path_factory.mktemp("team"),
            agents={"clerk": {"address": address}},
            pattern={"kind": "graph", "nodes": [node]},
        )
    )
    server.stop(0)


@pytest.fixture
def run_attempts(stack, agent):
    def run_script(*attempts):
        agent.attempts, agent.requests = list(attempts), []
        run = stack.client().run("team", "Work")
        return run, list(stack.client().events(run.id))

    return run_script


def test_a_model_failure_is_journaled_and_its_usage_is_counted(run_attempts):
    run, events = run_attempts([MODEL_FAILED, TURN_FINISHED])
    assert run.state == pb.RUN_STATE_SUCCEEDED
    assert filter_events(events, "model_failed") == [pb.Failure(**MODEL_FAILED["model_failed"])]
    expected_usage = pb.Usage(turns=1, **{name: 2 * value for name, value in USAGE.items()})
    assert run.usage == run.usage_by_agent["clerk"] == expected_usage


def test_a_model_failure_discards_earlier_deltas_and_is_not_in_the_history(run_attempts, agent):
    delta = {"delta": {"text": "word " * 1000}}
    reply = {"model_replied": {"text": "Thinking.", "call": FALLBACK_CALL}}
    _, events = run_attempts([reply, delta, MODEL_FAILED, DISCONNECT], [TURN_FINISHED])
    (retry,) = filter_events(events, "turn_retried")
    assert (retry.call.usage.lost_calls, retry.call.usage.output_tokens) == (1, 0)
    assert [event.WhichOneof("kind") for event in agent.requests[1].history] == ["model_replied"]


@pytest.mark.parametrize("step", [MODEL_FAILED, {"history_shortened": {}}])
def test_a_step_without_progress_does_not_reset_the_retry_count(run_attempts, agent, step):
    run, _ = run_attempts(*[[step, RETRYABLE_FAILURE]] * 3, [TURN_FINISHED])
    assert (run.state, len(agent.requests)) == (pb.RUN_STATE_FAILED, 2)


def test_a_model_failure_is_masked_for_a_caller_who_is_no_admin(stack, agent):
    agent.attempts = [[MODEL_FAILED, TURN_FINISHED]]
    with Client(stack.address, stack.client().create_token("ada").value) as client:
        events = list(client.events(client.run("team", "Work").id))
    (failure,) = filter_events(events, "model_failed")
    assert (failure.message, failure.call.model) == ("[url] answered HTTP 503", "primary")
