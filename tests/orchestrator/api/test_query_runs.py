"""Listing and watching runs."""

import time

import grpc
import pytest

from coterie import Client
from coterie.errors import Unauthenticated
from coterie.testing import Call, Held, Say
from coterie.v1 import orchestrator_pb2 as api
from coterie.v1 import run_pb2 as pb
from coterie.v1.orchestrator_pb2_grpc import OrchestratorServiceStub
from tests.support.helpers import filter_events
from tests.support.tool_team import build_chain_graph


@pytest.fixture
def channel(stack):
    with grpc.insecure_channel(stack.address) as channel:
        yield channel


def test_pages_list_each_run_once_while_new_runs_are_created(stack, client, channel, model):
    model.always(reply="Done.")
    for index in range(5):
        client.run("desk", f"Task {index}")
    expected_ids = [run.id for run in client.runs()]
    stub, listed_ids = OrchestratorServiceStub(channel), []
    request = api.ListRunsRequest(page_size=2)
    while True:
        page = stub.ListRuns(request, metadata=[("authorization", f"Bearer {stack.token}")])
        assert len(page.runs) <= 2
        listed_ids += [run.id for run in page.runs]
        if not page.next_page_token:
            break
        request.page_token = page.next_page_token
        client.run("desk", "A later task")
    assert listed_ids == expected_ids == sorted(expected_ids, reverse=True)
    assert list(client.runs(state=pb.RUN_STATE_CANCELLED)) == list(client.runs(team="x")) == []


def test_a_watch_starts_at_any_event(client, model):
    model.always(reply="Done.")
    run = client.run("desk", graph=build_chain_graph("a", "b"))
    events = client.events(run.id)
    assert [event.number for event in events] == list(range(1, run.last_event + 1))
    for after in range(run.last_event + 2):
        assert list(client.watch(run.id, after=after)) == events[after:]


def test_deltas_are_forwarded_and_not_stored(client, model):
    first_reply, streamed_reply = Held(Call("read", invoice="live")), Held(" world", first="Hello")
    model.expect(reply=first_reply)
    model.expect(reply=streamed_reply)
    run, streamed_text = client.start("desk", "Greet"), ""
    for event in client.watch(run.id, deltas=True):
        first_reply.release()
        streamed_text += event.delta.text
        if streamed_text == "Hello":
            streamed_reply.release()
    assert streamed_text == client.get(run.id).answer == "Hello world"
    assert filter_events(client.events(run.id), "delta") == []


def test_a_watcher_that_stops_reading_does_not_block_the_run_or_miss_events(client, model):
    model.expect("gate", reply=(first_reply := Held("Open.")))
    model.always(reply=Say("x" * 500_000, output_tokens=1))
    run = client.start("desk", graph=build_chain_graph("gate", *["more"] * 24))
    slow_watcher = client.watch(run.id, deltas=True)
    first_event = next(slow_watcher)
    first_reply.release()
    assert client.wait(run.id).state == pb.RUN_STATE_SUCCEEDED
    assert [first_event, *(event for event in slow_watcher if event.number)] == client.events(
        run.id
    )


def test_revoking_a_token_ends_its_open_streams(stack, client, model):
    model.expect(reply=(held_reply := Held("Not for you.")))
    with Client(stack.address, client.create_token("temporary").value) as revoked_client:
        run, received_events = revoked_client.start("desk", "Work"), []
        with pytest.raises(Unauthenticated, match="revoked"):
            for event in revoked_client.watch(run.id):
                received_events.append(event)
                if event.HasField("turn_started"):
                    client.revoke_token("temporary")
                    time.sleep(1.1)
                    held_reply.release()
    assert filter_events(received_events, "turn_finished") == []
