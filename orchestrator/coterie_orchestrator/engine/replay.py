"""Executes a pattern against a recorded run's replies, and finds the first difference."""

import json
from typing import NoReturn

from coterie._internal.limit_fields import LIMIT_FIELDS
from coterie.team import Team
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.agents.team_registry import parse_team_snapshot
from coterie_orchestrator.engine.offline_run_context import OfflineRunContext
from coterie_orchestrator.engine.outcomes import build_run_ended
from coterie_orchestrator.engine.run_projection import RunProjection
from coterie_orchestrator.engine.turn_spec import TurnSpec

# These stop a pattern from outside, so it is compared only up to the point where it stopped.
_EXTERNAL_STOP_REASONS = (
    pb.STOP_REASON_CANCELLED,
    pb.STOP_REASON_DIVERGED,
    *LIMIT_FIELDS,
)
# These affect an agent's reply, but the request hash does not cover them.
_COMPARED_AGENT_FIELDS = ("instructions", "tools", "mcp", "handler")


class ReplayRunContext(OfflineRunContext):
    def __init__(self, team: Team, projection: RunProjection) -> None:
        super().__init__(team, projection)
        self._recorded_team = parse_team_snapshot(projection.started.team_json)
        self._is_recording_complete = bool(
            projection.ended and projection.ended.stop_reason not in _EXTERNAL_STOP_REASONS
        )
        self._differences: list[str] = []

    async def find_first_difference(self) -> str | None:
        recorded_kind = self._projection.started.pattern
        if (kind := self.team.pattern.kind) != recorded_kind:
            return f"the team's pattern is {kind}, but the recorded run used {recorded_kind}"
        outcome = await self._execute_until_idle()
        recorded = self._projection.ended
        if self._differences or not (recorded and self._is_recording_complete):
            return next(iter(self._differences), None)
        return self._compare_run_ended(
            recorded, build_run_ended(self._projection, outcome).run_ended
        )

    def _compare_run_ended(self, recorded: pb.RunEnded, replayed: pb.RunEnded) -> str | None:
        for key in self._projection.turns:
            if key not in self._used_keys:
                return f"turn {key} is no longer executed. {replayed.detail}".rstrip(". ")
        if replayed.stop_reason != recorded.stop_reason:
            return (
                f"the stop reason is {pb.StopReason.Name(replayed.stop_reason)}, "
                f"but the recorded run ended with {pb.StopReason.Name(recorded.stop_reason)}"
            )
        for field_name in ("answer", "outputs", "files"):
            if getattr(replayed, field_name) != getattr(recorded, field_name):
                return f"the run ends with a change in its {field_name}"
        return None

    async def _complete_turn(self, spec: TurnSpec) -> None:
        key, agent = spec.request.turn, spec.agent
        record = self._projection.turns.get(key)
        if not (record and record.is_complete):
            await self._stop_branch(
                f"turn {key}, for {agent}, is new" if self._is_recording_complete else None
            )
        if record.agent != agent:
            await self._stop_branch(
                f"turn {key} uses agent {agent}, but the recorded run used {record.agent}"
            )
        recorded_config, config = self._recorded_team.agents.get(agent), self.team.agents[agent]
        for field_name in _COMPARED_AGENT_FIELDS if recorded_config else ():
            if getattr(recorded_config, field_name) != getattr(config, field_name):
                await self._stop_branch(f"turn {key}: agents.{agent}.{field_name} has changed")
        if record.request_hash != spec.request_hash:
            await self._stop_branch(f"turn {key}: {agent} receives a different request")
        self._idle_detector.record_progress()

    async def _wait_for_answer(self, key: str, question: pb.Question) -> None:
        record = self._projection.turns.get(key)
        if not (record and record.answer):
            await self._stop_branch(f"{key} is new" if self._is_recording_complete else None)

    def _handle_note(self, key: str, note: pb.Note) -> None:
        self._idle_detector.record_progress()
        recorded_json = self._projection.notes.get((key, note.kind))
        if recorded_json and json.loads(recorded_json) != json.loads(note.json):
            self._differences.append(f"the {note.kind} of {key} is different")

    async def _stop_branch(self, difference: str | None) -> NoReturn:
        if difference:
            self._differences.append(difference)
        await self._suspend_branch()
