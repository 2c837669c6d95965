"""The gRPC response stream of one turn."""

import asyncio
from collections.abc import Awaitable, Callable

from coterie.v1.agent_pb2 import Pause, TurnResponse
from coterie.v1.run_pb2 import Delta, Event
from coterie_agent.redaction import Redactor

_DELTA_BATCH_SECONDS = 0.025
_HEARTBEAT_INTERVAL_SECONDS = 10
_TERMINAL_EVENT_KINDS = ("turn_finished", "turn_failed")


class TurnResponseStream:
    """Batches text deltas, since per-message overhead dominates, and sends heartbeats when idle."""

    def __init__(
        self, write_response: Callable[[TurnResponse], Awaitable[None]], redactor: Redactor
    ) -> None:
        self.final_response = TurnResponse()
        """The response that ends the turn. The service sends it together with the RPC's status."""
        self._write_response, self._redactor = write_response, redactor
        self._loop = asyncio.get_running_loop()
        self._write_lock = asyncio.Lock()
        self._pending_deltas: list[str] = []
        self._is_flush_scheduled = False
        self._flush_task: asyncio.Task[None] | None = None
        self._timer = self._loop.call_later(_HEARTBEAT_INTERVAL_SECONDS, self._on_timer)

    def queue_delta(self, text: str) -> None:
        self._pending_deltas.append(text)
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            self._timer.cancel()
            self._timer = self._loop.call_later(_DELTA_BATCH_SECONDS, self._on_timer)

    async def send_events(self, *events: Event, pause: Pause | None = None) -> None:
        """Send the pending deltas, then `events`, which the caller must already have redacted."""
        async with self._write_lock:
            text, withheld_text = "".join(self._pending_deltas), ""
            if not events:
                text, withheld_text = self._redactor.redact_partial_text(text)
            elif text:
                # An interrupted reply may end with a prefix of a secret.
                is_interrupted = events[-1].WhichOneof("kind") in ("turn_failed", "model_failed")
                text = "" if is_interrupted else self._redactor.redact_text(text)
            self._pending_deltas = [withheld_text] if withheld_text else []
            delta_events = [Event(delta=Delta(text=text))] if text else []
            response = TurnResponse(events=[*delta_events, *events], pause=pause)
            if pause or (events and events[-1].WhichOneof("kind") in _TERMINAL_EVENT_KINDS):
                self.final_response = response
            else:
                await self._write_response(response)

    def close(self) -> None:
        self._timer.cancel()
        if self._flush_task:
            self._flush_task.cancel()

    def _on_timer(self) -> None:
        self._is_flush_scheduled = False
        self._timer = self._loop.call_later(_HEARTBEAT_INTERVAL_SECONDS, self._on_timer)
        if not self._flush_task or self._flush_task.done():
            self._flush_task = self._loop.create_task(self.send_events())
            # Discard a write error: gRPC also reports a closed stream to the turn's task.
            self._flush_task.add_done_callback(lambda task: task.cancelled() or task.exception())
