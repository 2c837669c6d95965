"""Sends heartbeats to an agent's launcher or watchdog while its event loop makes progress."""

import asyncio
import contextlib
import faulthandler
import os
import socket
import threading
import time
from pathlib import Path

from coterie._internal import liveness
from coterie.errors import InvalidInput


def start_heartbeats(connection: socket.socket) -> None:
    """Monitor the running event loop. Stack dumps are written to `connection` too."""
    heartbeat_file = _create_heartbeat_file()
    faulthandler.register(liveness.STACK_DUMP_SIGNAL, connection.fileno())
    arguments = (asyncio.get_running_loop(), connection, heartbeat_file)
    threading.Thread(target=_run_heartbeat_loop, args=arguments, daemon=True).start()


def _create_heartbeat_file() -> Path | None:
    if not (path := os.environ.get(liveness.HEARTBEAT_FILE_VARIABLE)):
        return None
    heartbeat_file = Path(path).absolute()
    try:
        heartbeat_file.touch()
    except OSError as error:
        raise InvalidInput(f"{liveness.HEARTBEAT_FILE_VARIABLE}={path}: {error.strerror}") from None
    return heartbeat_file


def _run_heartbeat_loop(
    loop: asyncio.AbstractEventLoop, connection: socket.socket, heartbeat_file: Path | None
) -> None:
    callback_ran = threading.Event()
    callback_ran.set()
    previous_task = None
    while not loop.is_closed():
        # With thousands of ready tasks, one iteration of the loop can exceed the timeout, so a
        # task switch also counts as progress.
        current_task = asyncio.current_task(loop)
        if callback_ran.is_set() or current_task is not previous_task:
            callback_ran.clear()
            loop.call_soon_threadsafe(callback_ran.set)
            with contextlib.suppress(OSError):
                connection.sendall(b"\n")
                if heartbeat_file:
                    heartbeat_file.touch()
        previous_task = current_task
        time.sleep(liveness.HEARTBEAT_INTERVAL_SECONDS)
