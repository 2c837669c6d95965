"""Stops a resumed pattern whose requests no longer match the side effects that it journaled."""

import asyncio
import heapq
import itertools
import operator
import time

from coterie.team import Team
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.engine.idle_detector import (
    IDLE_LOOP_ITERATIONS,
    BranchBlockedError,
    IdleDetector,
)
from coterie_orchestrator.engine.outcomes import StopCause
from coterie_orchestrator.engine.run_projection import RunProjection
from coterie_orchestrator.engine.turn_record import TurnRecord
from coterie_orchestrator.engine.turn_spec import TurnSpec

# The requests of the other patterns change only with the prompts of a new release.
_USER_DEFINED_PATTERNS = ("custom", "graph")
_MAX_EXCERPT_LENGTH = 200
_MAX_LISTED_CALLS = 3
_MIN_LOOP_ITERATIONS = 3
_POLL_INTERVAL_SECONDS = 0.02
# A quiet branch may be sleeping, for at most as long as it took to reach its turn the first time.
_MIN_QUIET_SECONDS, _MAX_QUIET_SECONDS = 2, 60


class DivergenceGuard:
    def __init__(self, team: Team, projection: RunProjection, idle_detector: IdleDetector) -> None:
        self._stop_cause: StopCause | None = None
        self._is_user_defined = team.pattern.kind in _USER_DEFINED_PATTERNS
        self._projection, self._idle_detector = projection, idle_detector
        self._unreached_turns = {
            key: record
            for key, record in projection.turns.items()
            if record.side_effects and not record.is_superseded
        }
        self._blocked_branch_count = 0
        self._stored_numbers = sorted(
            record.end_number
            for record in (projection.turns.values() if self._unreached_turns else ())
            if record.is_complete or (record.answer and not record.agent)
        )
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._release_task: asyncio.Task[None] | None = None

    def check_turn(self, spec: TurnSpec, record: TurnRecord) -> None:
        """Raise `BranchBlockedError` if `record` must not be applied to the request in `spec`."""
        key = spec.request.turn
        self._unreached_turns.pop(key, None)
        if record.request_hash == spec.request_hash:
            return
        has_result = record.side_effects or (record.finished and not record.uses_model)
        is_other_work = self._is_user_defined or record.agent != spec.agent
        if (has_result and is_other_work) or record.uses_model != spec.uses_model:
            request = spec.request
            asked = _shorten(request.prompt or request.inputs)
            asked += f" with params {_shorten(request.params)}" if request.params else ""
            raise self._stop_run(
                f"Turn {key} recorded {_describe_record(record)}, "
                f"but the pattern now asks {spec.agent} for a different request: {asked}"
            )

    def check_sign_off(self, key: str, recorded_text: str, text: str) -> None:
        if recorded_text != text:
            raise self._stop_run(
                f"{key} recorded an answer to {_shorten(recorded_text, text)!r}, "
                f"but the pattern now asks {_shorten(text, recorded_text)!r}"
            )

    async def wait_for_recorded_order(self, record: TurnRecord) -> None:
        """Deliver stored results in the order in which they were recorded.

        In another order, a pattern that limits its concurrency could fill every slot with a new
        side effect before it reaches a journaled one, which would look like a divergence.
        """
        if self._unreached_turns:
            future = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiters, (record.end_number, future))
            if not self._release_task or self._release_task.done():
                self._release_task = asyncio.create_task(self._release_waiters())
            await future

    async def wait_for_stored_effects(self, key: str, call: pb.ToolCall) -> None:
        """Return once the pattern has reached every journaled side effect, as `call` requires."""
        detector = self._idle_detector
        progress_count, progress_time = detector.progress_count, time.monotonic()
        start_seconds = [record.start_seconds for record in self._unreached_turns.values()]
        quiet_seconds = min(_MIN_QUIET_SECONDS + max(start_seconds, default=0), _MAX_QUIET_SECONDS)
        self._blocked_branch_count += 1
        try:
            while self._unreached_turns and not self._stop_cause:
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                is_busy = detector.active_branch_count > self._blocked_branch_count
                if is_busy or detector.progress_count != progress_count:
                    progress_count, progress_time = detector.progress_count, time.monotonic()
                elif self._projection.open_questions:
                    raise BranchBlockedError  # The remaining turns may be behind a question.
                elif time.monotonic() - progress_time > quiet_seconds:
                    self.find_divergence(f"asks in turn {key} for {_describe_call(call)}")
        finally:
            self._blocked_branch_count -= 1
        if self._stop_cause:
            raise BranchBlockedError(self._stop_cause)

    def find_divergence(self, current_behavior: str = "ends") -> StopCause | None:
        """Call when the pattern can reach no further stored turn."""
        if self._unreached_turns:
            key, record = next(iter(self._unreached_turns.items()))
            self._stop_run(
                f"Turn {key} recorded {_describe_record(record)}, "
                f"but the pattern no longer reaches it, and now {current_behavior}"
            )
        return self._stop_cause

    def _stop_run(self, difference: str) -> BranchBlockedError:
        detail = f"{difference}\nTo keep the change, fork the run from before that turn."
        self._stop_cause = self._stop_cause or StopCause(pb.STOP_REASON_DIVERGED, detail)
        return BranchBlockedError(self._stop_cause)

    async def _release_waiters(self) -> None:
        waiters, expected_numbers = self._waiters, self._stored_numbers
        while waiters:
            for iteration in range(IDLE_LOOP_ITERATIONS):
                is_next = not expected_numbers or waiters[0][0] <= expected_numbers[0]
                if is_next and iteration >= _MIN_LOOP_ITERATIONS:
                    break
                await asyncio.sleep(0)
            number, future = heapq.heappop(waiters)
            while expected_numbers and expected_numbers[0] <= number:
                heapq.heappop(expected_numbers)
            if not future.done():
                future.set_result(None)


def _describe_record(record: TurnRecord) -> str:
    calls = list(record.side_effects.values())
    described_calls = ", ".join(map(_describe_call, calls[:_MAX_LISTED_CALLS]))
    if calls:
        suffix = " and more" if len(calls) > _MAX_LISTED_CALLS else ""
        return f"{record.agent}'s side effect {described_calls}{suffix}"
    reply = record.finished
    return f"a request to {record.agent}" + (
        f" that returned {_shorten(reply.json or reply.text)}" if reply else ""
    )


def _describe_call(call: pb.ToolCall) -> str:
    return f"{call.name}({_shorten(call.arguments)})"


def _shorten(text: str, other_text: str = "") -> str:
    """Keep the part of `text` at which it begins to differ from `other_text`."""
    if len(text) <= _MAX_EXCERPT_LENGTH:
        return text
    equal_characters = itertools.takewhile(bool, map(operator.eq, text, other_text))
    start = max(sum(equal_characters) - _MAX_EXCERPT_LENGTH // 2, 0)
    end = start + _MAX_EXCERPT_LENGTH
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"
