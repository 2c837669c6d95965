"""Recovery of runs after a process is killed or stopped, or the disk fills."""

import resource
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from coterie.errors import JournalError
from coterie.testing import Call, Held
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import filter_events, wait_until
from tests.support.tool_team import ToolTeam, build_chain_graph, build_node, kill_services


@pytest.mark.parametrize("service", ["orchestrator", "desk/clerk"])
def test_only_the_call_in_flight_is_repeated(stack, client, tool_team, model, service):
    name = service.replace("/", "-")
    model.expect("first", reply="One.")
    model.expect("second", reply=[Call("read", invoice=f"r-{name}"), Call("pay", invoice=name)])
    model.expect("paid", reply=(held_reply := Held()))
    run = client.start("desk", graph=build_chain_graph("first", "second"))
    with ThreadPoolExecutor() as pool:
        watched_events = pool.submit(lambda: list(client.watch(run.id)))
        assert held_reply.arrived.wait(30)
        wait_until(lambda: len(filter_events(client.events(run.id), "tool_finished")) == 2)
        model.expect("12 euros", "paid", reply="Two.")
        kill_services(stack, service)
        assert watched_events.result() == client.events(run.id)
    assert client.get(run.id).answer == "Two."
    assert (len(tool_team.read_log(name)), len(tool_team.read_log(f"r-{name}"))) == (1, 1)


@pytest.mark.parametrize(
    ("answer", "payment_count", "expected_result"),
    [("done", 1, "receipt 7"), ("retry", 2, "paid"), ("fail", 1, "this call failed")],
)
def test_an_interrupted_side_effect_waits_for_a_person(
    stack, client, tool_team, model, answer, payment_count, expected_result
):
    tool_team.block_calls(answer)
    model.expect(reply=Call("pay", invoice=answer))
    run = client.start("desk", "Pay")
    wait_until(lambda: tool_team.read_log(answer))
    kill_services(stack, "desk/clerk")
    (question,) = client.wait(run.id).questions
    assert question.kind == pb.QUESTION_KIND_OUTCOME_UNKNOWN
    tool_team.unblock_calls(answer)
    model.expect(expected_result, reply="Settled.")
    client.answer(run.id, answer, comment="receipt 7")
    assert client.wait(run.id).answer == "Settled."
    idempotency_keys = tool_team.read_log(answer)
    assert (len(idempotency_keys), len(set(idempotency_keys))) == (payment_count, 1)


@pytest.mark.faults
def test_a_side_effect_that_times_out_is_not_retried(client, tool_team, model):
    tool_team.block_calls("slow")
    model.expect(reply=Call("pay_briefly", invoice="slow"))
    run = client.run("desk", graph={"nodes": [build_node("a", "Pay", max_retries=3)]})
    assert run.questions[0].kind == pb.QUESTION_KIND_OUTCOME_UNKNOWN
    tool_team.unblock_calls("slow")
    assert len(tool_team.read_log("slow")) == 1
    client.cancel(run.id)


def test_an_interrupted_handler_waits_for_a_person(stack, client, tool_team):
    tool_team.block_calls("posted")
    handler_node = {"id": "a", "agent": "poster", "inputs": {"invoice": "posted"}, "max_retries": 3}
    run = client.start("desk", graph={"nodes": [handler_node]})
    wait_until(lambda: tool_team.read_log("posted"))
    kill_services(stack, "desk/poster")
    assert client.wait(run.id).state == pb.RUN_STATE_WAITING
    client.answer(run.id, "done", comment='{"text": "checked in the books"}')
    assert client.wait(run.id).answer == "checked in the books"
    assert len(tool_team.read_log("posted")) == 1


@pytest.mark.parametrize("service", ["orchestrator", "desk/clerk"])
def test_a_graceful_stop_lets_a_side_effect_finish(stack, client, tool_team, model, service):
    invoice = f"graceful-{service[:4]}"
    tool_team.block_calls(invoice)
    model.expect(reply=Call("pay", invoice=invoice))
    model.always("paid", reply="Paid.")
    run = client.start("desk", "Pay")
    wait_until(lambda: tool_team.read_log(invoice))
    with ThreadPoolExecutor() as pool:
        stop_future = pool.submit(kill_services, stack, service, signal_number=signal.SIGTERM)
        with pytest.raises(TimeoutError):
            stop_future.result(0.5)
        tool_team.unblock_calls(invoice)
    assert client.wait(run.id).answer == "Paid."
    assert len(tool_team.read_log(invoice)) == 1


@pytest.mark.faults
def test_a_second_process_claims_a_run_only_after_the_first_has_exited(launch, model, tmp_path):
    tool_team = ToolTeam(tmp_path)
    first_stack = launch(tool_team.team_file)
    model.expect("first", reply="One.")
    model.expect("second", reply=(held_reply := Held()))
    run = first_stack.client().start("desk", graph=build_chain_graph("first", "second"))
    assert held_reply.arrived.wait(30)

    # The run keeps the pattern that it started with, even if the team file changes.
    tool_team.write_team_file(
        pattern={"kind": "discussion", "host": "clerk", "participants": ["clerk"]}
    )
    client = launch(
        tool_team.team_file, environ={"COTERIE_HOME": str(first_stack.data_directory.path)}
    ).client()
    assert not client.resume(run.id).interrupted
    assert filter_events(client.events(run.id), "run_resumed") == []

    kill_services(first_stack, "orchestrator")
    wait_until(lambda: client.get(run.id).interrupted)
    model.expect("second", reply="Two.")
    client.resume(run.id)
    assert client.wait(run.id).answer == "Two."


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_stops_the_run_and_leaves_the_journal_intact(stack, client, model):
    model.expect("first", reply="One.")
    model.expect("second", reply=(large_reply := Held("x" * 2_000_000)))
    run = client.start("desk", graph=build_chain_graph("first", "second"))
    assert large_reply.arrived.wait(30)
    orchestrator_pid = stack.pids["orchestrator"]
    original_limit = resource.prlimit(orchestrator_pid, resource.RLIMIT_FSIZE)
    resource.prlimit(orchestrator_pid, resource.RLIMIT_FSIZE, (1_000_000, original_limit[1]))
    with pytest.raises(JournalError, match=r"can be resumed.*disk"):
        for _ in client.watch(run.id):
            large_reply.release()
    assert client.get(run.id).interrupted
    with sqlite3.connect(stack.data_directory.journal_file) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    resource.prlimit(orchestrator_pid, resource.RLIMIT_FSIZE, original_limit)
    model.expect("second", reply="Two.")
    client.resume(run.id)
    assert client.wait(run.id).answer == "Two."
