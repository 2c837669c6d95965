"""The handlers that read runs, their events, files and blobs, and run authorization."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncGenerator

from coterie._internal import limits
from coterie._internal.names import normalize_name
from coterie.errors import InvalidInput, NotFound, Unauthenticated
from coterie.v1 import orchestrator_pb2 as api
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.agents.team_registry import TeamRegistry
from coterie_orchestrator.api.caller import Caller
from coterie_orchestrator.api.response_filter import is_private_blob
from coterie_orchestrator.api.run_reader import RunReader
from coterie_orchestrator.engine.run_projection import RunProjection
from coterie_orchestrator.journal import Journal
from coterie_orchestrator.journal.blob_reader import BlobReader
from coterie_orchestrator.journal.event_bus import MAX_BACKLOG_BYTES, Subscriber
from coterie_orchestrator.scheduler import Scheduler

_RUN_ID_PATTERN = re.compile(r"[0-9a-f]{20}")
_SHA256_PATTERN = re.compile(r"[0-9a-f]{64}")
_BLOB_CHUNK_BYTES = 32 * limits.MIB
_MAX_BLOB_OFFSET = 1024 * limits.MIB
# Space in a response for the runtime fields of its run, and for the events of a watcher's backlog.
_RESERVED_RESPONSE_BYTES = MAX_BACKLOG_BYTES + 64 * 1024
_DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE = 50, 500
_HEARTBEAT_INTERVAL_SECONDS = 10
_TOKEN_RECHECK_INTERVAL_SECONDS = 1
# A run briefly has no executor while it moves from one process to another.
_HANDOVER_GRACE_SECONDS = 0.5


class RunQueryHandlers:
    def __init__(
        self, journal: Journal, team_registry: TeamRegistry, scheduler: Scheduler, jaeger_url: str
    ) -> None:
        self._journal, self._store = journal, journal.store
        self._run_reader, self._team_registry = RunReader(journal), team_registry
        self._scheduler, self._jaeger_url = scheduler, jaeger_url.rstrip("/")

    async def find_run_summary(self, caller: Caller, run_id: str) -> pb.Run | None:
        """Return any owner's run in a team that `caller` can use."""
        is_valid_id = _RUN_ID_PATTERN.fullmatch(run_id)
        run = await self._store.get_run_summary(run_id) if is_valid_id else None
        return run if run and caller.can_use_team(run.team) else None

    async def get_authorized_run(self, caller: Caller, run_id: str) -> pb.Run:
        """Check that `caller` owns the run or is an admin, and return the run's stored summary.

        Raises the same `NotFound` for another caller's run as for a run that does not exist.
        """
        run = await self.find_run_summary(caller, run_id)
        if not run or not caller.can_access_run(run):
            raise NotFound(f"there is no run {run_id[:64]!r}")
        return run

    async def load_authorized_projection(self, caller: Caller, run_id: str) -> RunProjection:
        await self.get_authorized_run(caller, run_id)
        return await RunProjection.from_journal(self._journal, run_id)

    def add_runtime_fields(self, run: pb.Run) -> pb.Run:
        """Set `trace_url`, the questions' current roles, and `interrupted` with its `detail`."""
        self._team_registry.update_approvers(run.team, run.questions)
        if self._jaeger_url:
            run.trace_url = f"{self._jaeger_url}/trace/{run.trace_id}"
        if run.state == pb.RUN_STATE_RUNNING and (
            reason := self._scheduler.get_interruption_reason(run.id)
        ):
            run.interrupted, run.detail = True, reason
        return run

    async def get_run(self, caller: Caller, request: api.GetRunRequest) -> pb.Run:
        if not request.wait:
            await self.get_authorized_run(caller, request.id)
            return self.add_runtime_fields(await self._load_full_run(caller, request.id))
        watch_request = api.WatchRunRequest(id=request.id, no_events=True)
        return [response async for response in self.watch_run(caller, watch_request)][-1].run

    async def list_runs(self, caller: Caller, request: api.ListRunsRequest) -> api.ListRunsResponse:
        page_size = validate_page_request(request)
        if not request.team.isprintable():
            raise InvalidInput("team must contain only printable characters")
        runs = await self._store.list_runs(
            page_size + 1,
            before_run_id=request.page_token,
            owner="" if caller.is_admin else caller.owner_key,
            teams=caller.teams,
            team=normalize_name(request.team),
            state=request.state,
        )
        return api.ListRunsResponse(
            runs=[self.add_runtime_fields(run) for run in runs[:page_size]],
            next_page_token=runs[page_size - 1].id if len(runs) > page_size else "",
        )

    async def list_events(
        self, caller: Caller, request: api.ListEventsRequest
    ) -> api.ListEventsResponse:
        await self.get_authorized_run(caller, request.id)
        page = await self._read_event_page(caller, request.id, request.after)
        return api.ListEventsResponse(events=page)

    async def get_file(self, caller: Caller, request: api.GetFileRequest) -> pb.File:
        await self.get_authorized_run(caller, request.id)
        return await self._run_reader.read_file(request.id, request.name)

    async def get_blob(self, caller: Caller, request: api.GetBlobRequest) -> api.GetBlobResponse:
        await self.get_authorized_run(caller, request.id)
        if not _SHA256_PATTERN.fullmatch(request.sha256):
            raise InvalidInput(
                f"sha256 must be 64 lower-case hexadecimal digits; got {request.sha256[:80]!r}"
            )
        if not 0 <= request.offset <= _MAX_BLOB_OFFSET:
            raise InvalidInput(f"offset must be 0 to {_MAX_BLOB_OFFSET}; got {request.offset}")
        if not caller.is_admin:
            first_page = await self._store.read_stored_events(request.id, 0)
            if first_page and is_private_blob(first_page[0], request.sha256):
                raise NotFound(f"run {request.id} has no blob {request.sha256}")
        byte_range = range(request.offset, request.offset + _BLOB_CHUNK_BYTES)
        blob_reader = BlobReader(self._store.execute_query, request.id)
        return api.GetBlobResponse(content=await blob_reader.read_blob(request.sha256, byte_range))

    async def watch_run(
        self, caller: Caller, request: api.WatchRunRequest
    ) -> AsyncGenerator[api.WatchRunResponse, None]:
        token_checked_at = time.monotonic()
        async with contextlib.aclosing(self._stream_responses(caller, request)) as responses:
            async for response in responses:
                if time.monotonic() - token_checked_at > _TOKEN_RECHECK_INTERVAL_SECONDS:
                    if not await self._store.find_token(caller.token_hash):
                        raise Unauthenticated("the token has been revoked")
                    token_checked_at = time.monotonic()
                yield response

    async def _stream_responses(
        self, caller: Caller, request: api.WatchRunRequest
    ) -> AsyncGenerator[api.WatchRunResponse, None]:
        """Yield events and heartbeats, then the run once it has left the watched states."""
        run_id, last_sent_number = request.id, max(request.after, 0)
        watched_states = [pb.RUN_STATE_RUNNING]
        if request.through_waits:
            watched_states.append(pb.RUN_STATE_WAITING)
        run = await self.get_authorized_run(caller, run_id)
        subscriber = Subscriber(include_events=not request.no_events, include_deltas=request.deltas)
        with self._store.event_bus.subscribe(run_id, subscriber):
            subscriber.request_resync()
            # `run` may be a stored summary, in which long fields are truncated.
            full_run = None
            while True:
                subscriber.wakeup_event.clear()
                if subscriber.error:
                    raise subscriber.error
                if subscriber.needs_resync:
                    subscriber.needs_resync, subscriber.latest_run, full_run = False, None, None
                    run = await self.get_authorized_run(caller, run_id)
                    while subscriber.include_events and (
                        page := await self._read_event_page(caller, run_id, last_sent_number)
                    ):
                        last_sent_number = page[-1].number
                        yield api.WatchRunResponse(events=page)
                    if await self._is_interrupted(run):
                        watched_states = []
                if subscriber.needs_resync and watched_states:
                    continue
                if subscriber.latest_run:
                    run = full_run = subscriber.latest_run
                events, last_sent_number = _drain_consecutive_events(subscriber, last_sent_number)
                if run.state not in watched_states and not (
                    subscriber.needs_resync and watched_states
                ):
                    full_run = full_run or await self._load_full_run(caller, run_id)
                    if full_run.state not in watched_states:
                        final_run = self.add_runtime_fields(full_run)
                        yield api.WatchRunResponse(events=events, run=final_run)
                        return
                    subscriber.request_resync()
                if events:
                    yield api.WatchRunResponse(events=events)
                if not await _wait_for_wakeup(subscriber):
                    subscriber.request_resync()
                    yield api.WatchRunResponse()

    async def _load_full_run(self, caller: Caller, run_id: str) -> pb.Run:
        max_bytes = caller.max_response_bytes - _RESERVED_RESPONSE_BYTES
        return await self._run_reader.read_run(run_id, max_bytes)

    async def _read_event_page(self, caller: Caller, run_id: str, after: int) -> list[pb.Event]:
        return await self._store.read_event_page(run_id, after, caller.max_response_bytes)

    async def _is_interrupted(self, run: pb.Run) -> bool:
        """Return whether a RUNNING run still has no executor after the handover grace period."""
        if run.state != pb.RUN_STATE_RUNNING or not self._scheduler.get_interruption_reason(run.id):
            return False
        await asyncio.sleep(_HANDOVER_GRACE_SECONDS)
        is_unchanged = await self._store.get_run_summary(run.id) == run
        return is_unchanged and bool(self._scheduler.get_interruption_reason(run.id))


def validate_page_request(request: api.ListRunsRequest | api.ListQuestionsRequest) -> int:
    """Return the number of runs in the page."""
    if request.page_size < 0:
        raise InvalidInput(f"page_size must not be negative; got {request.page_size}")
    if request.page_token and not _RUN_ID_PATTERN.fullmatch(request.page_token):
        raise InvalidInput("page_token must be the next_page_token of an earlier response")
    return min(request.page_size or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)


def _drain_consecutive_events(
    subscriber: Subscriber, last_sent_number: int
) -> tuple[list[pb.Event], int]:
    """Return the unsent events and deltas up to the first gap, and the new `last_sent_number`."""
    events: list[pb.Event] = []
    for event in subscriber.drain_backlog(last_sent_number):
        if event.number > last_sent_number + 1:
            subscriber.request_resync()
            break
        if not 0 < event.number <= last_sent_number:
            events.append(event)
            last_sent_number = event.number or last_sent_number
    return events, last_sent_number


async def _wait_for_wakeup(subscriber: Subscriber) -> bool:
    """Return false if the heartbeat interval elapses first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_HEARTBEAT_INTERVAL_SECONDS):
            return await subscriber.wakeup_event.wait()
    return False
