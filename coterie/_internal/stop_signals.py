"""A service's response to SIGTERM and SIGINT: stop gracefully, or at once on a second signal."""

import asyncio
import os
import signal
import time

from coterie._internal import control_socket, shutdown

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def create_stop_event() -> asyncio.Event:
    """Return an event that a signal or the launcher sets. The process must then exit in time."""
    loop, stop_event = asyncio.get_running_loop(), asyncio.Event()
    first_signal_time: float | None = None

    def begin_shutdown() -> None:
        stop_event.set()
        loop.call_later(shutdown.STOP_TIMEOUT_SECONDS, control_socket.exit_process_group, 1)

    def handle_signal(_signal_number: int, _frame: object) -> None:
        nonlocal first_signal_time
        if first_signal_time is None:
            first_signal_time = time.monotonic()
            loop.call_soon_threadsafe(begin_shutdown)
        elif time.monotonic() - first_signal_time > shutdown.DUPLICATE_SIGNAL_SECONDS:
            control_socket.exit_process_group(1)

    # `loop.add_signal_handler` would also receive the signals of a tool's forked processes, which
    # share the loop's wakeup descriptor, and would not run while the loop is blocked.
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, handle_signal)
    os.register_at_fork(after_in_child=_restore_default_handlers)
    # The launcher's request is not a second signal: systemd signals the launcher and its services.
    control_socket.set_stop_callback(lambda: loop.call_soon_threadsafe(begin_shutdown))
    return stop_event


def _restore_default_handlers() -> None:
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
