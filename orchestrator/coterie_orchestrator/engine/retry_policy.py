"""Decides whether, and after what delay, a failed attempt is retried. Nothing else retries."""

import random
import time

from coterie.v1 import run_pb2 as pb

_DEFAULT_MAX_RETRIES = {pb.FAILURE_KIND_MODEL_UNAVAILABLE: 5, pb.FAILURE_KIND_REFUSED: 2}
# A server that sends a retry delay is healthy, and a burst of throttling should not end a long run.
_DEFAULT_MAX_THROTTLED_RETRIES = 20
# Waiting for an agent that is being restarted or upgraded consumes time, but no retries.
_AGENT_UNAVAILABLE_TIMEOUT_SECONDS = 60
_INITIAL_DELAY_SECONDS = 0.25
_MAX_DELAY_SECONDS = 30
_MAX_RECONNECT_DELAY_SECONDS = 2


class RetryPolicy:
    """The retry state of one turn. With `max_retries=None`, the failure's kind sets the limit."""

    def __init__(self, max_retries: int | None) -> None:
        self._max_retries = max_retries
        self.reset()

    def reset(self) -> None:
        """Clear the failure counts, because the turn has made progress."""
        self._failure_count = self._unreachable_count = 0
        self._unreachable_since: float | None = None

    def record_failure(self, failure: pb.Failure) -> float | None:
        """Count `failure`. Return the seconds until the next attempt, or `None` for no retry."""
        if not failure.retryable:
            return None
        if failure.kind == pb.FAILURE_KIND_AGENT_UNAVAILABLE:
            now = time.monotonic()
            if failure.connection_lost or not self._unreachable_since:
                self._unreachable_since = now
            self._unreachable_count += 1
            if now - self._unreachable_since < _AGENT_UNAVAILABLE_TIMEOUT_SECONDS:
                return _compute_backoff(self._unreachable_count, _MAX_RECONNECT_DELAY_SECONDS)
            return None
        self._unreachable_since = None
        self._failure_count += 1
        if self._failure_count > self._get_max_retries(failure):
            return None
        if failure.retry_after_seconds:
            return failure.retry_after_seconds * random.uniform(1, 1.25)
        return _compute_backoff(self._failure_count, _MAX_DELAY_SECONDS)

    def _get_max_retries(self, failure: pb.Failure) -> int:
        if self._max_retries is not None:
            return self._max_retries
        if failure.retry_after_seconds:
            return _DEFAULT_MAX_THROTTLED_RETRIES
        return _DEFAULT_MAX_RETRIES.get(failure.kind, 0)


def _compute_backoff(failure_count: int, max_delay: float) -> float:
    delay = _INITIAL_DELAY_SECONDS * 2.0 ** min(failure_count - 1, 20)
    return min(max_delay, delay) * random.uniform(0.75, 1.25)
