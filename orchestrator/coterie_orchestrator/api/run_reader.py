"""Builds a stored run's `Run` message or one of its files, and loads only the blobs in it."""

from collections import OrderedDict

from coterie._internal.message_values import ValuePath, map_values
from coterie.errors import NotFound
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.engine.run_projection import RunProjection
from coterie_orchestrator.journal import Journal
from coterie_orchestrator.journal.blob_reader import BlobReader
from coterie_orchestrator.journal.blobs import parse_placeholder

_MAX_CACHED_RUNS = 64


class RunReader:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._store = journal, journal.store
        self._file_cache: OrderedDict[str, tuple[int, dict[str, pb.File]]] = OrderedDict()
        """The last event number and the files by name, of the most recently read runs."""

    async def read_run(self, run_id: str, max_bytes: float) -> pb.Run:
        """Values that would take the run past `max_bytes` stay in `omitted_values`."""
        projection, has_blobs = await self._load_projection(run_id)
        run = projection.to_run_message()
        if not has_blobs:
            return run
        files = projection.files
        for file in run.files:
            if blob := parse_placeholder(files[file.name].content):
                file.size = blob.size
        run.omitted_values.extend(_find_placeholders(run))
        await BlobReader(self._store.execute_query, run_id).restore_values([run], max_bytes)
        return run

    async def read_file(self, run_id: str, name: str) -> pb.File:
        if not (stored_file := (await self._list_files(run_id)).get(name)):
            raise NotFound(f"run {run_id} has no file {name[:255]!r}")
        file = _copy_file(stored_file)
        if blob := parse_placeholder(file.content):
            blob_reader = BlobReader(self._store.execute_query, run_id)
            file.content = await blob_reader.read_blob(blob.sha256)
        return file

    async def _list_files(self, run_id: str) -> dict[str, pb.File]:
        """Cached, so that downloading all of a run's files reads its events once."""
        last_number = await self._store.get_last_event_number(run_id)
        entry = self._file_cache.get(run_id)
        if not entry or entry[0] != last_number:
            projection, _ = await self._load_projection(run_id)
            # A file that is not copied would keep its whole event in memory.
            files = {name: _copy_file(file) for name, file in projection.files.items()}
            entry = self._file_cache[run_id] = projection.last_event.number, files
        self._file_cache.move_to_end(run_id)
        if len(self._file_cache) > _MAX_CACHED_RUNS:
            self._file_cache.popitem(last=False)
        return entry[1]

    async def _load_projection(self, run_id: str) -> tuple[RunProjection, bool]:
        """Return a projection that has placeholders for blobs, and whether there are any."""
        projection, has_blobs = RunProjection(run_id), False
        async for event in self._journal.iter_events(run_id, load_blobs=False):
            has_blobs = has_blobs or bool(event.omitted_values)
            projection.apply_event(event)
        if not projection.last_event.number:
            raise NotFound(f"there is no run {run_id!r}")
        return projection, has_blobs


def _find_placeholders(run: pb.Run) -> list[pb.OmittedValue]:
    omitted_values = []

    def record_placeholder(path: ValuePath, value: str | bytes) -> str | bytes:
        if blob := parse_placeholder(value):
            blob.path.extend(path)
            omitted_values.append(blob)
        return value

    map_values(run, record_placeholder)
    return omitted_values


def _copy_file(file: pb.File) -> pb.File:
    copy = pb.File()
    copy.CopyFrom(file)
    return copy
