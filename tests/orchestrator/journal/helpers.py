"""Builds runs and events directly, without the engine."""

import asyncio

from coterie.v1 import run_pb2 as pb

RUNNING_STATES = [pb.RUN_STATE_RUNNING]


def build_event(number, text=""):
    return pb.Event(number=number, turn_finished=pb.TurnFinished(text=text))


def build_file_event(number, *contents):
    files = [pb.File(name=str(index), content=content) for index, content in enumerate(contents)]
    return pb.Event(number=number, tool_finished=pb.ToolFinished(files=files))


def build_delta(text):
    return pb.Event(delta=pb.Delta(text=text))


def build_run(run_id, state=pb.RUN_STATE_RUNNING, owner="ann", team="desk"):
    return pb.Run(id=run_id, state=state, owner=owner, team=team)


async def create_run(journal, run_id, request_id="", **run_fields):
    """Commit a run with one event, and return its writer."""
    writer = journal.create_run(run_id, request_id)
    writer.append_event(build_event(1), build_run(run_id, **run_fields))
    await writer.commit()
    return writer


async def commit_events(writer, *events, state=None):
    for event in events:
        writer.append_event(event, state and build_run(writer.run_id, state))
    await writer.commit()


async def create_ended_run(journal, run_id, *events):
    await commit_events(await create_run(journal, run_id), *events, state=pb.RUN_STATE_SUCCEEDED)


async def read_blob_contents(journal):
    return sorted(row[0] for row in await journal.store.execute_query("SELECT content FROM blobs"))


async def read_events(journal, run_id):
    return [event async for event in journal.iter_events(run_id)]


async def wait_until_async(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)
