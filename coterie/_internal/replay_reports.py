"""The reports that the replay process sends to `coterie replay`, and both ends of their socket.

Each report is one JSON line. The socket is separate from standard output, so a custom pattern's
prints cannot corrupt it. The receiver acknowledges a report once it has printed it, which keeps
those prints and the reports in order.
"""

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import get_args


@dataclass(frozen=True)
class ReplayResult:
    export_file: str
    turn_count: int
    first_difference: str | None


@dataclass(frozen=True)
class MissingTeamFile:
    """The run's team file no longer exists, so the replay uses the snapshot in the export."""

    team_file: str


@dataclass(frozen=True)
class ReplayFailure:
    """A `CoterieError` that ended the replay."""

    grpc_status: str
    message: str


ReplayReport = ReplayResult | MissingTeamFile | ReplayFailure

_REPORT_TYPES = {report_type.__name__: report_type for report_type in get_args(ReplayReport)}


class ReplayReportSender:
    """The replay process's end. That process exits as soon as the other end is closed."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._acknowledgements = threading.Semaphore(0)
        threading.Thread(target=self._read_acknowledgements, daemon=True).start()

    def send_report(self, report: ReplayReport) -> None:
        """Block until the receiver has handled `report`."""
        sys.stdout.flush()
        message = {"type": type(report).__name__, "fields": asdict(report)}
        self._socket.sendall(json.dumps(message).encode() + b"\n")
        self._acknowledgements.acquire()

    def _read_acknowledgements(self) -> None:
        with contextlib.suppress(OSError):
            while self._socket.recv(1):
                self._acknowledgements.release()
        # The CLI has died, possibly by SIGKILL, and no process may outlive it.
        os._exit(1)


def receive_reports(report_socket: socket.socket) -> Iterator[ReplayReport]:
    """Yield reports until the sender exits. Each is acknowledged when the next is requested."""
    with contextlib.suppress(ConnectionError), report_socket.makefile("rb") as reader:
        for line in reader:
            message = json.loads(line)
            yield _REPORT_TYPES[message["type"]](**message["fields"])
            report_socket.sendall(b"a")
