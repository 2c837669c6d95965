"""File contents and large values are stored once, and read back whole, on both stores."""

import asyncio
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coterie._internal import limits
from coterie._internal.message_values import set_value
from coterie.errors import NotFound
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.journal import StaleEpochError
from coterie_orchestrator.journal.blob_reader import BlobReader
from coterie_orchestrator.journal.blobs import LARGE_EVENT_BYTES, encode_event, parse_placeholder
from coterie_orchestrator.journal.event_bus import Subscriber
from tests.orchestrator.journal.helpers import (
    RUNNING_STATES,
    build_event,
    build_file_event,
    commit_events,
    create_ended_run,
    create_run,
    read_blob_contents,
    read_events,
    wait_until_async,
)

SHARED, PRIVATE = b"shared\0" * 300, b"private\xff" * 300
PLACEHOLDER = f"[omitted value: {len(SHARED)} bytes, SHA-256 {hashlib.sha256(SHARED).hexdigest()}]"
TEXTS = st.builds(str.__mul__, st.text(max_size=3), st.sampled_from([1, 1024, LARGE_EVENT_BYTES]))


@given(TEXTS, st.dictionaries(st.text(max_size=3), TEXTS, max_size=3), st.lists(TEXTS, max_size=3))
def test_an_encoded_event_is_small_and_is_restored_exactly(answer, outputs, texts):
    files = [pb.File(name="a", content=text.encode()) for text in texts]
    ended = pb.RunEnded(answer=answer, outputs=outputs, files=files, failed_turns=texts)
    event, contents = pb.Event(number=7, time={"seconds": 1}, run_ended=ended), {}
    body = encode_event(event, contents.__setitem__)
    restored = pb.Event.FromString(body)
    for value in restored.omitted_values:
        assert hashlib.sha256(contents[value.sha256]).hexdigest() == value.sha256
        set_value(restored, value.path, contents[value.sha256])
    restored.ClearField("omitted_values")
    assert restored == event
    assert len(body) < LARGE_EVENT_BYTES


async def test_a_content_is_stored_once_until_its_last_run_is_deleted(journal):
    events = [build_file_event(2, SHARED, PRIVATE, SHARED), build_file_event(3, SHARED)]
    await create_ended_run(journal, "a", *events)
    await create_ended_run(journal, "b", build_file_event(2, SHARED))
    assert (await read_events(journal, "a"))[1:] == events
    assert await read_blob_contents(journal) == [PRIVATE, SHARED]
    assert await journal.store.delete_run("a")
    assert await read_blob_contents(journal) == [SHARED]
    assert (await read_events(journal, "b"))[1:] == [build_file_event(2, SHARED)]
    assert await journal.store.delete_run("b")
    for table in ("blobs", "run_blobs", "events"):
        assert await journal.store.execute_query(f"SELECT count(*) FROM {table}") == [(0,)]


async def test_a_rejected_write_stores_no_blob(journal):
    stale_writer, other_writer = await create_run(journal, "a"), await create_run(journal, "b")
    await journal.claim_run("a", RUNNING_STATES)
    error, _ = await asyncio.gather(
        commit_events(stale_writer, build_file_event(2, PRIVATE, SHARED)),
        commit_events(other_writer, build_file_event(2, SHARED)),
        return_exceptions=True,
    )
    assert isinstance(error, StaleEpochError)
    assert await read_blob_contents(journal) == [SHARED]
    assert await journal.store.execute_query("SELECT run_id FROM run_blobs") == [("b",)]


async def test_concurrent_commits_and_deletions_lose_and_leak_no_blob(journal, open_journal):
    async def create_and_delete_runs(contender, name):
        for index in range(15):
            await create_ended_run(
                contender, f"{name}{index}", event := build_file_event(2, SHARED)
            )
            assert (await read_events(contender, f"{name}{index}"))[1:] == [event]
            assert await contender.store.delete_run(f"{name}{index}")

    contenders = {"a": journal, "b": await open_journal(), "c": await open_journal()}
    await asyncio.gather(*map(create_and_delete_runs, contenders.values(), contenders))
    assert await read_blob_contents(journal) == []


async def test_a_run_cannot_refer_to_the_blob_of_another_run(journal):
    await create_ended_run(journal, "a", build_file_event(2, SHARED))
    blob = parse_placeholder(PLACEHOLDER)
    blob.path.extend(["turn_finished", "text"])
    forged_event = pb.Event(number=3, turn_finished={"text": "own"}, omitted_values=[blob])
    await create_ended_run(journal, "b", build_event(2, PLACEHOLDER), forged_event)
    assert (await read_events(journal, "b"))[1:] == [
        build_event(2, PLACEHOLDER),
        build_event(3, "own"),
    ]
    stored_event = (await journal.store.read_stored_events("b", 1))[0]
    assert parse_placeholder(stored_event.turn_finished.text).size == len(PLACEHOLDER)
    with pytest.raises(NotFound, match=f"run b has no blob {blob.sha256}"):
        await BlobReader(journal.store.execute_query, "b").read_blob(blob.sha256)
    reader = BlobReader(journal.store.execute_query, "a")
    assert await reader.read_blob(blob.sha256, range(2, 9)) == SHARED[2:9]


async def test_a_page_omits_only_the_largest_values_that_exceed_max_bytes(journal):
    contents = [b"a" * 9000, b"b" * 3000, b"c" * 5000]
    await create_ended_run(journal, "a", build_file_event(2, *contents))
    (event,) = await journal.store.read_event_page("a", 1, max_bytes=10_000)
    (omitted_value,) = event.omitted_values
    assert event.ByteSize() <= 10_000
    assert (omitted_value.path, omitted_value.size) == (
        ["tool_finished", "files", "0", "content"],
        9000,
    )
    assert [file.content for file in event.tool_finished.files[1:]] == contents[1:]


async def test_subscribers_read_large_events_from_the_journal(journal, open_journal):
    writer = await create_run(journal, "a")
    for number, subscribed_journal in enumerate([journal, await open_journal()], 2):
        subscriber = Subscriber(include_events=True)
        with subscribed_journal.store.event_bus.subscribe("a", subscriber):
            await asyncio.sleep(0.1)
            subscriber.needs_resync = False
            await commit_events(writer, build_event(number, "x" * 2 * limits.MIB))
            await wait_until_async(lambda subscriber=subscriber: subscriber.needs_resync)
        assert subscriber.drain_backlog(0) == []
