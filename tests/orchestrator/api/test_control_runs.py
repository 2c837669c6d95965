"""Cancelling, resuming and deleting runs."""

import sqlite3

import pytest

from coterie.errors import Conflict, NotFound
from coterie.testing import Call, Held, HttpError
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import wait_until
from tests.support.tool_team import build_chain_graph, build_node, kill_services


def test_a_cancel_stops_model_requests_and_tools_and_survives_a_restart(
    stack, client, tool_team, model
):
    tool_team.block_calls("stuck")
    model.expect("think", reply=(held_reply := Held(first="Hmm")))
    model.expect("doze", reply=Call("doze", name="dozer"))
    model.expect("pay", reply=Call("pay", invoice="stuck"))
    run = client.start(
        "desk", graph={"nodes": [build_node(name, name) for name in ("think", "doze", "pay")]}
    )
    wait_until(
        lambda: (
            held_reply.arrived.is_set()
            and tool_team.read_log("dozer")
            and tool_team.read_log("stuck")
        )
    )

    cancelled = stack.client().cancel(run.id)
    assert cancelled.stop_reason == pb.STOP_REASON_CANCELLED
    assert "The outcome of pay is unknown" in cancelled.detail
    *_, previous_event, end_event = client.events(run.id)
    elapsed_seconds = (end_event.time.ToNanoseconds() - previous_event.time.ToNanoseconds()) / 1e9
    assert cancelled.running_seconds == pytest.approx(
        previous_event.running_seconds + elapsed_seconds, abs=0.05
    )
    assert cancelled.running_seconds > previous_event.running_seconds
    assert held_reply.hung_up.wait(30)
    wait_until(lambda: tool_team.read_log("dozer") == ["asleep", "stopped"])

    tool_team.unblock_calls("stuck")
    kill_services(stack, "orchestrator")
    assert client.get(run.id) == client.cancel(run.id) == cancelled
    with pytest.raises(Conflict, match="was cancelled"):
        client.resume(run.id)


def test_a_failed_run_is_resumed_from_the_failed_turn(client, model):
    model.expect("first", reply="One.")
    model.expect("second", reply=HttpError(401, "Incorrect API key"))
    run = client.run("desk", graph=build_chain_graph("first", "second"))
    assert run.state == pb.RUN_STATE_FAILED
    model.expect("second", reply="Two.")
    client.resume(run.id)
    assert client.wait(run.id).answer == "Two."


def test_deleting_a_run_removes_its_content_from_disk(stack, client, model):
    model.expect(reply=(held_reply := Held("a private answer")))
    run = client.start("desk", "a private task")
    with pytest.raises(Conflict, match="cancel it first"):
        client.delete(run.id)
    held_reply.release()
    client.wait(run.id)
    client.delete(run.id)
    with pytest.raises(NotFound):
        client.get(run.id)
    journal_bytes = b"".join(
        path.read_bytes() for path in stack.data_directory.path.glob("journal*")
    )
    assert b"SQLite format" in journal_bytes
    assert b"a private" not in journal_bytes
    with sqlite3.connect(stack.data_directory.journal_file) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
