"""Starting and forking runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from coterie import AsyncClient
from coterie._internal import limits
from coterie.errors import (
    Conflict,
    InvalidInput,
    NotFound,
    Overloaded,
)
from coterie.testing import Held
from coterie.v1 import run_pb2 as pb
from tests.support.tool_team import build_chain_graph


def test_starting_returns_before_the_model_answers(client, model):
    model.expect(reply=(held_reply := Held("Done.")))
    run = client.start("desk", "Work")
    assert held_reply.arrived.wait(30)
    assert run.state == client.get(run.id).state == pb.RUN_STATE_RUNNING
    held_reply.release()
    assert client.wait(run.id).answer == "Done."


def test_starts_with_one_request_id_create_one_run(client, model):
    model.expect(reply="Once.")
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: client.run("desk", "Work", request_id="same"), range(8)))
    assert {(run.id, run.answer) for run in runs} == {(runs[0].id, "Once.")}
    with pytest.raises(Conflict, match="already used with a different task"):
        client.start("desk", "Something else", request_id="same")


async def test_the_async_client_starts_many_runs_concurrently(stack, model):
    model.always(reply=lambda request: request.last.upper())
    async with AsyncClient(stack.address, stack.token) as client:
        runs = await asyncio.gather(*(client.run("desk", f"task {index}") for index in range(20)))
    assert [run.answer for run in runs] == [f"TASK {index}" for index in range(20)]


def test_a_fork_counts_only_the_model_calls_after_the_fork_point(client, model):
    model.expect("first", reply="One.")
    model.expect("second", reply="Two.")
    run = client.run("desk", graph=build_chain_graph("first", "second"))
    event_number = next(
        event.number for event in client.events(run.id) if event.HasField("turn_finished")
    )
    model.expect("second", reply="Another two.")
    fork = client.wait(client.fork(run.id, event_number).id)
    assert (fork.answer, fork.forked_from, fork.usage.model_calls) == ("Another two.", run.id, 1)
    assert client.get(run.id) == run
    with pytest.raises(InvalidInput, match="has events 1 to"):
        client.fork(run.id, run.last_event + 1)


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"team": "nobody"}, NotFound, "the teams are: desk"),
        ({"language": "en; drop"}, InvalidInput, "not a language code"),
        ({"after": "0" * 20}, NotFound, "there is no run"),
        ({"limits": {"turns": 101}}, InvalidInput, "can only be lowered"),
        ({"limits": {"seconds": float("nan")}}, InvalidInput, "limits.seconds"),
        ({"limits": {"minutes": 1}}, InvalidInput, "minutes"),
        ({"limits": {"turns": "many"}}, InvalidInput, "cannot be sent"),
        ({"graph": "{"}, InvalidInput, "graph"),
        ({"task": ""}, InvalidInput, "the task is empty"),
        ({"task": "half a pair: \ud83d"}, InvalidInput, "cannot be sent"),
        ({"request_id": "x" * 129}, InvalidInput, "request_id"),
    ],
)
def test_an_invalid_request_names_its_cause_and_stores_nothing(
    client, options, error_type, message
):
    run_count = len(list(client.runs()))
    with pytest.raises(error_type, match=message):
        client.start(**{"team": "desk", "task": "Work", **options})
    assert len(list(client.runs())) == run_count


def test_a_run_that_outlasts_the_first_rpc_is_not_started_twice(client, model, monkeypatch):
    monkeypatch.setattr("coterie.client.asynchronous._START_RUN_WAIT_SECONDS", 0.2)
    run_count = len(list(client.runs()))
    model.expect(reply="Late.", delay=0.6)
    assert client.run("desk", "Take your time").answer == "Late."
    assert len(list(client.runs())) == run_count + 1


def test_a_task_over_the_size_limit_is_rejected(client):
    with pytest.raises(InvalidInput, match=f"the limit is {limits.MAX_TASK_BYTES}"):
        client.start("desk", "x" * (limits.MAX_TASK_BYTES + 1))


def test_runs_over_the_concurrency_limit_are_queued_and_then_rejected(launch, tool_team, model):
    capacity_environ = {"COTERIE_RUNS_IN_FLIGHT": "1", "COTERIE_RUNS_QUEUED": "1"}
    client = launch(tool_team.team_file, environ=capacity_environ).client()
    model.expect("first", reply=(held_reply := Held("One.")))
    first, second = client.start("desk", "first"), client.start("desk", "second")
    assert held_reply.arrived.wait(30)
    with pytest.raises(Overloaded, match="2 runs are executing or queued"):
        client.start("desk", "third")
    assert len(model.requests) == 1
    model.expect("second", reply="Two.")
    held_reply.release()
    assert [client.wait(run.id).answer for run in (first, second)] == ["One.", "Two."]
