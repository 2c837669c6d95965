"""Executes one turn's tool calls, and determines which of them must pause the turn first.

The error messages in this module become tool results, which are sent to the model.
"""

import functools
import itertools
import json
import time
from collections.abc import Sequence

from coterie._internal.agent_protocol import derive_idempotency_key
from coterie._internal.telemetry import spans
from coterie._internal.tool_names import build_wire_names
from coterie.tools import ToolContext
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import Pause, TurnRequest
from coterie_agent.redaction import Redactor
from coterie_agent.tools.builtin.catalog import get_related_tool
from coterie_agent.tools.call_table import CallTable, Execute
from coterie_agent.tools.errors import OutcomeUnknownError
from coterie_agent.tools.invocation import ToolExecution, ToolInvocation
from coterie_agent.tools.isolation import ToolIsolator
from coterie_agent.tools.registry import RegisteredTool, ToolRegistry
from coterie_agent.tools.result_redaction import redact_result


class ToolRuntime:
    """The tools of an agent, with the state that all of its turns share."""

    def __init__(self, registry: ToolRegistry, redactor: Redactor) -> None:
        self.registry, self.redactor = registry, redactor
        self.call_table, self.isolator = CallTable(), ToolIsolator(registry)


class ToolExecutor:
    def __init__(self, runtime: ToolRuntime, request: TurnRequest, span: spans.Span) -> None:
        self._runtime, self._request, self._span = runtime, request, span
        self._grants = {call.id: call for call in request.go_ahead.calls}
        if (call_id := request.go_ahead.call_id) and not self._grants:
            self._grants[call_id] = pb.ToolCall(id=call_id)
        self._isolates_next_batch = request.isolate_tools

    def start_next_batch(self, calls: Sequence[pb.ToolCall]) -> Pause | list[Execute]:
        """Start the first of `calls` that can execute together, or return the required pause.

        A batch has either authorized calls, or calls that need no authorization. Each function
        in it returns a tool's error in its result, and raises only `OutcomeUnknownError`.
        """
        if self._needs_authorization(calls[0]):
            batch = list(itertools.takewhile(self._is_authorized, calls))
            if not batch:
                return self._build_pause(calls)
        else:
            batch = list(itertools.takewhile(lambda c: not self._needs_authorization(c), calls))
        is_isolated, self._isolates_next_batch = self._isolates_next_batch, False
        return [self._start_call(call, is_isolated) for call in batch]

    def _needs_authorization(self, call: pb.ToolCall) -> bool:
        tool = self._find_tool(call)
        if not tool or (tool.traits.repeatable and not (tool.traits.approval or tool.asks_user)):
            return False
        # Invalid arguments fail before the tool runs.
        return not self._runtime.registry.validate_call(call.name, call.arguments)

    def _is_authorized(self, call: pb.ToolCall) -> bool:
        tool, grant = self._find_tool(call), self._grants.get(call.id)
        if not (tool and grant) or (
            grant.name and grant.tool_digests != self._compute_digests(tool)
        ):
            return False
        if grant.ticket:
            return self._runtime.call_table.is_ticket_valid(grant.idempotency_key, grant.ticket)
        return time.time_ns() < self._request.go_ahead.expire_time.ToNanoseconds()

    def _build_pause(self, calls: Sequence[pb.ToolCall]) -> Pause:
        def can_share_pause(call: pb.ToolCall) -> bool:
            tool = self._find_tool(call)
            is_concurrent = tool and tool.traits.concurrent and not tool.traits.approval
            return bool(is_concurrent) and self._needs_authorization(call)

        first_call, *other_calls = list(itertools.takewhile(can_share_pause, calls)) or calls[:1]
        first_tool = self._find_tool(first_call)
        assert first_tool
        pause = Pause(
            call=first_call, concurrent_calls=other_calls, needs_approval=first_tool.traits.approval
        )
        for call in (pause.call, *pause.concurrent_calls):
            tool = self._find_tool(call)
            assert tool
            call.repeatable, call.concurrent = tool.traits.repeatable, tool.traits.concurrent
            call.ticket = self._runtime.call_table.issue_ticket()
            call.tool_digests.update(self._compute_digests(tool))
        if first_tool.asks_user:
            pause.question = str(json.loads(first_call.arguments)["question"]) or "?"
        return pause

    def _start_call(self, call: pb.ToolCall, is_isolated: bool) -> Execute:
        tool, grant = self._find_tool(call), self._grants.pop(call.id, None)
        invocation = self._build_invocation(tool, call, grant) if tool else None
        execute = functools.partial(self._execute_call, call, invocation, is_isolated)
        if not (invocation and grant) or invocation.tool.traits.repeatable:
            return execute
        tracked_call = self._runtime.call_table.start_call(grant.ticket, invocation, execute)
        return tracked_call.wait_for_result

    async def _execute_call(
        self, call: pb.ToolCall, invocation: ToolInvocation | None, is_isolated: bool
    ) -> ToolExecution:
        start_time, redactor = time.perf_counter(), self._runtime.redactor
        with spans.ToolSpan(self._span, call) as span, span.as_current():
            try:
                execution = await self._invoke_tool(call, invocation, is_isolated)
            except OutcomeUnknownError as error:
                raise OutcomeUnknownError(redactor.redact_text(str(error)), error.kind) from None
            result = execution.result
            result.call_id, result.name = call.id, call.name
            result.seconds = time.perf_counter() - start_time
            is_handler = bool(self._runtime.registry.handler)
            redact_result(result, call.arguments, redactor, is_handler=is_handler)
            span.record_result(result)
        return execution

    async def _invoke_tool(
        self, call: pb.ToolCall, invocation: ToolInvocation | None, is_isolated: bool
    ) -> ToolExecution:
        if not invocation:
            tool_names = ", ".join(build_wire_names(self._runtime.registry.tools).values())
            message = f"there is no tool {call.name!r}; your tools are: {tool_names or 'none'}"
            return ToolExecution.from_error(message)
        tool, isolator = invocation.tool, self._runtime.isolator
        try:
            bound_call = tool.bind(call.arguments)
        except ValueError as error:
            return ToolExecution.from_error(f"wrong arguments for {tool.name}: {error}")
        if not tool.is_remote and (is_isolated or isolator.is_quarantined(tool)):
            return await isolator.execute_isolated(invocation, call.arguments)
        return await invocation.execute(bound_call)

    def _compute_digests(self, tool: RegisteredTool) -> dict[str, str]:
        return tool.version.compute_digests(self._request.params) if tool.version else {}

    def _find_tool(self, call: pb.ToolCall) -> RegisteredTool | None:
        return self._runtime.registry.find_tool(call.name)

    def _build_invocation(
        self, tool: RegisteredTool, call: pb.ToolCall, grant: pb.ToolCall | None
    ) -> ToolInvocation:
        """The tool's config and timeout are lowered to the request's `tool_limits`."""
        request = self._request
        config, timeout_seconds = dict(tool.config), tool.traits.timeout_seconds
        limits_key = get_related_tool(tool.name) if tool.is_handler else tool.name
        for tool_name, requested in request.tool_limits.items():
            if self._runtime.registry.resolve_alias(tool_name) != limits_key:
                continue
            if requested.timeout > 0:
                timeout_seconds = min(timeout_seconds or requested.timeout, requested.timeout)
            for name, limit in (("timeout", requested.timeout), ("max_bytes", requested.max_bytes)):
                if limit > 0 and isinstance(config.get(name), int | float):
                    config[name] = min(config[name], limit)
        context = ToolContext(
            run_id=request.run_id,
            idempotency_key=(
                (grant and grant.idempotency_key)
                or derive_idempotency_key(request.run_id, request.turn, call.id)
            ),
            folder=self._runtime.registry.team_directory,
            config=config,
            params=json.loads(request.params or "{}"),
        )
        return ToolInvocation(tool, context, timeout_seconds)
