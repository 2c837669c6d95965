"""A side effect executes at most once, and a person is asked only if its outcome is unknown."""

import json

import pytest

from coterie.testing import Call
from coterie.v1 import run_pb2 as pb
from tests.support.bank_team import create_bank_team, script_calls
from tests.support.helpers import filter_events, wait_until
from tests.support.tool_team import build_node, kill_services


@pytest.fixture(scope="module")
def tool_team(tmp_path_factory):
    return create_bank_team(tmp_path_factory.mktemp("bank"))


def start_blocked_calls(client, tool_team, model, tool_name, *names, **options):
    for name in names:
        tool_team.block_calls(name)
    script_calls(model, *(Call(tool_name, name=name) for name in names))
    run = client.start("desk", "Pay", **options)
    wait_until(lambda: all(tool_team.read_log(f"{name}-entered") for name in names))
    return run


def assert_paid_once(client, tool_team, run_id, *names):
    assert client.wait(run_id).answer == " | ".join(f"paid {name}" for name in names)
    assert [len(tool_team.read_log(f"{name}-entered")) for name in names] == [1] * len(names)


def wait_for_event(client, run_id, kind):
    wait_until(lambda: filter_events(client.events(run_id), kind))


@pytest.mark.faults
@pytest.mark.parametrize("tool_name", ["pay_late", "pay_async"])
@pytest.mark.parametrize("finishes_first", [False, True])
def test_a_restarted_orchestrator_reattaches_to_a_call(
    stack, client, tool_team, model, tool_name, finishes_first
):
    name = f"{tool_name}-{finishes_first}"
    run = start_blocked_calls(client, tool_team, model, tool_name, name)
    kill_services(stack, "orchestrator")
    if not finishes_first:
        wait_for_event(client, run.id, "run_resumed")
    tool_team.unblock_calls(name)
    assert_paid_once(client, tool_team, run.id, name)


@pytest.mark.parametrize("tool_name", ["pay_overdue", "pay_in_thread"])
def test_a_thread_that_outlives_its_timeout_delivers_its_result(
    client, tool_team, model, tool_name
):
    run = start_blocked_calls(client, tool_team, model, tool_name, tool_name)
    wait_for_event(client, run.id, "turn_retried")
    tool_team.unblock_calls(tool_name)
    assert_paid_once(client, tool_team, run.id, tool_name)


def test_a_thread_that_outlives_its_nodes_timeout_delivers_its_result(client, tool_team, model):
    graph = {"nodes": [build_node("a", "Pay", timeout_seconds=0.5)]}
    run = start_blocked_calls(client, tool_team, model, "pay_late", "node", graph=graph)
    wait_for_event(client, run.id, "turn_retried")
    tool_team.unblock_calls("node")
    assert_paid_once(client, tool_team, run.id, "node")


@pytest.mark.faults
@pytest.mark.parametrize(
    ("answer", "finishes_first"), [("retry", False), ("fail", False), ("fail", True)]
)
def test_no_answer_starts_a_second_execution_of_an_overdue_call(
    client, tool_team, model, answer, finishes_first
):
    name = f"{answer}-{finishes_first}"
    run = start_blocked_calls(client, tool_team, model, "pay_overdue", name)
    (question,) = client.wait(run.id).questions
    assert "still running" in question.text
    if not finishes_first:
        client.answer(run.id, answer)
        wait_until(lambda: len(filter_events(client.events(run.id), "turn_retried")) == 2)
    tool_team.unblock_calls(name)
    if finishes_first:
        wait_until(lambda: tool_team.read_log(name))
        client.answer(run.id, answer)
    assert_paid_once(client, tool_team, run.id, name)


@pytest.mark.faults
def test_an_answer_given_while_the_call_ran_is_not_applied_after_a_crash(
    stack, client, tool_team, model
):
    run = start_blocked_calls(client, tool_team, model, "pay_overdue", "stale")
    client.answer(client.wait(run.id).id, "retry")
    wait_until(lambda: len(filter_events(client.events(run.id), "turn_retried")) == 2)
    kill_services(stack, "orchestrator", "desk/clerk")
    assert [question.id for question in client.wait(run.id).questions] == ["q2"]
    assert len(tool_team.read_log("stale-entered")) == 1


def test_a_lost_connection_after_the_effect_is_an_unknown_outcome(client, tool_team, model):
    script_calls(model, Call("pay_and_disconnect", name="reset"))
    (question,) = (run := client.run("desk", "Pay")).questions
    assert question.kind == pb.QUESTION_KIND_OUTCOME_UNKNOWN
    assert "ConnectionResetError" in question.text
    client.answer(run.id, "retry")
    client.wait(run.id)
    client.answer(run.id, "done", comment="receipt")
    assert client.wait(run.id).answer == "receipt"
    assert tool_team.read_log("reset") == [question.call.idempotency_key] * 2


def test_bytes_in_a_result_become_a_file(client, model):
    script_calls(model, Call("pay_and_return", name="bytes"))
    run = client.run("desk", "Pay")
    (file,) = run.files
    assert json.loads(run.answer) == {"id": "T1", "label": f"Saved as the run's file {file.name}"}
    assert client.file(run.id, file.name).content == b"\x89PNG"


@pytest.mark.parametrize("name", ["cycle", "surrogate", "huge", "file"])
def test_an_unusable_result_is_not_a_failed_call(client, model, name):
    script_calls(model, Call("pay_and_return", name=name))
    run = client.run("desk", "Pay")
    (result,) = filter_events(client.events(run.id), "tool_finished")
    assert not result.failed
    assert run.answer.startswith("pay_and_return ran")


def test_resuming_does_not_repeat_a_handler_whose_output_was_unusable(client, tool_team):
    node = {"id": "a", "agent": "poster", "inputs": {"name": "posted"}}
    run = client.run("desk", graph={"nodes": [node]})
    assert run.state == pb.RUN_STATE_FAILED
    assert "returned NoneType, and not a dict" in run.detail
    client.resume(run.id)
    assert client.wait(run.id).questions[0].kind == pb.QUESTION_KIND_OUTCOME_UNKNOWN
    client.answer(run.id, "done", comment='{"text": "checked"}')
    assert client.wait(run.id).answer == "checked"
    assert len(tool_team.read_log("posted")) == 1


@pytest.mark.parametrize(
    ("name", "error_name"), [("cancel", "CancelledError"), ("interrupt", "KeyboardInterrupt")]
)
def test_an_escaped_base_exception_is_a_failed_call(client, model, name, error_name):
    script_calls(model, Call("raise_base_exception", name=name))
    run = client.run("desk", "Try")
    (result,) = filter_events(client.events(run.id), "tool_finished")
    assert (run.state, result.failed) == (pb.RUN_STATE_SUCCEEDED, True)
    assert result.result.startswith(error_name)


def test_cancelling_a_run_cancels_its_async_side_effect(client, tool_team, model):
    run = start_blocked_calls(client, tool_team, model, "pay_async", "stopped")
    assert "The outcome of pay_async is unknown." in client.cancel(run.id).detail
    wait_until(lambda: tool_team.read_log("stopped-cancelled"))
    assert tool_team.read_log("stopped") == []


def test_a_run_resumed_after_its_time_limit_reattaches_to_its_call(client, tool_team, model):
    run = start_blocked_calls(client, tool_team, model, "pay_late", "late", limits={"seconds": 0.7})
    assert client.wait(run.id).stop_reason == pb.STOP_REASON_TIME_LIMIT
    client.resume(run.id)
    tool_team.unblock_calls("late")
    assert_paid_once(client, tool_team, run.id, "late")


def test_a_fork_shares_a_call_that_it_copied_in_flight(client, tool_team, model):
    run = start_blocked_calls(client, tool_team, model, "pay_late", "forked")
    fork = client.fork(run.id, client.get(run.id).last_event)
    tool_team.unblock_calls("forked")
    for run_id in (run.id, fork.id):
        assert_paid_once(client, tool_team, run_id, "forked")


def test_concurrent_calls_are_journaled_together_and_execute_at_once(client, tool_team, model):
    names = [f"note-{index}" for index in range(8)]
    run = start_blocked_calls(client, tool_team, model, "notify", *names)
    for name in reversed(names):
        tool_team.unblock_calls(name)
    assert_paid_once(client, tool_team, run.id, *names)
    kinds = [event.WhichOneof("kind") for event in client.events(run.id)]
    assert [kind for kind in kinds if "tool" in kind] == ["tool_started"] * 8 + [
        "tool_finished"
    ] * 8


def test_a_call_that_is_not_concurrent_separates_those_around_it(client, model):
    tool_names = ["notify", "notify", "pay_late", "notify"]
    script_calls(model, *(Call(tool_name, name="mixed") for tool_name in tool_names))
    events = client.events(client.run("desk", "Pay").id)
    kinds = [kind for event in events if "tool" in (kind := event.WhichOneof("kind"))]
    assert (
        kinds
        == ["tool_started"] * 2
        + ["tool_finished"] * 2
        + [
            "tool_started",
            "tool_finished",
        ]
        * 2
    )


@pytest.mark.faults
def test_each_interrupted_concurrent_call_gets_its_own_question(stack, client, tool_team, model):
    run = start_blocked_calls(client, tool_team, model, "notify", "one", "two")
    kill_services(stack, "desk/clerk")
    for name, answer in (("one", "retry"), ("two", "done")):
        (question,) = client.wait(run.id).questions
        assert json.loads(question.call.arguments) == {"name": name}
        tool_team.unblock_calls(name)
        client.answer(run.id, answer, comment="receipt", question_id=question.id)
    assert client.wait(run.id).answer == "paid one | receipt"
    assert (len(tool_team.read_log("one")), tool_team.read_log("two")) == (1, [])


@pytest.mark.faults
@pytest.mark.parametrize(("call_count", "hint_count"), [(2, 0), (3, 1)])
def test_a_run_that_loses_over_a_second_to_ordering_names_the_tool(
    client, model, call_count, hint_count
):
    script_calls(model, *[Call("pay_slowly", name="slow")] * call_count)
    hints = client.run("desk", "Pay").hints
    assert ["pay_slowly" in hint and "concurrent" in hint for hint in hints] == [True] * hint_count
