"""A service's end of the socket that connects it to its launcher.

The service sends one JSON line with its pid, and the launcher sends one with settings. The service
replies with another when it is ready or has failed, and an agent then sends heartbeats. The service
exits when the socket closes, so it never outlives the launcher.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, NoReturn, TypeVar

from coterie._internal.service_settings import ReadyReport, ServiceSettings
from coterie.errors import CoterieError, InvalidInput

SettingsT = TypeVar("SettingsT", bound=ServiceSettings)

DESCRIPTOR_VARIABLE = "COTERIE_CONTROL_FD"
FORK, FORK_WITH_ANTHROPIC = b"f", b"a"
"""The requests that the fork server takes."""

_control_socket: socket.socket | None = None
_stop_callback: Callable[[], object] | None = None


def receive_settings(settings_type: type[SettingsT]) -> SettingsT | None:
    """Connect to the launcher that spawned this process. Return `None` if there is none."""
    descriptor = os.environ.pop(DESCRIPTOR_VARIABLE, None)
    settings = connect_to_launcher(int(descriptor), settings_type) if descriptor else None
    start_monitoring_launcher()
    return settings


def connect_to_launcher(descriptor: int, settings_type: type[SettingsT]) -> SettingsT:
    """Read the settings from `descriptor`, and apply the environment that comes with them."""
    global _control_socket
    _control_socket = socket.socket(fileno=descriptor)
    _control_socket.set_inheritable(False)
    _send_message({"pid": os.getpid()})
    with _control_socket.makefile("rb") as reader:
        message = json.loads(reader.readline() or exit_process_group(1))
    os.environ.update(message["environ"])
    return settings_type(**message["settings"])


def start_monitoring_launcher() -> None:
    """Start the thread that handles a stop request, and exits if the launcher has died."""
    if _control_socket:
        # A forked process would otherwise keep the socket open after this one has died.
        os.register_at_fork(after_in_child=_control_socket.close)
        threading.Thread(target=_exit_when_closed, args=(_control_socket,), daemon=True).start()


def is_supervised() -> bool:
    return _control_socket is not None


def get_socket() -> socket.socket:
    assert _control_socket
    return _control_socket


def set_stop_callback(callback: Callable[[], object]) -> None:
    """Handle the launcher's stop request with `callback`, in another thread, instead of SIGTERM."""
    global _stop_callback
    _stop_callback = callback


def report_ready(addresses: ReadyReport) -> None:
    _send_message({"ready": asdict(addresses)})


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """Report a `CoterieError` to the launcher, or else to standard error, and exit."""
    try:
        yield
    except CoterieError as error:
        if is_supervised():
            _send_message({"error": str(error), "status": error.grpc_status})
        else:
            print(f"error: {error}", file=sys.stderr)
        exit_process_group(2 if isinstance(error, InvalidInput) else 1)


def exit_process_group(exit_status: int = 0) -> NoReturn:
    """Exit without joining tool threads. A supervised service also kills its child processes."""
    # A flush raises `RuntimeError` in a signal handler that has interrupted a write.
    with contextlib.suppress(OSError, RuntimeError):
        sys.stdout.flush()
        sys.stderr.flush()
    if is_supervised():
        os.killpg(0, signal.SIGKILL)
    os._exit(exit_status)


def _send_message(message: dict[str, Any]) -> None:
    if _control_socket:
        with contextlib.suppress(OSError):
            _control_socket.sendall(json.dumps(message).encode() + b"\n")


def _exit_when_closed(control_socket: socket.socket) -> None:
    with contextlib.suppress(OSError):
        # One byte requests a graceful shutdown. End of file means that the launcher has died.
        while control_socket.recv(1):
            if _stop_callback:
                # The event loop is closed if the service is already exiting.
                with contextlib.suppress(RuntimeError):
                    _stop_callback()
            else:
                os.kill(os.getpid(), signal.SIGTERM)
    os.killpg(0, signal.SIGKILL)
