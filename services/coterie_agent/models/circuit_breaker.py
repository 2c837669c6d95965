"""Remembers that an endpoint is down or rate limiting, so that later calls need not find out."""

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from coterie_agent.models.errors import ModelError

_MIN_OPEN_SECONDS = 10
_MAX_OPEN_SECONDS = 60


class CircuitBreaker:
    """Opens at an outage. When it expires, one trial call closes it or doubles its duration."""

    def __init__(self) -> None:
        self._open_seconds = 0
        self._open_deadline = 0.0
        self._has_trial_call = False
        self._cooldown_deadline = 0.0

    @property
    def is_open(self) -> bool:
        deadline = max(self._open_deadline, self._cooldown_deadline)
        return self._has_trial_call or time.monotonic() < deadline

    @property
    def cooldown_seconds(self) -> float:
        """The rest of the delay that the endpoint requested with HTTP 429."""
        return max(self._cooldown_deadline - time.monotonic(), 0)

    def extend_cooldown(self, retry_after_seconds: float) -> None:
        deadline = time.monotonic() + min(retry_after_seconds, _MAX_OPEN_SECONDS)
        self._cooldown_deadline = max(self._cooldown_deadline, deadline)

    async def wait_for_cooldown(self) -> None:
        while seconds := self.cooldown_seconds:
            await asyncio.sleep(seconds * random.uniform(1, 1.25))

    @contextmanager
    def record_outcome(self) -> Iterator[None]:
        """Wrap one call to the endpoint."""
        is_trial = bool(self._open_seconds) and not self.is_open
        self._has_trial_call |= is_trial
        start_time = time.monotonic()
        try:
            yield
        except ModelError as error:
            if error.is_outage:
                seconds = max(self._open_seconds * (2 if is_trial else 1), _MIN_OPEN_SECONDS)
                self._open_seconds = min(seconds, _MAX_OPEN_SECONDS)
                self._open_deadline = time.monotonic() + self._open_seconds
            raise
        else:
            # A call that started before the outage says nothing about its end.
            if start_time > self._open_deadline - self._open_seconds:
                self._open_seconds, self._open_deadline = 0, 0
        finally:
            if is_trial:
                self._has_trial_call = False
