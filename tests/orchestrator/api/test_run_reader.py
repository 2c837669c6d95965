"""Reading a run or a file loads only the blobs that are returned."""

import math
import os

import pytest

from coterie.errors import NotFound
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.api.run_reader import RunReader
from tests.orchestrator.journal.conftest import (  # noqa: F401
    journal,
    journal_location,
    open_journal,
    postgres,
)
from tests.orchestrator.journal.helpers import build_file_event, build_run, commit_events

CONTENTS = [os.urandom(20_000) for _ in range(100)]


@pytest.fixture
async def writer(journal):  # noqa: F811
    writer = journal.create_run("a")
    writer.append_event(pb.Event(number=1, run_started={"task": "Draw"}), build_run("a"))
    await commit_events(writer, pb.Event(number=2, turn_started={}), build_file_event(3, *CONTENTS))
    return writer


@pytest.fixture
def reader(journal):  # noqa: F811
    return RunReader(journal)


@pytest.fixture
def loaded_sizes(journal, monkeypatch):  # noqa: F811
    """The size of each binary value that a query returns."""
    sizes, execute_query = [], journal.store.execute_query

    async def execute_and_record(*arguments):
        rows = await execute_query(*arguments)
        sizes.extend(len(value) for row in rows for value in row if isinstance(value, bytes))
        return rows

    monkeypatch.setattr(journal.store, "execute_query", execute_and_record)
    return sizes


async def test_a_run_has_its_result_and_file_sizes_and_loads_no_file(writer, reader, loaded_sizes):
    ended = pb.RunEnded(answer="é" * 50_000, outputs={"a.0": "1" * 2000, "b": "2"})
    await commit_events(writer, pb.Event(number=4, run_ended=ended))
    run = await reader.read_run("a", math.inf)
    assert (run.answer, run.outputs, run.omitted_values) == (ended.answer, ended.outputs, [])
    assert [file.size for file in run.files] == [20_000] * 100
    assert sum(loaded_sizes) < 140_000


async def test_reading_every_file_loads_the_events_once(writer, reader, loaded_sizes):
    contents = [(await reader.read_file("a", str(index))).content for index in range(100)]
    assert contents == CONTENTS
    assert len(loaded_sizes) == 3 + len(CONTENTS)


async def test_a_later_event_replaces_a_file_that_was_already_read(writer, reader):
    assert (await reader.read_file("a", "0")).content == CONTENTS[0]
    await commit_events(writer, build_file_event(4, b"new"))
    assert (await reader.read_file("a", "0")).content == b"new"
    with pytest.raises(NotFound, match="run a has no file '100'"):
        await reader.read_file("a", "100")
