"""Raises an exception on SIGINT, SIGTERM and SIGHUP, so that a command runs its cleanup."""

import contextlib
import math
import signal
import time
from collections.abc import Iterator

from coterie._internal import shutdown


class StopSignal(BaseException):
    def __init__(self, signal_number: int) -> None:
        self.is_keyboard_interrupt = signal_number == signal.SIGINT


_deferred_signals: list[int] | None = None
_last_signal_time = -math.inf


def install_stop_handlers() -> None:
    signal.signal(signal.SIGINT, _handle_stop_signal)
    signal.signal(signal.SIGTERM, _handle_stop_signal)
    # Under `nohup`, SIGHUP must stay ignored.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _handle_stop_signal)


@contextlib.contextmanager
def defer_stop_signal() -> Iterator[None]:
    """Raise `StopSignal` only after the block. A second signal raises it immediately."""
    global _deferred_signals
    received_signals: list[int] = []
    _deferred_signals = received_signals
    try:
        yield
    finally:
        _deferred_signals = None
    if received_signals:
        raise StopSignal(received_signals[0])


def _handle_stop_signal(signal_number: int, _frame: object) -> None:
    global _last_signal_time
    # A second signal aborts the cleanup, so a duplicate of the first must not count as one.
    if time.monotonic() - _last_signal_time < shutdown.DUPLICATE_SIGNAL_SECONDS:
        return
    _last_signal_time = time.monotonic()
    if _deferred_signals is None or _deferred_signals:
        raise StopSignal(signal_number)
    _deferred_signals.append(signal_number)
