"""Executes a pattern on its stored results only, so that any process can end or reopen its run."""

import asyncio
from collections.abc import Collection

from coterie.pattern import Outcome
from coterie.team import Team
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.engine.offline_run_context import OfflineRunContext
from coterie_orchestrator.engine.run_projection import RunProjection
from coterie_orchestrator.engine.turn_spec import TurnSpec

_TIMEOUT_SECONDS = 10


class DraftRunContext(OfflineRunContext):
    """A branch stops at a turn that is unfinished, or whose key is in `blocked_keys`."""

    def __init__(
        self, team: Team, projection: RunProjection, blocked_keys: Collection[str] = ()
    ) -> None:
        super().__init__(team, projection)
        self.matched_keys: set[str] = set()
        """The stored turns and sign-offs that the pattern has requested as they were recorded."""
        self._blocked_keys = blocked_keys
        self.unfinished_turns: list[TurnSpec] = []

    async def rebuild_draft(self) -> Outcome:
        return await self._execute_until_idle(_TIMEOUT_SECONDS)

    async def _complete_turn(self, spec: TurnSpec) -> None:
        self._idle_detector.record_progress()
        record = self._projection.turns.get(spec.request.turn)
        if record and record.request_hash == spec.request_hash:
            self.matched_keys.add(spec.request.turn)
        if not (record and record.is_complete) or spec.request.turn in self._blocked_keys:
            self.unfinished_turns += [spec] if record else []
            await self._suspend_branch()

    async def _wait_for_answer(self, key: str, question: pb.Question) -> None:
        record = self._projection.turns.get(key)
        if record and record.question and record.question.text == question.text:
            self.matched_keys.add(key)
        if not (record and record.answer):
            await self._suspend_branch()

    def _handle_note(self, key: str, note: pb.Note) -> None:
        self._idle_detector.record_progress()


async def build_run_resumed(team: Team, projection: RunProjection) -> pb.RunResumed:
    """Retry the turns that ended the run, and supersede those that followed from their failure."""
    failed_keys = projection.ended.failed_turns if projection.ended else ()
    resumed = pb.RunResumed(retried_turns=failed_keys)
    # No shipped pattern continues a branch after a failure that it lists in `failed_turns`.
    if failed_keys and team.pattern.kind == "custom":
        with_failures = DraftRunContext(team, projection)
        without_failures = DraftRunContext(team, projection, set(failed_keys))
        await asyncio.gather(with_failures.rebuild_draft(), without_failures.rebuild_draft())
        dependent_keys = with_failures.matched_keys - without_failures.matched_keys
        resumed.superseded_turns.extend(sorted(dependent_keys))
    return resumed
