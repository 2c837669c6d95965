"""Group commit: all writers with pending events share one database transaction."""

import asyncio
import time

from coterie.errors import JournalError
from coterie_orchestrator.journal.store import JournalStore
from coterie_orchestrator.journal.writer import (
    DuplicateRequestError,
    RunWriter,
    StaleEpochError,
)

# An event that no caller awaits is included in the next commit, or flushed after this delay.
_FLUSH_DELAY_SECONDS = 0.02
# A commit costs about the same for one run as for many. With at least _GROUP_COMMIT_MIN_WRITERS
# pending writers, wait _GROUP_COMMIT_DELAY_SECONDS so that one fsync covers more of them.
_GROUP_COMMIT_MIN_WRITERS = 3
_GROUP_COMMIT_DELAY_SECONDS = 0.004


class GroupCommitter:
    def __init__(self, store: JournalStore) -> None:
        self._store = store
        self._pending_writers: dict[RunWriter, None] = {}
        """Used as an insertion-ordered set."""
        self._commit_requested = asyncio.Event()
        self._flush_timer: asyncio.TimerHandle | None = None
        self._commit_task = asyncio.create_task(self._run_commit_loop())

    def schedule_commit(self, writer: RunWriter, *, immediate: bool) -> None:
        self._pending_writers[writer] = None
        if immediate:
            self._commit_requested.set()
        elif not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(
                _FLUSH_DELAY_SECONDS, self._commit_requested.set
            )

    def stop(self) -> None:
        self._commit_task.cancel()

    async def _run_commit_loop(self) -> None:
        while True:
            await self._commit_requested.wait()
            if len(self._pending_writers) >= _GROUP_COMMIT_MIN_WRITERS:
                await asyncio.sleep(_GROUP_COMMIT_DELAY_SECONDS)
            self._commit_requested.clear()
            if self._flush_timer:
                self._flush_timer.cancel()
            await self._commit_pending_writes()

    async def _commit_pending_writes(self) -> None:
        """A separate method, so that the loop does not keep the last group's events in memory."""
        writers, self._pending_writers, self._flush_timer = self._pending_writers, {}, None
        group = {writer: writer.drain_pending() for writer in writers if not writer.error}
        if not group:
            return
        # A fenced writer and its successor can be in one group. Only the higher epoch is written.
        latest_writers = {
            writer.run_id: writer for writer in sorted(group, key=lambda writer: writer.epoch)
        }
        sent_at = time.time()
        try:
            rejected_run_ids = await self._store.commit(
                [group[writer].write for writer in latest_writers.values()]
            )
        except Exception as error:
            journal_error = error if isinstance(error, JournalError) else JournalError(repr(error))
            for writer in group:
                writer.mark_failed(journal_error)
            return
        for writer, pending in group.items():
            if writer.run_id in rejected_run_ids or latest_writers[writer.run_id] is not writer:
                writer.mark_failed(
                    DuplicateRequestError() if pending.write.creates_run else StaleEpochError()
                )
            else:
                writer.mark_committed(pending, sent_at)
