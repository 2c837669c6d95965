"""The handlers of StartRun and ForkRun."""

import asyncio
import datetime
import os
import re
import time
from collections.abc import Sequence

from coterie._internal.agent_protocol import derive_idempotency_key
from coterie._internal.names import normalize_name
from coterie._internal.telemetry import spans
from coterie.errors import Conflict, Forbidden, InvalidInput, NotFound, Overloaded
from coterie.team import Team
from coterie.team.run_input import validate_run_input
from coterie.v1 import orchestrator_pb2 as api
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.agents.team_registry import TeamRegistry
from coterie_orchestrator.api.admission import check_quotas
from coterie_orchestrator.api.caller import Caller
from coterie_orchestrator.api.conversation_history import build_history
from coterie_orchestrator.api.query_runs import RunQueryHandlers
from coterie_orchestrator.api.run_limits import resolve_limits, update_fork_limits
from coterie_orchestrator.api.run_permissions import authorize_fork, authorize_graph
from coterie_orchestrator.engine.draft import build_run_resumed
from coterie_orchestrator.engine.run_projection import RunProjection
from coterie_orchestrator.engine.run_recorder import RunRecorder
from coterie_orchestrator.journal import DuplicateRequestError, Journal
from coterie_orchestrator.journal.token_queries import get_owner_key
from coterie_orchestrator.scheduler import Scheduler

_LANGUAGE_CODE_PATTERN = re.compile(r"[a-z]{2,3}(-[a-z0-9]{1,8}){0,3}")
_MAX_REQUEST_ID_LENGTH = 128
# The fields of `RunStarted` that must match when a request_id is used again.
_IDEMPOTENCY_FIELDS = ("team", "task", "graph", "language", "after_run", "forked_from", "forked_at")


class RunCreationHandlers:
    def __init__(
        self,
        journal: Journal,
        team_registry: TeamRegistry,
        scheduler: Scheduler,
        queries: RunQueryHandlers,
    ) -> None:
        self._journal, self._team_registry = journal, team_registry
        self._scheduler, self._queries = scheduler, queries

    async def start_run(self, caller: Caller, request: api.StartRunRequest) -> pb.Run:
        if not request.team:
            raise InvalidInput("team is required")
        team = self._get_authorized_team(caller, request.team)
        authorize_graph(caller, team, request.graph)
        validate_run_input(team, request.task, request.graph)
        started = pb.RunStarted(
            task=request.task,
            graph=request.graph,
            language=_resolve_language(team, request.language),
            date=datetime.date.today().isoformat(),
            limits=resolve_limits(team, request.limits),
            after_run=request.after_run,
        )
        if request.after_run:
            started.earlier.extend(await self._load_conversation_history(caller, request.after_run))
        # Shielded, so that a client's disconnect cannot leave a run stored but not scheduled.
        run = await asyncio.shield(self._create_run(caller, request.request_id, team, started))
        if request.wait:
            return await self._queries.get_run(caller, api.GetRunRequest(id=run.id, wait=True))
        return run

    async def fork_run(self, caller: Caller, request: api.ForkRunRequest) -> pb.Run:
        await self._queries.get_authorized_run(caller, request.id)
        events = [event async for event in self._journal.iter_events(request.id)]
        if not 1 <= request.at <= len(events):
            raise InvalidInput(
                f"run {request.id} has events 1 to {len(events)}; got at={request.at}"
            )
        started = events[0].run_started
        team = self._get_authorized_team(caller, request.team or started.team)
        if not request.team:
            # Raises if the served team only shares its name with the run's.
            self._team_registry.resolve_run_team(started)
        if team.pattern.kind != started.pattern:
            raise InvalidInput(
                f"the run's pattern is {started.pattern}, "
                f"but team {team.name} uses {team.pattern.kind}"
            )
        authorize_fork(caller, team, started)
        validate_run_input(team, started.task, started.graph)
        update_fork_limits(started, team)
        started.forked_from, started.forked_at = request.id, request.at
        if (source_owner := get_owner_key(started)) not in started.source_owners:
            started.source_owners.append(source_owner)
        copied_events = events[1 : request.at]
        for event in copied_events:
            # Journal format 1 did not store the key, which a call in flight must keep.
            if event.HasField("tool_started") and not (call := event.tool_started).idempotency_key:
                call.idempotency_key = derive_idempotency_key(request.id, event.turn, call.id)
        prefix = RunProjection(request.id)
        for event in events[: request.at]:
            prefix.apply_event(event)
        resumed = await build_run_resumed(team, prefix)
        return await asyncio.shield(
            self._create_run(caller, request.request_id, team, started, copied_events, resumed)
        )

    def _get_authorized_team(self, caller: Caller, name: str) -> Team:
        name = normalize_name(name)
        if not caller.can_use_team(name):
            team_names = ", ".join(sorted(caller.teams))
            raise Forbidden(
                f"token {caller.name} cannot use team {name[:80]!r}; its teams are: {team_names}"
            )
        try:
            return self._team_registry.get_served_team(name).team
        except NotFound:
            if caller.teams:
                # The registry's message lists every team.
                raise NotFound(f"no team called {name!r} is served here") from None
            raise

    async def _create_run(
        self,
        caller: Caller,
        request_id: str,
        team: Team,
        started: pb.RunStarted,
        copied_events: Sequence[pb.Event] = (),
        resumed: pb.RunResumed | None = None,
    ) -> pb.Run:
        if len(request_id) > _MAX_REQUEST_ID_LENGTH or not request_id.isprintable():
            raise InvalidInput(
                f"request_id must be at most {_MAX_REQUEST_ID_LENGTH} printable characters; "
                f"got {len(request_id)} characters"
                + ("" if request_id.isprintable() else ", not all printable")
            )
        started.team, started.pattern = team.name, team.pattern.kind
        started.team_json = team.snapshot
        started.owner, started.owner_id = caller.name, caller.owner_id
        started.caller_traceparent = caller.traceparent
        started.traceparent = spans.create_workflow_traceparent(team.name, caller.traceparent)
        while not (existing_run := await self._find_existing_run(caller, request_id, started)):
            try:
                self._scheduler.check_capacity(caller.owner_key)
                await check_quotas(self._journal.store, started, caller.quotas)
            except Overloaded:
                # A concurrent request with this request_id may have used the rest of the quota.
                if existing_run := await self._find_existing_run(caller, request_id, started):
                    break
                raise
            run_id = _generate_run_id()
            writer = self._journal.create_run(run_id, request_id, caller.quotas)
            recorder = RunRecorder(RunProjection(run_id), writer)
            recorder.record_event(run_started=started)
            for event in copied_events:
                event.running_seconds = 0
                recorder.append_event(event)
            if resumed:
                recorder.record_event(run_resumed=resumed)
            try:
                await writer.commit()
            except DuplicateRequestError:
                continue
            run = recorder.projection.to_run_message()
            await self._scheduler.submit_run(run_id, caller.owner_key, recorder)
            return self._queries.add_runtime_fields(run)
        return existing_run

    async def _find_existing_run(
        self, caller: Caller, request_id: str, started: pb.RunStarted
    ) -> pb.Run | None:
        """Return the owner's run with `request_id`. Raise `Conflict` if its request differed."""
        summary = request_id and await self._journal.store.find_run_by_request_id(
            caller.owner_key, request_id
        )
        if not summary or not (page := await self._journal.store.read_event_page(summary.id, 0)):
            return None
        for name in _IDEMPOTENCY_FIELDS:
            if getattr(started, name) != getattr(page[0].run_started, name):
                raise Conflict(
                    f"request_id was already used with a different {name}, in run {summary.id}"
                )
        return await self._queries.get_run(caller, api.GetRunRequest(id=summary.id))

    async def _load_conversation_history(self, caller: Caller, run_id: str) -> list[pb.Exchange]:
        projection = await self._queries.load_authorized_projection(caller, run_id)
        if not (ended := projection.ended):
            raise Conflict(f"run {run_id} has not ended, so it cannot be followed up yet")
        return build_history(projection.started, ended, include_details=caller.is_admin)


def _generate_run_id() -> str:
    """Ids sort by creation time, which orders lists and keeps the journal's indexes compact."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(4).hex()[:7]}"


def _resolve_language(team: Team, requested_language: str) -> str:
    language = requested_language.strip().lower().replace("_", "-")
    if language and not _LANGUAGE_CODE_PATTERN.fullmatch(language):
        raise InvalidInput(f"{requested_language[:40]!r} is not a language code, such as en or zh")
    for name, agent in team.agents.items() if language else ():
        if agent.get_instructions(language) is None:
            available = ", ".join(agent.instructions)
            raise InvalidInput(
                f"agent {name} has instructions in {available}, but not in {language}"
            )
    return language
