"""The thread pool of synchronous tools. A thread cannot be stopped, so it is tracked instead."""

import asyncio
import contextvars
import logging
import os
import signal
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from coterie._internal import limits

log = logging.getLogger("coterie.tools")

ResultT = TypeVar("ResultT")

_MAX_HUNG_THREADS = 1024
_HUNG_AFTER_SECONDS = 5

current_call_threads = contextvars.ContextVar[list[Future[Any]]]("current_call_threads")
"""Collects the work that the current tool call submits, also through `asyncio.to_thread`."""


class ToolThreadPool(ThreadPoolExecutor):
    def __init__(self) -> None:
        # Threads start on demand. In a small pool, hung tools would block other runs.
        super().__init__(4 * limits.MAX_CONCURRENT_RUNS)
        self._hung_futures: set[Future[Any]] = set()
        self._is_stopping = False

    def submit(self, fn: Callable[..., ResultT], /, *args: Any, **kwargs: Any) -> Future[ResultT]:
        future = super().submit(fn, *args, **kwargs)
        current_call_threads.get([]).append(future)
        return future

    def monitor_overdue_work(self, futures: Iterable[Future[Any]]) -> None:
        """Stop the agent, for its supervisor to restart it, once too many threads are hung."""
        for future in futures:
            if not future.done():
                asyncio.get_running_loop().call_later(_HUNG_AFTER_SECONDS, self._mark_hung, future)

    def _mark_hung(self, future: Future[Any]) -> None:
        self._hung_futures.add(future)
        future.add_done_callback(self._hung_futures.discard)
        if len(self._hung_futures) >= _MAX_HUNG_THREADS and not self._is_stopping:
            self._is_stopping = True  # A second signal would skip the graceful shutdown.
            log.error("stopping, because %d tool threads are hung", _MAX_HUNG_THREADS)
            os.kill(os.getpid(), signal.SIGTERM)


thread_pool = ToolThreadPool()
