"""A child process for model work, with detection of a stalled start."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeAlias

import psutil

from coterie.errors import Unavailable

WorkerPipe: TypeAlias = "Connection[Any, Any]"

WORKER_DIED_MESSAGE = "the model's worker process died, possibly from lack of memory"
STALL_TIMEOUT_SECONDS = 10.0
"""A worker that is not ready, and uses no CPU time for this long, has stalled."""


class WorkerStalledError(Unavailable):
    def __init__(self) -> None:
        super().__init__(
            f"the model's worker process stalled: it used no CPU for {STALL_TIMEOUT_SECONDS:g} s"
        )
        self.available_bytes = psutil.virtual_memory().available


class ModelWorkerProcess:
    """Runs `target(pipe, *directories)` in a new process.

    The constructor blocks until `target` sends `None`, which means ready or finished.

    Raises:
        Unavailable: The process reported an error, died or stalled before that.
    """

    def __init__(self, target: Callable[..., None], *directories: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(
            target=_run_target, args=(target, child_pipe, *directories), daemon=True
        )
        self.process.start()
        child_pipe.close()
        try:
            error_message = self._receive_startup_error()
        except (EOFError, psutil.Error):
            error_message = WORKER_DIED_MESSAGE
        if error_message:
            self.close()
            raise Unavailable(error_message)

    def get_rss_bytes(self) -> int:
        return int(psutil.Process(self.process.pid).memory_info().rss)

    def close(self) -> None:
        self.process.kill()
        self.process.join()

    def _receive_startup_error(self) -> str | None:
        process, previous_cpu_times = psutil.Process(self.process.pid), None
        while not self.pipe.poll(STALL_TIMEOUT_SECONDS):
            if (cpu_times := process.cpu_times()) == previous_cpu_times:
                # Created first, so that it measures available memory while the worker is alive.
                error = WorkerStalledError()
                self.close()
                raise error
            previous_cpu_times = cpu_times
        error_message: str | None = self.pipe.recv()
        return error_message


def _run_target(target: Callable[..., None], pipe: WorkerPipe, *directories: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.setdefault("RUST_LOG", "error")
    with suppress(EOFError, ConnectionError):
        try:
            target(pipe, *directories)
        except (ImportError, OSError, ValueError) as error:
            pipe.send(str(error))
