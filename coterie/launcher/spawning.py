"""The three ways to start a service: exec, a new interpreter, or a fork server."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import NoReturn

from coterie._internal import control_socket

ChildProcess = subprocess.Popen[bytes]
"""The process to kill if a service never reports its pid: its own, or the fork server."""
Spawner = Callable[[socket.socket], ChildProcess]
"""Starts a service with its end of the control socket."""

_STDERR_DESCRIPTOR = 2


def build_module_command(module: str, *arguments: str) -> list[str]:
    # -P keeps a file in the working directory from shadowing a library.
    return [sys.executable, "-P", "-m", module, *arguments]


def exec_module(module: str, environ: Mapping[str, str], *arguments: str) -> NoReturn:
    """Replace this process with `python -m module`, whose whole environment is `environ`."""
    os.execve(sys.executable, build_module_command(module, *arguments), environ)


def create_module_spawner(module: str, environ: Mapping[str, str], *arguments: str) -> Spawner:
    def spawn_module(child_socket: socket.socket) -> ChildProcess:
        process = subprocess.Popen(
            build_module_command(module, *arguments),
            env={**environ, control_socket.DESCRIPTOR_VARIABLE: str(child_socket.fileno())},
            pass_fds=[child_socket.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=_STDERR_DESCRIPTOR,
            # Ctrl-C then reaches only the launcher, which stops the services in order.
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()
        return process

    return spawn_module


class ForkServer:
    """Forks agents from one process that has already imported the libraries.

    That process receives only each agent's control socket, so it never holds a secret.
    """

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._spawner = create_module_spawner("coterie_agent.fork_server", environ)
        self._lock = threading.Lock()
        self._request_socket, self._child = spawn_with_socket(self._spawner)

    def spawn_agent(
        self, child_socket: socket.socket, *, uses_anthropic: bool = False
    ) -> ChildProcess:
        request = control_socket.FORK_WITH_ANTHROPIC if uses_anthropic else control_socket.FORK
        with self._lock:
            try:
                socket.send_fds(self._request_socket, [request], [child_socket.fileno()])
            except OSError:
                self.close()
                self._request_socket, self._child = spawn_with_socket(self._spawner)
                socket.send_fds(self._request_socket, [request], [child_socket.fileno()])
            return self._child

    def close(self) -> None:
        # In the other order, the fork server would assume that the launcher died, and kill agents.
        kill_child(self._child)
        self._request_socket.close()


def spawn_with_socket(spawner: Spawner) -> tuple[socket.socket, ChildProcess]:
    """Start a process, and return the launcher's end of its control socket."""
    parent_socket, child_socket = socket.socketpair()
    with child_socket:
        return parent_socket, spawner(child_socket)


def kill_child(child: ChildProcess) -> None:
    """Kill a process that may still be importing, and so would not notice its socket close."""
    child.kill()
    child.wait()
