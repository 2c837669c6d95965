"""A run survives the failure of its replica, of Temporal or of PostgreSQL."""

import base64
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from coterie.errors import JournalError
from coterie.testing import Call, Held
from tests.cluster.batch_inspection import get_batch_ids, run_workflow_command
from tests.support.cluster_servers import execute_sql
from tests.support.helpers import filter_events, wait_until
from tests.support.tool_team import build_chain_graph

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(240)]

TAKEOVER_TIMEOUT_SECONDS = 15
CREATE_BLOCKING_TRIGGER = """
    CREATE FUNCTION block_insert() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
    CREATE TRIGGER block_insert BEFORE INSERT ON events FOR EACH ROW
    WHEN (NEW.number = {}) EXECUTE FUNCTION block_insert()
"""


def start_held_run(cluster, model, reply="Done.", first_chunk="", **environ):
    """Start a run, and block its second model call.

    Returns the run id, the held reply, the executing replica, and a replica that joined later.
    """
    (executing_replica,) = cluster.start_replicas(**environ)
    model.expect("first", reply="One.")
    model.expect("second", reply=(held_reply := Held(reply, first=first_chunk)))
    run = executing_replica.client.start("desk", graph=build_chain_graph("first", "second"))
    assert held_reply.arrived.wait(60)
    (other_replica,) = cluster.start_replicas(**environ)
    return run.id, held_reply, executing_replica, other_replica


def test_a_killed_replicas_run_is_taken_over(cluster, tool_team, model):
    run_id, _, executing_replica, other_replica = start_held_run(cluster, model)
    model.expect("second", reply=(retried_reply := Held("Two.")))
    with ThreadPoolExecutor() as pool:
        watch_future = pool.submit(lambda: list(other_replica.client.watch(run_id)))
        killed_at = time.monotonic()
        executing_replica.kill()
        was_taken_over = retried_reply.arrived.wait(TAKEOVER_TIMEOUT_SECONDS)
        print(f"\ntakeover after a kill: {time.monotonic() - killed_at:.1f} s")
        retried_reply.release()
        assert watch_future.result() == other_replica.client.events(run_id)
    assert was_taken_over and other_replica.client.get(run_id).answer == "Two."


def test_a_suspended_replica_is_replaced_and_then_neither_writes_nor_calls(
    cluster, tool_team, model
):
    (executing_replica,) = cluster.start_replicas()
    model.expect("first", reply=(stale_reply := Held("Stale.")))
    run = executing_replica.client.start("desk", graph=build_chain_graph("first", "second"))
    assert stale_reply.arrived.wait(60)
    (other_replica,) = cluster.start_replicas()
    model.expect("first", reply=(retried_reply := Held("One.")))
    model.expect("second", reply="Two.")
    executing_replica.suspend()
    suspended_at = time.monotonic()
    stale_reply.release()
    assert retried_reply.arrived.wait(TAKEOVER_TIMEOUT_SECONDS)
    print(f"\ntakeover after a suspension: {time.monotonic() - suspended_at:.1f} s")
    retried_reply.release()
    assert other_replica.client.wait(run.id).answer == "Two."
    events = other_replica.client.events(run.id)
    executing_replica.resume()
    assert executing_replica.client.get(run.id).answer == "Two."
    executing_replica.stop()
    assert other_replica.client.events(run.id) == events
    assert len(model.requests) == 3


def test_the_tool_authorization_of_a_suspended_replica_is_revoked(cluster, tool_team, model):
    (executing_replica,) = cluster.start_replicas()
    model.expect(reply=(held_reply := Held(Call("pay", invoice="late"))))
    run = executing_replica.client.start("desk", "Pay")
    assert held_reply.arrived.wait(60)
    (other_replica,) = cluster.start_replicas()
    turn_events = wait_until(
        lambda: [event for event in other_replica.client.events(run.id) if event.turn]
    )
    # The next event is the model's reply, and the one after it records the tool call's intent.
    intent_event_number = turn_events[-1].number + 2
    execute_sql(cluster.database_url, CREATE_BLOCKING_TRIGGER.format(intent_event_number))
    with psycopg.connect(cluster.database_url) as lock_connection:
        lock_connection.execute("SELECT pg_advisory_lock(1)")
        held_reply.release()
        wait_until(
            lambda: lock_connection.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount
        )
        executing_replica.suspend()
    # The intent is committed, but the suspended replica has not received the acknowledgement.
    model.expect("paid late", reply="Settled.")
    assert other_replica.client.wait(run.id).answer == "Settled."
    assert len(filter_events(other_replica.client.events(run.id), "tool_revoked")) == 1
    executing_replica.resume()
    assert executing_replica.client.get(run.id).answer == "Settled."
    executing_replica.stop()
    assert len(tool_team.read_log("late")) == 1


def test_a_stopped_replica_finishes_its_side_effect_and_releases_its_batch(
    cluster, tool_team, model, temporal
):
    (executing_replica,) = cluster.start_replicas()
    tool_team.block_calls("bill")
    model.expect("Pay the secret bill", reply=Call("pay", invoice="bill"))
    model.always("paid bill", reply=(final_reply := Held("Settled.")))
    run = executing_replica.client.start("desk", "Pay the secret bill")
    wait_until(lambda: tool_team.read_log("bill"))
    batch_id = get_batch_ids(cluster)[run.id]
    (other_replica,) = cluster.start_replicas()
    with ThreadPoolExecutor() as pool:
        pool.submit(executing_replica.stop)
        wait_until(executing_replica.is_port_closed)
        tool_team.unblock_calls("bill")
    final_reply.release()
    assert other_replica.client.wait(run.id).answer == "Settled."
    assert len(tool_team.read_log("bill")) == 1

    wait_until(
        lambda: "STATUS_COMPLETED" in run_workflow_command(temporal, cluster, batch_id, "describe")
    )
    workflow_history = run_workflow_command(temporal, cluster, batch_id, "show")
    # The activity failed explicitly, so Temporal did not wait for the heartbeat timeout.
    assert "the replica released the batch" in workflow_history
    assert "TIMEOUT_TYPE_HEARTBEAT" not in workflow_history
    payloads = {
        base64.b64decode(data) for data in re.findall(r'"data":\s*"(.*?)"', workflow_history)
    }
    assert payloads == {json.dumps(batch_id).encode()}
    assert "secret" not in workflow_history and model.key not in workflow_history


def test_the_sweep_schedules_a_run_whose_workflow_was_never_started(
    cluster, tool_team, model, temporal
):
    killed_replica, other_replica = cluster.start_replicas(2)
    model.expect(reply="Found.")
    temporal.stop()
    try:
        run = killed_replica.client.start("desk", "Anything")
        killed_replica.kill()
    finally:
        temporal.start()
    assert other_replica.client.wait(run.id).answer == "Found."


def test_a_starting_replica_restores_a_workflow_that_was_lost(cluster, tool_team, model, temporal):
    run_id, held_reply, _, _ = start_held_run(cluster, model)
    run_workflow_command(temporal, cluster, get_batch_ids(cluster)[run_id], "terminate")
    assert held_reply.hung_up.wait(60)
    model.expect("second", reply="Two.")
    assert cluster.start_replicas()[0].client.wait(run_id).answer == "Two."


def test_a_run_survives_a_database_outage_that_fails_api_calls(cluster, tool_team, model, postgres):
    run_id, held_reply, _, other_replica = start_held_run(cluster, model)
    model.always("second", reply="Done.")
    postgres.stop()
    try:
        held_reply.release()
        with pytest.raises(JournalError, match="journal operation failed in PostgreSQL"):
            other_replica.client.get(run_id)
        time.sleep(3)
    finally:
        postgres.start()
    assert other_replica.client.wait(run_id).answer == "Done."
    assert len(model.requests) == 3


def test_a_postgresql_restart_repeats_no_model_call_and_loses_no_event(
    cluster, tool_team, model, postgres
):
    run_id, held_reply, _, other_replica = start_held_run(cluster, model)
    watch = other_replica.client.watch(run_id)
    first_event = next(watch)
    postgres.stop()
    held_reply.release()
    postgres.start()
    assert [first_event, *watch] == other_replica.client.events(run_id)
    assert other_replica.client.get(run_id).answer == "Done."
    assert len(model.requests) == 2
