"""Tool approvals, and questions from agents."""

import time

import pytest

from coterie.errors import Conflict, InvalidInput
from coterie.testing import Call
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import filter_events
from tests.support.tool_team import build_node, kill_services


def test_an_approved_call_runs_once_even_after_a_restart(stack, client, tool_team, model):
    model.expect(reply=[Call("read", invoice="seen"), Call("refund", invoice="A1")])
    run = client.run("desk", "Refund A1")
    (question,) = run.questions
    assert (run.state, question.kind) == (pb.RUN_STATE_WAITING, pb.QUESTION_KIND_APPROVAL)
    assert (question.call.name, question.call.arguments) == ("refund", '{"invoice": "A1"}')

    kill_services(stack, "orchestrator", "desk/clerk")
    assert client.get(run.id) == run
    assert tool_team.read_log("A1") == []
    model.expect("refunded A1", reply="Refunded.")
    client.answer(run.id, " Approve\r\n")
    assert client.wait(run.id).answer == "Refunded."
    assert (len(tool_team.read_log("A1")), tool_team.read_log("seen")) == (1, ["read"])
    (answer,) = filter_events(client.events(run.id), "answered")
    assert (answer.text, answer.by) == ("approve", run.owner)


def test_a_denied_call_never_runs_and_the_model_receives_the_comment(client, tool_team, model):
    model.expect(reply=Call("refund", invoice="A2"))
    model.expect("refused this call", "Too much.", reply="It was refused.")
    run = client.run("desk", "Refund A2")
    with pytest.raises(InvalidInput, match="one of: approve, deny"):
        client.answer(run.id, "maybe")
    client.answer(run.id, "deny", comment="Too much.")
    assert client.wait(run.id).answer == "It was refused."
    assert tool_team.read_log("A2") == []
    with pytest.raises(Conflict, match="has ended"):
        client.answer(run.id, "approve")


def test_one_approval_does_not_cover_the_next_call(client, tool_team, model):
    model.expect(reply=[Call("refund", invoice="B1"), Call("refund", invoice="B2")])
    run = client.run("desk", "Refund both")
    client.answer(run.id, "approve")
    waiting_run = client.wait(run.id)
    assert "B2" in waiting_run.questions[0].call.arguments
    with pytest.raises(Conflict, match="no open question"):
        client.answer(run.id, "approve", question_id=run.questions[0].id)
    assert client.cancel(run.id).state == pb.RUN_STATE_CANCELLED
    assert (len(tool_team.read_log("B1")), tool_team.read_log("B2")) == (1, [])


def test_an_answer_continues_the_turn_and_waiting_is_not_running_time(client, model):
    model.expect(reply=Call("ask_user", question="Which region?"))
    run = client.run("desk", "Sum up the sales", limits={"seconds": 2})
    assert (run.questions[0].kind, run.questions[0].text) == (
        pb.QUESTION_KIND_OPEN,
        "Which region?",
    )
    time.sleep(2.1)
    model.expect("Sum up the sales", "north", reply="The north sold 3.")
    client.answer(run.id, "north")
    assert client.wait(run.id).state == pb.RUN_STATE_SUCCEEDED
    assert model.requests[-1].tool_results == ["north"]


def test_other_branches_finish_and_each_question_is_answered_by_id(client, model):
    for side in ("left", "right"):
        model.expect(f"go {side}", reply=Call("ask_user", question=f"{side}?"))
    model.expect("go on", reply="Went on.")
    nodes = [build_node(name, f"go {name}") for name in ("left", "right", "on")]
    run = client.run("desk", graph={"nodes": nodes})
    assert [reply.text for reply in filter_events(client.events(run.id), "turn_finished")] == [
        "Went on."
    ]
    with pytest.raises(InvalidInput, match=r"question_id is required.*q1, q2"):
        client.answer(run.id, "yes")
    model.always(reply=lambda request: request.last)
    for question in run.questions:
        client.answer(run.id, f"about {question.text}", question_id=question.id)
    outputs = client.wait(run.id).outputs
    assert "about left?" in outputs["left"] and "about right?" in outputs["right"]
