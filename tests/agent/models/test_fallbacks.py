"""A chain of models inside real agent processes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from coterie.testing import Broken, Call, HttpError, Say, ScriptedModel
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import filter_events, wait_until, write_team
from tests.support.otlp_collector import CAPTURE_CONTENT_ENVIRON, FakeCollector

# Each test has an agent of its own, whose circuit breakers are closed.
AGENT_NAMES = ["down", "throttled", "refused", "both", "unusable", "killed"]
KEYS = {"PRIMARY_KEY": "primary-0123456789", "BACKUP_KEY": "backup-0123456789"}


@pytest.fixture(scope="module")
def running_backup():
    with ScriptedModel("backup") as model:
        yield model


@pytest.fixture
def backup(running_backup):
    yield running_backup
    running_backup.verify()


@pytest.fixture(scope="module")
def collector():
    with FakeCollector() as collector:
        yield collector


@pytest.fixture(scope="module")
def primary_process():
    command = [sys.executable, Path(__file__).with_name("scripted_endpoint.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


@pytest.fixture(scope="module")
def client(launch, module_model, running_backup, primary_process, collector, tmp_path_factory):
    fallback = {
        "name": "backup",
        "api": "anthropic",
        "base_url": running_backup.url,
        "api_key_secret": "BACKUP_KEY",
    }
    team_files = []
    for name in AGENT_NAMES:
        url = primary_process.stdout.readline().strip() if name == "killed" else module_model.url
        model = {"base_url": url, "api": "responses", "api_key_secret": "PRIMARY_KEY"}
        agent = {"model": model | {"fallbacks": [fallback]}, "tools": ["do_math"]}
        node = {"id": "a", "agent": "a", "inputs": {"task": "${task}"}}
        pattern = {"kind": "graph", "nodes": [node]}
        directory = tmp_path_factory.mktemp("team")
        team_files.append(write_team(directory, name, agents={"a": agent}, pattern=pattern))
    environ = KEYS | collector.environ | CAPTURE_CONTENT_ENVIRON
    with launch(*team_files, environ=environ).client() as client:
        yield client


def describe_call(call):
    return call.model, call.api, call.fallback_number


def test_a_fallback_finishes_the_turn_and_takes_the_next_run(client, model, backup, collector):
    model.expect(reply=Call("do_math", expression="6*7"))
    model.expect(reply=Broken("It is prob"))
    backup.expect("42", reply="It is 42.")
    run = client.run("down", "go")
    events = client.events(run.id)
    (failure,) = filter_events(events, "model_failed")
    (finished,) = filter_events(events, "turn_finished")
    assert describe_call(failure.call) == ("scripted", "responses", 0)
    assert describe_call(finished.call) == ("backup", "anthropic", 1)
    assert (run.answer, run.usage.model_calls, run.usage.lost_calls) == ("It is 42.", 3, 1)
    assert not filter_events(events, "turn_retried")
    keys = [server.requests[0].headers["Authorization"] for server in (model, backup)]
    assert keys == [f"Bearer {key}" for key in KEYS.values()]

    spans = {span.name: span for span in collector.wait_for_trace(run, 7)}
    attributes = spans["chat backup"].attributes
    assert (attributes["coterie.model.fallback_number"], attributes["gen_ai.request.stream"]) == (
        1,
        True,
    )
    messages = json.loads(attributes["gen_ai.input.messages"])
    part_types = [part["type"] for message in messages for part in message["parts"]]
    assert part_types == ["text", "tool_call", "tool_call_response"]

    backup.expect(reply="At once.")
    assert client.run("down", "go").answer == "At once."
    assert len(model.requests) == 2


def test_a_throttled_model_is_not_waited_for(client, model, backup):
    model.expect(reply=HttpError(429, "slow down", {"Retry-After": "3000"}))
    backup.expect(reply=HttpError(529))
    backup.expect(reply="ok")
    run = client.run("throttled", "go")
    (retry,) = filter_events(client.events(run.id), "turn_retried")
    assert (run.answer, retry.retry_after_seconds < 5) == ("ok", True)


@pytest.mark.parametrize(
    "reply", [HttpError(401), HttpError(400), Say("No", finish_reason="content_filter")]
)
def test_a_failure_that_is_not_an_outage_is_not_hidden(client, model, backup, reply):
    model.expect(reply=reply)
    assert client.run("refused", "go").state == pb.RUN_STATE_FAILED


@pytest.mark.parametrize(("team", "status"), [("both", 503), ("unusable", 401)])
def test_the_turn_is_retried_if_no_model_answers(client, model, backup, team, status):
    model.expect(reply=HttpError(500, "first cause"))
    model.expect(reply="ok")
    backup.always(reply=HttpError(status, "second cause"))
    run = client.run(team, "go")
    (retry,) = filter_events(client.events(run.id), "turn_retried")
    assert run.answer == "ok"
    assert "first cause" in retry.message
    assert "second cause" in retry.message


def test_a_hundred_runs_finish_after_the_primary_is_killed(client, primary_process, backup):
    backup.always(reply=lambda request: f"It is {request.tool_results[0]}.")
    run_ids = [client.start("killed", f"{number} * 2").id for number in range(100)]
    for run_id in run_ids:
        wait_until(lambda run_id=run_id: filter_events(client.events(run_id), "tool_finished"))
    primary_process.kill()
    assert [client.wait(run_id).answer for run_id in run_ids] == [
        f"It is {number * 2}." for number in range(100)
    ]
    for run_id in run_ids:
        events = client.events(run_id)
        assert filter_events(events, "turn_finished")[0].call.fallback_number == 1
        assert len(filter_events(events, "tool_finished")) == 1
