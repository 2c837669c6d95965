"""Any replica serves any API call, and runs are distributed among the replicas."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from coterie import Client
from coterie.errors import NotFound, Overloaded, Unauthenticated
from coterie.testing import Call, Held
from coterie.v1 import run_pb2 as pb
from tests.cluster.batch_inspection import get_batch_ids, list_workflow_states
from tests.support.cluster_servers import execute_sql
from tests.support.helpers import wait_until
from tests.support.tool_team import build_chain_graph

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(240)]

OTHER_TEAM = """
agents: {writer: {instructions: Write.}}
pattern: {kind: graph, nodes: [{id: only, agent: writer, inputs: {task: "${task}"}}]}
"""


def test_replicas_that_start_concurrently_share_one_schema_and_their_tokens(cluster, tool_team):
    first, second, third = cluster.start_replicas(3)
    assert execute_sql(cluster.database_url, "SELECT count(*) FROM journal") == [(1,)]
    token = first.client.create_token("guest")
    with Client(second.address, token.value) as guest_client:
        assert list(guest_client.runs()) == []
        third.client.revoke_token("guest")
        with pytest.raises(Unauthenticated):
            list(guest_client.runs())


def test_another_replica_streams_deltas_and_cancels_and_deletes(cluster, tool_team, model):
    (executing_replica,) = cluster.start_replicas()
    model.expect("first", reply=(first_reply := Held("One.")))
    # Longer than one notification, and not ASCII.
    model.expect("second", reply=(held_reply := Held(first=(long_text := "Déjà vu. " * 3000))))
    run = executing_replica.client.start("desk", graph=build_chain_graph("first", "second"))
    assert first_reply.arrived.wait(60)
    (other_replica,) = cluster.start_replicas()
    watch = other_replica.client.watch(run.id, deltas=True)
    received_events = [next(watch)]
    first_reply.release()
    while "".join(event.delta.text for event in received_events if event.turn == "n1") != long_text:
        received_events.append(next(watch))

    assert other_replica.client.cancel(run.id).state == pb.RUN_STATE_CANCELLED
    assert held_reply.hung_up.wait(5)
    stored_events = [event for event in [*received_events, *watch] if event.number]
    assert stored_events == executing_replica.client.events(run.id)
    other_replica.client.delete(run.id)
    with pytest.raises(NotFound):
        executing_replica.client.get(run.id)


def test_a_waiting_run_holds_no_worker_and_any_replica_answers_it(
    cluster, tool_team, model, temporal
):
    first, second = cluster.start_replicas(2, COTERIE_RUNS_IN_FLIGHT="1")
    model.expect("refunded", reply="Settled.", times=3)
    waiting_runs = []
    for invoice in "abc":
        model.expect(f"Refund {invoice}", reply=Call("refund", invoice=invoice))
        waiting_runs.append(first.client.run("desk", f"Refund {invoice}"))
    wait_until(lambda: list_workflow_states(temporal, cluster) == ["COMPLETED"] * 3)
    for run in waiting_runs:
        assert run.state == pb.RUN_STATE_WAITING
        second.client.answer(run.id, "approve")
        assert first.client.wait(run.id).answer == "Settled."


def test_runs_beyond_the_queue_limit_are_rejected(cluster, tool_team, model):
    (replica,) = cluster.start_replicas(COTERIE_RUNS_IN_FLIGHT="1", COTERIE_RUNS_QUEUED="1")
    model.always(reply=(held_reply := Held("Done.")))
    accepted_runs = []
    with pytest.raises(Overloaded, match="runs are queued"):
        for _ in range(100):
            accepted_runs.append(replica.client.start("desk", "Wait"))
            time.sleep(0.3)
    assert held_reply.arrived.wait(60) and len(model.requests) == 1
    held_reply.release()
    assert {replica.client.wait(run.id).answer for run in accepted_runs} == {"Done."}


def test_concurrent_runs_share_a_workflow_but_are_cancelled_independently(
    cluster, tool_team, model
):
    (replica,) = cluster.start_replicas()
    model.always(reply=(held_reply := Held("Done.")))
    with ThreadPoolExecutor(12) as pool:
        run_ids = list(pool.map(lambda _: replica.client.start("desk", "Wait").id, range(12)))
    wait_until(lambda: len(model.requests) == 12)
    batch_ids = get_batch_ids(cluster)
    shared_batch_id = statistics.mode(batch_ids.values())
    cancelled_run_id, *other_run_ids = [
        run_id for run_id in run_ids if batch_ids[run_id] == shared_batch_id
    ]
    assert other_run_ids and replica.client.cancel(cancelled_run_id).state == pb.RUN_STATE_CANCELLED
    held_reply.release()
    remaining_run_ids = set(run_ids) - {cancelled_run_id}
    assert {replica.client.wait(run_id).answer for run_id in remaining_run_ids} == {"Done."}
    assert len(model.requests) == 12


def test_a_run_whose_team_is_not_served_is_removed_from_its_batch(
    cluster, tool_team, model, temporal, tmp_path
):
    other_team = tmp_path / "other.yaml"
    other_team.write_text(OTHER_TEAM)
    cluster.start_agents(tool_team.team_file, other_team)
    (killed_replica,) = cluster.start_replicas()
    temporal.stop()
    try:
        served_run = killed_replica.client.start("desk", "Stay")
        unserved_run = killed_replica.client.start("other", "Leave")
        killed_replica.kill()
    finally:
        temporal.start()
    execute_sql(cluster.database_url, "UPDATE runs SET batch = 'both'")
    model.expect("Stay", reply=(held_reply := Held("Stayed.")))
    model.expect("Leave", reply="Left.")
    (single_team_replica,) = cluster.start_replicas(team_names=["desk"])
    assert held_reply.arrived.wait(60)
    wait_until(lambda: get_batch_ids(cluster).get(unserved_run.id) != "both")
    cluster.start_replicas()
    assert single_team_replica.client.wait(unserved_run.id).answer == "Left."
    held_reply.release()
    assert single_team_replica.client.wait(served_run.id).answer == "Stayed."


def test_a_new_replica_executes_the_runs_that_a_full_replica_queued(cluster, tool_team, model):
    (full_replica,) = cluster.start_replicas(COTERIE_RUNS_IN_FLIGHT="1")
    model.always(reply=(held_reply := Held("Done.")))
    run_ids = [full_replica.client.start("desk", "Wait").id for _ in range(8)]
    wait_until(lambda: len(get_batch_ids(cluster)) == 8)
    assert held_reply.arrived.wait(60)
    cluster.start_replicas()
    # The first replica may have polled one or two extra batches before it was full.
    wait_until(lambda: len(model.requests) >= 6)
    held_reply.release()
    assert {full_replica.client.wait(run_id).answer for run_id in run_ids} == {"Done."}
