"""Delivery of events and deltas between replicas."""

import random

import pytest

from coterie._internal import limits
from coterie_orchestrator.journal.event_bus import Subscriber
from tests.orchestrator.journal.helpers import (
    build_delta,
    build_event,
    commit_events,
    create_run,
    wait_until_async,
)
from tests.support.cluster_servers import execute_sql

pytestmark = pytest.mark.cluster

TERMINATE_LISTEN_CONNECTIONS = """
    SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE datname = current_database() AND query LIKE 'LISTEN %'
"""


@pytest.fixture
async def remote_subscriber(journal, open_journal):
    """A subscriber to run `a` on another replica."""
    other_journal = await open_journal()
    with other_journal.store.event_bus.subscribe(
        "a", Subscriber(include_events=True, include_deltas=True)
    ) as subscriber:
        await wait_until_async(lambda: journal.store.event_bus.has_delta_subscribers("a"))
        yield subscriber


async def receive_events(subscriber, after_number, last_event):
    events = []
    await wait_until_async(
        lambda: events.extend(subscriber.drain_backlog(after_number)) or last_event in events
    )
    return events


async def test_events_and_deltas_of_any_length_arrive_in_order(journal, remote_subscriber):
    writer, rng, sent_events = await create_run(journal, "a"), random.Random(1), []
    for number in range(2, 40):
        # A repeated character produces equal chunks, which PostgreSQL would deduplicate.
        sent_events += [
            build_delta(rng.choice("a雪") * rng.choice([1, 5900, 30_000])),
            build_event(number),
        ]
        writer.publish_delta(sent_events[-2])
        await commit_events(writer, sent_events[-1])
        assert (
            await receive_events(remote_subscriber, number - 1, sent_events[-1]) == sent_events[-2:]
        )
    assert not remote_subscriber.needs_resync


async def test_an_event_too_large_to_send_triggers_a_resync(journal, remote_subscriber):
    await commit_events(await create_run(journal, "a"), build_event(2, "x" * limits.MIB))
    await wait_until_async(lambda: remote_subscriber.needs_resync)
    assert remote_subscriber.drain_backlog(1) == []


async def test_a_lost_connection_triggers_a_resync_and_deltas_resume(
    journal, remote_subscriber, journal_location
):
    writer = await create_run(journal, "a")
    with journal.store.event_bus.subscribe("a", Subscriber()) as local_subscriber:
        assert len(execute_sql(journal_location, TERMINATE_LISTEN_CONNECTIONS)) == 2
        await wait_until_async(
            lambda: remote_subscriber.needs_resync and local_subscriber.needs_resync
        )
    await wait_until_async(lambda: journal.store.event_bus.has_delta_subscribers("a"))
    writer.publish_delta(build_delta("again"))
    assert await receive_events(remote_subscriber, 1, build_delta("again")) == [
        build_delta("again")
    ]
