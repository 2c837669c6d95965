"""In-process publish/subscribe for a run's committed events and text deltas."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence

from coterie._internal import limits
from coterie.errors import CoterieError
from coterie.v1 import run_pb2 as pb

MAX_BACKLOG_BYTES = limits.MIB
_EVENT_OVERHEAD_BYTES = 200


class Subscriber:
    """Buffers a bounded backlog. On overflow it drops the backlog and sets `needs_resync`."""

    def __init__(self, *, include_events: bool = False, include_deltas: bool = False) -> None:
        self.include_events, self.include_deltas = include_events, include_deltas
        self.wakeup_event = asyncio.Event()
        self.needs_resync = False
        """Whether the journal may contain changes that were not delivered."""
        self.latest_run: pb.Run | None = None
        """The run message as of the latest state change."""
        self.error: CoterieError | None = None
        self._backlog: list[tuple[int, pb.Event]] = []
        """Pairs of event number and event. A delta has the number of the preceding event."""
        self._backlog_bytes = 0

    def drain_backlog(self, after_number: int) -> list[pb.Event]:
        """Clear the backlog, and return the events and deltas that follow event `after_number`.

        The caller may already have read the earlier events from the journal.
        """
        backlog, self._backlog, self._backlog_bytes = self._backlog, [], 0
        return [
            event
            for number, event in backlog
            if number > after_number or (number == after_number and not event.number)
        ]

    def request_resync(self) -> None:
        self.needs_resync = True
        self.wakeup_event.set()

    def deliver_events(
        self, events: Sequence[pb.Event], after_number: int, run: pb.Run | None
    ) -> None:
        if self.include_events:
            for event in events:
                after_number = event.number or after_number
                if event.number or self.include_deltas:
                    self._backlog.append((after_number, event))
                    self._backlog_bytes += event.ByteSize() + _EVENT_OVERHEAD_BYTES
            if self._backlog_bytes > MAX_BACKLOG_BYTES:
                self._backlog, self._backlog_bytes = [], 0
                self.needs_resync = True
        self.latest_run = run or self.latest_run
        if run or self._backlog or self.needs_resync:
            self.wakeup_event.set()


class EventBus:
    def __init__(self) -> None:
        self._subscribers: dict[str, list[Subscriber]] = {}

    @contextlib.contextmanager
    def subscribe(self, run_id: str, subscriber: Subscriber) -> Iterator[Subscriber]:
        subscribers = self._subscribers.setdefault(run_id, [])
        subscribers.append(subscriber)
        try:
            yield subscriber
        finally:
            subscribers.remove(subscriber)
            if not subscribers:
                del self._subscribers[run_id]

    def get_subscribers(self, run_id: str) -> Sequence[Subscriber]:
        return self._subscribers.get(run_id, ())

    def has_delta_subscribers(self, run_id: str) -> bool:
        return any(subscriber.include_deltas for subscriber in self.get_subscribers(run_id))

    def publish(
        self, run_id: str, events: Sequence[pb.Event], after_number: int, run: pb.Run | None = None
    ) -> None:
        """`after_number` is the number of the last event that was stored before `events`."""
        for subscriber in self.get_subscribers(run_id):
            subscriber.deliver_events(events, after_number, run)

    def publish_resync(self, run_id: str) -> None:
        """Replaces `publish` for events that are too large to buffer."""
        self.request_resync(run_id)

    def publish_error(self, run_id: str, error: CoterieError) -> None:
        for subscriber in self.get_subscribers(run_id):
            subscriber.error = error
            subscriber.wakeup_event.set()

    def request_resync(self, run_id: str) -> None:
        for subscriber in self.get_subscribers(run_id):
            subscriber.request_resync()

    def request_resync_all(self) -> None:
        for run_id in self._subscribers:
            self.request_resync(run_id)
