"""Runs an MCP server's command, and terminates all of its descendants afterwards.

    python process_guard.py AGENT_PID COMMAND...

The guard is a separate process because a killed agent cannot clean up. It leads the command's
process group, and shares the command's stdin only to detect that the agent has closed it.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_PERIOD_SECONDS = 0.3
_POLL_INTERVAL_MILLISECONDS = 100


def main(agent_pid: int, command: list[str]) -> None:
    if sys.platform == "linux":
        # Orphans are reparented to this process instead of init, so daemons are found too.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]} cannot be run: {error.strerror}")
    try:
        # The agent must read EOF on stdout when the server exits.
        os.close(sys.stdout.fileno())
        hangup_poller = select.poll()
        hangup_poller.register(sys.stdin, select.POLLHUP)
        while os.getppid() == agent_pid and not hangup_poller.poll(_POLL_INTERVAL_MILLISECONDS):
            _reap_children()
            if not psutil.pid_exists(server.pid):
                break
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _terminate_descendants()


def _reap_children() -> bool:
    """Reap the children that have exited, and return whether any is still running."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _terminate_descendants() -> None:
    # The first grace period lets the server exit without a signal, as the protocol specifies.
    for signal_number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        deadline = time.monotonic() + _GRACE_PERIOD_SECONDS
        while _reap_children() and time.monotonic() < deadline:
            time.sleep(0.01)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.send_signal(signal_number)
    # Without a subreaper, orphans are reparented to init but stay in the process group.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
