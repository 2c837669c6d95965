"""Detects from outside an agent's process that it has exited or has stopped sending heartbeats."""

import contextlib
import math
import os
import re
import select
import signal
import socket
from collections.abc import Mapping

from coterie.errors import InvalidInput

TIMEOUT_VARIABLE = "COTERIE_LIVENESS_TIMEOUT"
HEARTBEAT_FILE_VARIABLE = "COTERIE_HEARTBEAT_FILE"
HEARTBEAT_INTERVAL_SECONDS = 0.5
STACK_DUMP_SIGNAL = signal.SIGUSR2

_DEFAULT_TIMEOUT_SECONDS = 15
_MIN_TIMEOUT_SECONDS = 2
_POLL_INTERVAL_SECONDS = 0.25
_MAX_STACK_DUMP_BYTES = 1024 * 1024
_MAX_REPORTED_LOCATIONS = 3
_FRAME_PATTERN = re.compile(r'File "(.+)", line (\d+) in (.+)')
_LIBRARY_PATH_PATTERN = re.compile(r"^<|/lib(64)?/python3|/coterie_agent/|/coterie/_internal/")


def get_liveness_timeout(environ: Mapping[str, str]) -> float:
    """Return the timeout in seconds, which is infinite if the check is disabled."""
    value = environ.get(TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT_SECONDS
    with contextlib.suppress(ValueError):
        if (seconds := float(value) or math.inf) >= _MIN_TIMEOUT_SECONDS:
            return seconds
    raise InvalidInput(
        f"{TIMEOUT_VARIABLE}={value}: expected a number of seconds, at least "
        f"{_MIN_TIMEOUT_SECONDS}, or 0 to disable the liveness check"
    )


def receive_bytes(connection: socket.socket, pid: int, timeout_seconds: float) -> bytes | None:
    """Return the next bytes from process `pid`, no bytes if it has exited, or `None` on timeout.

    The timeout counts polls instead of reading a clock, so it excludes any time for which the
    caller or the whole machine was suspended. `pid` is zero if it is not yet known.
    """
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    poll_count = 0
    try:
        while not poller.poll(_POLL_INTERVAL_SECONDS * 1000):
            if pid:
                # A child that native code has forked can keep the socket open after `pid` exits.
                os.kill(pid, 0)
            poll_count += 1
            if poll_count * _POLL_INTERVAL_SECONDS >= timeout_seconds:
                return None
        return connection.recv(65536)
    except OSError:
        return b""


def wait_for_failure(connection: socket.socket, pid: int, timeout_seconds: float) -> str | None:
    """Block while heartbeats arrive. Return `None` if `pid` exits, or else describe the timeout."""
    while data := receive_bytes(connection, pid, timeout_seconds):
        pass
    if data is not None:
        return None
    description = f"was unresponsive for {timeout_seconds:g} s ({TIMEOUT_VARIABLE})"
    locations = _find_blocking_locations(_request_stack_dump(connection, pid))
    return f"{description} in {', '.join(locations)}" if locations else description


def _request_stack_dump(connection: socket.socket, pid: int) -> str:
    """Return faulthandler's output, which has no values of variables, and so no secrets."""
    with contextlib.suppress(OSError):
        os.kill(pid, STACK_DUMP_SIGNAL)
    dump = bytearray()
    while len(dump) < _MAX_STACK_DUMP_BYTES and (
        data := receive_bytes(connection, pid, _POLL_INTERVAL_SECONDS)
    ):
        dump += data
    return dump.decode(errors="replace")


def _find_blocking_locations(stack_dump: str) -> list[str]:
    """Return each thread's innermost frame in user code, since any thread may hold the GIL."""
    locations = []
    # The kernel delivers the signal to the main thread, so this sorts the event loop first.
    for thread_dump in sorted(
        stack_dump.split("\n\n"), key=lambda text: "Current thread" not in text
    ):
        for path, line_number, function_name in _FRAME_PATTERN.findall(thread_dump):
            if not _LIBRARY_PATH_PATTERN.search(path):
                locations.append(f"{function_name} ({path}:{line_number})")
                break
    return list(dict.fromkeys(locations))[:_MAX_REPORTED_LOCATIONS]
