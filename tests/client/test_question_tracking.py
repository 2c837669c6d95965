"""`answer` names the question that the client last returned."""

import pytest

from coterie import AsyncClient
from coterie.client.question_tracking import QuestionTracker
from coterie.errors import Conflict, InvalidInput
from coterie.testing import Call
from coterie.v1 import run_pb2 as pb
from tests.support.tool_team import ToolTeam, build_node


def build_asked_event(turn_key, question_id):
    return pb.Event(turn=turn_key, asked=pb.Question(id=question_id))


def build_waiting_run(run_id, *question_ids):
    return pb.Run(id=run_id, questions=[pb.Question(id=each) for each in question_ids])


@pytest.mark.parametrize(
    ("results", "expected_id"),
    [
        ([], ""),
        ([build_waiting_run("run", "q1"), build_waiting_run("run")], "q1"),
        ([build_waiting_run("run", "q1"), build_waiting_run("other", "q2")], "q1"),
        ([build_waiting_run("run", "q1"), build_waiting_run("run", "q1", "q2")], ""),
        ([build_waiting_run("run", "q1"), build_asked_event("a", "q2")], "q2"),
        ([build_asked_event("a", "q1"), build_asked_event("a", "q2")], "q2"),
        ([build_asked_event("a", "q1"), build_asked_event("b", "q2")], ""),
        ([build_asked_event("a", "q1"), pb.Event(answered={"question_id": "q1"})], "q1"),
        (
            [
                *(build_asked_event("a", "q1"), build_asked_event("b", "q2")),
                pb.Event(answered={"question_id": "q2"}),
            ],
            "q1",
        ),
    ],
)
def test_the_id_is_that_of_the_only_open_question_returned(results, expected_id):
    tracker = QuestionTracker()
    tracker.record_result("run", results)
    assert tracker.get_question_id("run") == expected_id


def test_only_the_most_recent_runs_are_remembered():
    tracker = QuestionTracker(max_run_count=2)
    tracker.record_result("", [build_waiting_run(run_id, "q1") for run_id in "abac"])
    assert [tracker.get_question_id(run_id) for run_id in "abc"] == ["q1", "", "q1"]


@pytest.fixture(scope="module")
def tool_team(tmp_path_factory):
    return ToolTeam(tmp_path_factory.mktemp("desk"))


@pytest.fixture(scope="module")
def stack(launch, tool_team):
    return launch(tool_team.team_file)


def expect_two_refunds(model, invoice):
    model.expect("Refund twice", reply=Call("refund", invoice=f"{invoice}-small"))
    model.expect(f"refunded {invoice}-small", reply=Call("refund", invoice=f"{invoice}-large"))
    model.expect(f"refunded {invoice}-large", reply="Done.")


READERS = {
    "get": lambda client, run_id: client.get(run_id),
    "wait": lambda client, run_id: client.wait(run_id),
    "resume": lambda client, run_id: client.resume(run_id),
    "runs": lambda client, run_id: list(client.runs()),
    "export": lambda client, run_id: client.export(run_id),
    "events": lambda client, run_id: client.events(run_id=run_id),
    "watch": lambda client, run_id: list(client.watch(run_id)),
}


@pytest.mark.faults
@pytest.mark.parametrize("method_name", READERS)
def test_a_second_answer_is_refused_until_the_run_is_read(stack, tool_team, model, method_name):
    client, other_client = stack.client(), stack.client()
    expect_two_refunds(model, method_name)
    client.teams()  # Once connected, `run` needs only one RPC.
    run_id = client.run("desk", "Refund twice").id
    client.answer(run_id, "approve")
    assert other_client.wait(run_id).questions[0].id == "q2"
    with pytest.raises(Conflict, match="no open question q1"):
        client.answer(run_id, "approve")
    assert tool_team.read_log(f"{method_name}-large") == []
    READERS[method_name](client, run_id)
    client.answer(run_id, "approve")
    assert client.wait(run_id).answer == "Done."


@pytest.mark.faults
def test_a_question_in_the_result_of_answer_is_not_named(stack, model):
    client = stack.client()
    for name in ("left", "right"):
        model.expect(f"Refund {name}", reply=Call("refund", invoice=name))
    model.expect("refunded", reply="Done.")
    graph = {"nodes": [build_node(name, f"Refund {name}") for name in ("left", "right")]}
    run = client.run("desk", graph=graph)
    with pytest.raises(InvalidInput, match="q1, q2"):
        client.answer(run.id, "approve")
    next(event for event in client.watch(run.id) if event.HasField("asked"))
    assert [question.id for question in client.answer(run.id, "approve").questions] == ["q2"]
    with pytest.raises(Conflict, match="no open question q1"):
        client.answer(run.id, "approve")
    assert [question.id for question in client.wait(run.id).questions] == ["q2"]


@pytest.mark.faults
async def test_an_async_program_answers_each_asked_event(stack, model):
    expect_two_refunds(model, "async")
    async with AsyncClient(stack.address, stack.token) as client:
        run = await client.start("desk", "Refund twice")
        async for event in client.watch(run.id, through_waits=True):
            if event.HasField("asked"):
                await client.answer(run.id, "approve")
        assert (await client.get(run.id)).answer == "Done."
