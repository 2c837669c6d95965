"""Imports the libraries once, then forks an agent for each socket received from the launcher.

It opens no gRPC channel and reads no settings, so no agent inherits another agent's secrets.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import traceback

from coterie._internal import control_socket
from coterie._internal.service_settings import AgentSettings


def main() -> None:
    launcher_socket = socket.socket(fileno=int(os.environ.pop(control_socket.DESCRIPTOR_VARIABLE)))
    gc.disable()
    from coterie_agent.sandbox import confinement

    # The probe forks, which is cheaper before the large imports. Its result is cached.
    confinement.probe_mechanisms()
    from coterie_agent import process

    process.preload_dependencies()
    # The garbage collector never writes to frozen objects, so their memory pages stay shared.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(launcher_socket, 1, 1)
        if not descriptors:
            break
        if request == control_socket.FORK_WITH_ANTHROPIC:
            # The import takes about a second. If the extra is missing, the agent reports it.
            with contextlib.suppress(ImportError):
                importlib.import_module("anthropic")
            gc.freeze()
        if os.fork() == 0:
            try:
                launcher_socket.close()
                os.setsid()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                gc.enable()
                settings = control_socket.connect_to_launcher(descriptors[0], AgentSettings)
                process.main(settings, control_socket.get_socket())
            except BaseException:
                traceback.print_exc()
                control_socket.exit_process_group(1)
        os.close(descriptors[0])
    _kill_agents()
    os._exit(0)


def _kill_agents() -> None:
    """The launcher has died, which an agent cannot notice if it is stopped or its GIL is held."""
    import psutil

    for agent in psutil.Process().children():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(agent.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
