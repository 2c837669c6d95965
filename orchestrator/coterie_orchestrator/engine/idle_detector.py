"""Detects that every branch of a pattern is suspended, without the pattern's cooperation."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import NoReturn

from coterie_orchestrator.engine.outcomes import StopCause

# A pattern does no I/O, so between two turns it needs only a few event loop iterations.
IDLE_LOOP_ITERATIONS = 50


class BranchBlockedError(Exception):
    """A turn cannot continue until a person answers, or at all if there is a `stop_cause`."""

    def __init__(self, stop_cause: StopCause | None = None) -> None:
        self.stop_cause = stop_cause


class IdleDetector:
    def __init__(self) -> None:
        self.idle: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done when a branch is suspended and no other can progress. Raises journal errors."""
        self.stop_cause: StopCause | None = None
        self.closing = False
        """When true, no new agent call may start."""
        self.active_branch_count = 0
        self.progress_count = 0
        self._suspensions: list[asyncio.Future[NoReturn]] = []
        self._branch_tasks: set[asyncio.Task[object]] = set()
        self._idle_check_task: asyncio.Task[None] | None = None

    def record_progress(self) -> None:
        self.progress_count += 1

    @contextlib.contextmanager
    def track_branch(self) -> Iterator[None]:
        """Count the current task as an active branch for the duration of the block."""
        task = asyncio.current_task()
        assert task
        self._branch_tasks.add(task)
        self.active_branch_count += 1
        try:
            yield
        finally:
            self._branch_tasks.discard(task)
            self._deactivate_branch()

    async def suspend_branch(self, stop_cause: StopCause | None = None) -> NoReturn:
        """Block a tracked branch until cancelled. Once all are idle, the run ends or waits."""
        self.stop_cause = self.stop_cause or stop_cause
        self._suspensions.append(asyncio.get_running_loop().create_future())
        self._deactivate_branch()
        try:
            await self._suspensions[-1]
        finally:
            self.active_branch_count += 1

    def set_error(self, error: Exception) -> None:
        if not self.idle.done():
            self.idle.set_exception(error)

    async def close(self) -> None:
        """Cancel the turns in progress, including those in tasks that the pattern never awaited."""
        self.closing = True
        self.idle.cancel()
        self._suspensions.clear()
        tasks = [*self._branch_tasks, *([self._idle_check_task] if self._idle_check_task else [])]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=1)

    def _deactivate_branch(self) -> None:
        self.active_branch_count -= 1
        self.progress_count += 1
        if (
            self._suspensions
            and not self.active_branch_count
            and (not self._idle_check_task or self._idle_check_task.done())
        ):
            self._idle_check_task = asyncio.create_task(self._confirm_idle())

    async def _confirm_idle(self) -> None:
        idle_iterations = 0
        while idle_iterations < IDLE_LOOP_ITERATIONS:
            previous_count = self.progress_count
            await asyncio.sleep(0)
            if self.active_branch_count:
                return
            idle_iterations = idle_iterations + 1 if previous_count == self.progress_count else 0
        if not self.idle.done():
            self.idle.set_result(None)
