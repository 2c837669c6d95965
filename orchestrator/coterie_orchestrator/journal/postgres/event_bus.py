"""Extends the event bus to the other replicas, with LISTEN and NOTIFY.

A trigger notifies every replica when a run's state or epoch changes. Events and deltas are sent
only to replicas that subscribed to the run. A subscriber that may have missed a message resyncs
from the journal.

Replicas exchange these JSON messages, whose tags must stay the same across releases:

    ["events", run_id, after_number, encoded_events]    publish these events and deltas
    ["read", run_id]                                    resync the run's subscribers
    ["wish", run_id, replica_id, include_deltas]        create or renew a subscription
    ["joined"]                                          resend all subscriptions
"""

import asyncio
import base64
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson
import psycopg

from coterie._internal import limits
from coterie.errors import JournalError
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.journal.event_bus import EventBus, Subscriber
from coterie_orchestrator.journal.postgres.database import PostgresDatabase

log = logging.getLogger("coterie.journal")

_RUN_CHANGES_CHANNEL = "coterie_runs"
_BROADCAST_CHANNEL = "coterie_replicas"
_NOTIFY = """
    SELECT count(pg_notify(channel, payload))
    FROM unnest(%b::text[], %b::text[]) AS notification (channel, payload)
"""
# A NOTIFY payload must be shorter than 8,000 bytes.
_MAX_CHUNK_LENGTH = 7900
_MAX_MESSAGE_BYTES = limits.MIB // 4
_MAX_SEND_QUEUE_BYTES = 4 * limits.MIB
_RENEW_INTERVAL_SECONDS = 10
_SUBSCRIPTION_TTL_SECONDS = 30
_RECONNECT_INTERVAL_SECONDS = 0.25


@dataclass(slots=True)
class _RemoteSubscription:
    include_deltas: bool
    expires_at: float


class PostgresEventBus(EventBus):
    def __init__(self, database: PostgresDatabase) -> None:
        super().__init__()
        self._database, self._replica_id = database, database.replica_id
        self._remote_subscriptions: dict[str, dict[str, _RemoteSubscription]] = {}
        """Keyed by run id, then by replica id."""
        self._send_queues: defaultdict[str, list[Sequence[Any]]] = defaultdict(list)
        """Unsent messages, keyed by channel."""
        self._queued_bytes = 0
        self._send_requested = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        connection = await self._open_listen_connection()
        loops = (self._run_receive_loop(connection), self._run_send_loop(), self._run_renew_loop())
        self._tasks = [asyncio.create_task(loop) for loop in loops]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    @contextlib.contextmanager
    def subscribe(self, run_id: str, subscriber: Subscriber) -> Iterator[Subscriber]:
        with super().subscribe(run_id, subscriber):
            if subscriber.include_events:
                self._broadcast_subscription(run_id)
            yield subscriber

    def has_delta_subscribers(self, run_id: str) -> bool:
        subscriptions = self._remote_subscriptions.get(run_id, {}).values()
        return super().has_delta_subscribers(run_id) or any(
            subscription.include_deltas for subscription in subscriptions
        )

    def publish(
        self, run_id: str, events: Sequence[pb.Event], after_number: int, run: pb.Run | None = None
    ) -> None:
        super().publish(run_id, events, after_number, run)
        for replica_id, subscription in self._remote_subscriptions.get(run_id, {}).items():
            matching_events = [
                event for event in events if event.number or subscription.include_deltas
            ]
            byte_count = sum(event.ByteSize() for event in matching_events)
            if byte_count <= min(_MAX_MESSAGE_BYTES, _MAX_SEND_QUEUE_BYTES - self._queued_bytes):
                self._queued_bytes += byte_count
                encoded_events = [
                    base64.b64encode(event.SerializeToString()).decode()
                    for event in matching_events
                ]
                self._enqueue_message(replica_id, "events", run_id, after_number, encoded_events)
            elif any(event.number for event in matching_events):
                self._enqueue_message(replica_id, "read", run_id)

    def publish_resync(self, run_id: str) -> None:
        super().publish_resync(run_id)
        for replica_id in self._remote_subscriptions.get(run_id, {}):
            self._enqueue_message(replica_id, "read", run_id)

    def _broadcast_subscription(self, run_id: str) -> None:
        include_deltas = super().has_delta_subscribers(run_id)
        self._enqueue_message(_BROADCAST_CHANNEL, "wish", run_id, self._replica_id, include_deltas)

    def _broadcast_all_subscriptions(self) -> None:
        for run_id, subscribers in self._subscribers.items():
            if any(subscriber.include_events for subscriber in subscribers):
                self._broadcast_subscription(run_id)

    def _enqueue_message(self, channel: str, *message: Any) -> None:
        self._send_queues[channel].append(message)
        self._send_requested.set()

    def _handle_message(self, message: Sequence[Any]) -> None:
        match message:
            case "events", run_id, after_number, encoded_events:
                events = [pb.Event.FromString(base64.b64decode(body)) for body in encoded_events]
                super().publish(run_id, events, after_number)
            case "read", run_id:
                self.request_resync(run_id)
            case "wish", run_id, replica_id, include_deltas if replica_id != self._replica_id:
                subscriptions = self._remote_subscriptions.setdefault(run_id, {})
                if replica_id not in subscriptions and self.get_subscribers(run_id):
                    # This replica may be executing the run, and may have committed events while
                    # the subscription was in transit.
                    self._enqueue_message(replica_id, "read", run_id)
                expires_at = time.monotonic() + _SUBSCRIPTION_TTL_SECONDS
                subscriptions[replica_id] = _RemoteSubscription(include_deltas, expires_at)
            case ["joined"]:
                self._broadcast_all_subscriptions()

    async def _open_listen_connection(self) -> psycopg.AsyncConnection[Any]:
        connection = await self._database.connect()
        await connection.execute(
            f"LISTEN {_RUN_CHANGES_CHANNEL}; LISTEN {_BROADCAST_CHANNEL}; LISTEN {self._replica_id}"
        )
        self._remote_subscriptions.clear()
        self._enqueue_message(_BROADCAST_CHANNEL, "joined")
        self.request_resync_all()
        return connection

    async def _run_receive_loop(self, connection: psycopg.AsyncConnection[Any]) -> None:
        while True:
            try:
                async with connection:
                    await self._receive_notifications(connection)
            except Exception as error:
                log.warning("the LISTEN connection to PostgreSQL failed, reconnecting: %s", error)
            while connection.closed:
                await asyncio.sleep(_RECONNECT_INTERVAL_SECONDS)
                with contextlib.suppress(psycopg.Error):
                    connection = await self._open_listen_connection()

    async def _receive_notifications(self, connection: psycopg.AsyncConnection[Any]) -> None:
        chunks: list[str] = []
        async for notification in connection.notifies():
            if notification.channel == _RUN_CHANGES_CHANNEL:
                run_id, _, sender_id = notification.payload.partition(" ")
                if sender_id != self._replica_id:
                    self.request_resync(run_id)
                continue
            # The notifications of one transaction arrive contiguously and in order.
            remaining_count, _, chunk = notification.payload.partition(" ")
            chunks.append(chunk)
            if remaining_count == "0":
                for message in orjson.loads("".join(chunks)):
                    self._handle_message(message)
                chunks.clear()

    async def _run_send_loop(self) -> None:
        while True:
            await self._send_requested.wait()
            self._send_requested.clear()
            queues, self._send_queues, self._queued_bytes = self._send_queues, defaultdict(list), 0
            notifications = [
                (channel, payload)
                for channel, messages in queues.items()
                for payload in _encode_payloads(messages)
            ]
            # After an outage that outlasts the retries, every replica reconnects and resyncs.
            with contextlib.suppress(JournalError):
                await self._database.execute(
                    _NOTIFY, [*map(list, zip(*notifications, strict=True))]
                )

    async def _run_renew_loop(self) -> None:
        """Renew local subscriptions and remove expired remote ones, such as a dead replica's."""
        while True:
            await asyncio.sleep(_RENEW_INTERVAL_SECONDS)
            self._broadcast_all_subscriptions()
            now = time.monotonic()
            self._remote_subscriptions = {
                run_id: unexpired
                for run_id, subscriptions in self._remote_subscriptions.items()
                if (
                    unexpired := {
                        replica_id: subscription
                        for replica_id, subscription in subscriptions.items()
                        if subscription.expires_at > now
                    }
                )
            }


def _encode_payloads(messages: Sequence[Sequence[Any]]) -> list[str]:
    """Split the JSON of `messages` into chunks, each prefixed with the number that remain.

    The prefix also makes each payload unique, so PostgreSQL does not deduplicate equal chunks.
    """
    text = orjson.dumps(messages).decode()
    offsets = range(0, len(text), _MAX_CHUNK_LENGTH)
    return [
        f"{len(offsets) - chunk_number} {text[offset : offset + _MAX_CHUNK_LENGTH]}"
        for chunk_number, offset in enumerate(offsets, 1)
    ]
