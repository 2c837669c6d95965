from contextlib import suppress
from types import SimpleNamespace

import pytest

from coterie.v1.run_pb2 import FAILURE_KIND_MODEL_UNAVAILABLE
from coterie_agent.models import ModelError, circuit_breaker


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(circuit_breaker, "time", clock)
    return clock


def fail_call(breaker):
    with suppress(ModelError), breaker.record_outcome():
        raise ModelError(FAILURE_KIND_MODEL_UNAVAILABLE, "down", retryable=True)


def test_each_failed_trial_doubles_the_duration_up_to_a_minute(clock):
    breaker, durations = circuit_breaker.CircuitBreaker(), []
    for _ in range(5):
        fail_call(breaker)
        start_time = clock.now
        while breaker.is_open:
            clock.now += 1
        durations.append(clock.now - start_time)
    assert durations == [10, 20, 40, 60, 60]


def test_one_trial_call_closes_it(clock):
    breaker = circuit_breaker.CircuitBreaker()
    fail_call(breaker)
    clock.now += 10
    with suppress(KeyboardInterrupt), breaker.record_outcome():
        assert breaker.is_open
        raise KeyboardInterrupt
    assert not breaker.is_open
    with breaker.record_outcome():
        pass
    with breaker.record_outcome():
        assert not breaker.is_open


def test_a_call_that_started_before_the_outage_does_not_close_it(clock):
    breaker = circuit_breaker.CircuitBreaker()
    with breaker.record_outcome():
        clock.now += 1
        fail_call(breaker)
    assert breaker.is_open
