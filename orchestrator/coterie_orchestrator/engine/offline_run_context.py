"""Executes a pattern on a run's stored results, without calling an agent or writing an event."""

import asyncio
from typing import Any, NoReturn

from coterie.pattern import Outcome
from coterie.team import Team
from coterie_orchestrator.engine.idle_detector import IdleDetector
from coterie_orchestrator.engine.pattern_executor import execute_pattern
from coterie_orchestrator.engine.run_context import BaseRunContext
from coterie_orchestrator.engine.run_projection import RunProjection


class OfflineRunContext(BaseRunContext):
    """A subclass suspends each branch for which the stored results are insufficient."""

    def __init__(self, team: Team, projection: RunProjection) -> None:
        super().__init__(team, projection)
        self._idle_detector = IdleDetector()

    async def _execute_until_idle(self, timeout_seconds: float | None = None) -> Outcome:
        """Return the pattern's outcome, or its draft if it has not finished."""
        pattern_task = asyncio.create_task(execute_pattern(self))
        futures: list[asyncio.Future[Any]] = [pattern_task, self._idle_detector.idle]
        await asyncio.wait(futures, timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
        outcome = pattern_task.result() if pattern_task.done() else self.draft
        pattern_task.cancel()
        await self._idle_detector.close()
        return outcome

    async def _suspend_branch(self) -> NoReturn:
        with self._idle_detector.track_branch():
            await self._idle_detector.suspend_branch()
