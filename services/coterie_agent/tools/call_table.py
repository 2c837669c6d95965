"""Tracks calls with side effects by idempotency key, so that each outlives the RPC that began it.

A pause carries a ticket, which names this process and a time on its monotonic clock. Only this
process accepts the ticket, so it can tell that an authorized call never started, with no dependence
on the orchestrator's clock.
"""

import asyncio
import logging
import os
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from coterie._internal import limits
from coterie.v1 import agent_pb2
from coterie_agent.tools.errors import OutcomeUnknownError
from coterie_agent.tools.invocation import ToolExecution, ToolInvocation

log = logging.getLogger("coterie.tools")

Execute = Callable[[], Awaitable[ToolExecution]]

_TICKET_LIFETIME_SECONDS = 30
_RETENTION_SECONDS = 600
_MAX_RETAINED_BYTES = 64 * limits.MIB
_ENTRY_OVERHEAD_BYTES = 1000


@dataclass(slots=True)
class TrackedCall:
    """With neither an invocation nor an outcome, it records a ticket that was revoked."""

    ticket_time: float
    invocation: ToolInvocation | None = None
    task: asyncio.Task[None] | None = None
    outcome: ToolExecution | OutcomeUnknownError | None = None

    @property
    def is_running_or_succeeded(self) -> bool:
        has_succeeded = isinstance(self.outcome, ToolExecution) and not self.outcome.result.failed
        return has_succeeded or self.invocation is not None

    async def wait_for_result(self) -> ToolExecution:
        """Raise `OutcomeUnknownError` if the call has no result, or is still running when due."""
        invocation = self.invocation
        if invocation and self.task:
            futures: list[asyncio.Future[Any]] = [self.task, invocation.stop_requested]
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            if not self.outcome:
                raise OutcomeUnknownError(invocation.stop_requested.result())
        if isinstance(self.outcome, OutcomeUnknownError):
            raise OutcomeUnknownError(str(self.outcome), self.outcome.kind)
        assert self.outcome
        return self.outcome


class CallTable:
    def __init__(self) -> None:
        self._process_id = os.urandom(8).hex()
        self._calls: dict[str, TrackedCall] = {}
        self._retention_queue: OrderedDict[str, tuple[float, int]] = OrderedDict()
        """The expiry and size of each call that is not running, oldest first."""
        self._retained_bytes = 0
        self._latest_evicted_ticket_time = 0.0

    def issue_ticket(self) -> str:
        return f"{self._process_id}:{time.monotonic()!r}"

    def is_ticket_valid(self, key: str, ticket: str) -> bool:
        ticket_time = self._parse_ticket(ticket)
        is_current = time.monotonic() - ticket_time < _TICKET_LIFETIME_SECONDS
        return is_current and self._is_unused(key, ticket_time)

    def start_call(self, ticket: str, invocation: ToolInvocation, execute: Execute) -> TrackedCall:
        """Start `execute`, unless a call with the same key is running or has succeeded."""
        key = invocation.context.idempotency_key
        call = self._calls.get(key)
        if not (call and call.is_running_or_succeeded):
            call = self._replace_call(key, TrackedCall(self._parse_ticket(ticket), invocation))
            call.task = asyncio.create_task(self._record_outcome(key, call, execute))
        return call

    async def attach_call(
        self, request: agent_pb2.AttachCallRequest
    ) -> agent_pb2.AttachCallResponse:
        key, ticket_time = request.idempotency_key, self._parse_ticket(request.ticket)
        call = self._calls.get(key)
        if not (call and (call.is_running_or_succeeded or 0 < ticket_time == call.ticket_time)):
            if not self._is_unused(key, ticket_time):
                return agent_pb2.AttachCallResponse()
            call = self._replace_call(key, TrackedCall(ticket_time))
            self._retain_call(key, 0)
        state = agent_pb2.CALL_STATE_NOT_STARTED
        if call.invocation and call.task:
            if request.cancel:
                call.invocation.request_stop("was cancelled")
            is_overdue = call.invocation.stop_requested.done()
            state = agent_pb2.CALL_STATE_OVERDUE if is_overdue else agent_pb2.CALL_STATE_RUNNING
            await asyncio.wait([call.task], timeout=request.wait_seconds)
        if isinstance(call.outcome, ToolExecution):
            state, result = agent_pb2.CALL_STATE_FINISHED, call.outcome.result
            return agent_pb2.AttachCallResponse(state=state, result=result)
        if call.outcome:
            state, detail = agent_pb2.CALL_STATE_INTERRUPTED, str(call.outcome)
            return agent_pb2.AttachCallResponse(state=state, detail=detail)
        return agent_pb2.AttachCallResponse(state=state)

    async def _record_outcome(self, key: str, call: TrackedCall, execute: Execute) -> None:
        byte_count = 0
        try:
            call.outcome = await execute()
            byte_count = call.outcome.result.ByteSize()
        except OutcomeUnknownError as error:
            # A copy, since the traceback would retain the call's arguments and files.
            call.outcome = OutcomeUnknownError(str(error), error.kind)
        except Exception as error:
            log.exception("unhandled exception in a tool call")
            call.outcome = OutcomeUnknownError(f"the agent raised {type(error).__name__}")
        call.invocation = call.task = None
        self._retain_call(key, byte_count)

    def _replace_call(self, key: str, call: TrackedCall) -> TrackedCall:
        self._retained_bytes -= self._retention_queue.pop(key, (0, 0))[1]
        self._calls[key] = call
        return call

    def _retain_call(self, key: str, byte_count: int) -> None:
        now, queue = time.monotonic(), self._retention_queue
        queue[key] = (now + _RETENTION_SECONDS, byte_count + _ENTRY_OVERHEAD_BYTES)
        self._retained_bytes += queue[key][1]
        while self._retained_bytes > _MAX_RETAINED_BYTES or next(iter(queue.values()))[0] < now:
            evicted_key, (_, evicted_bytes) = queue.popitem(last=False)
            self._retained_bytes -= evicted_bytes
            ticket_time = self._calls.pop(evicted_key).ticket_time
            self._latest_evicted_ticket_time = max(self._latest_evicted_ticket_time, ticket_time)

    def _is_unused(self, key: str, ticket_time: float) -> bool:
        """Whether the ticket is newer than any that was, or may have been, used for `key`."""
        last_ticket_time = self._calls[key].ticket_time if key in self._calls else 0
        return ticket_time > max(last_ticket_time, self._latest_evicted_ticket_time)

    def _parse_ticket(self, ticket: str) -> float:
        """Return zero for a ticket that this process did not issue."""
        process_id, _, ticket_time = ticket.partition(":")
        return float(ticket_time) if process_id == self._process_id else 0
