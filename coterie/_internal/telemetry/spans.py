"""The spans of a run: workflow > agent (client) > agent (service) > chat and tool."""

import contextlib
import json
import random
import re
import time
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, Self

from opentelemetry import trace
from opentelemetry.context import Context

from coterie._internal.telemetry import metrics, state
from coterie.v1 import run_pb2 as pb

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_OPERATION = "gen_ai.operation.name"


class Span:
    """A span with an explicit parent, so that no ambient context is held across a yield."""

    __slots__ = ("_context", "_inherited_traceparent", "_span")

    def __init__(
        self,
        name: str,
        parent: "Span | str",
        attributes: Mapping[str, Any],
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        start_time: int | None = None,
    ) -> None:
        self._inherited_traceparent: str = (
            parent if isinstance(parent, str) else parent._inherited_traceparent
        )
        self._span: trace.Span | None = None
        self._context: Context | None = None
        if state.tracer:
            parent_context = (
                _build_parent_context(parent) if isinstance(parent, str) else parent._context
            )
            self._span = state.tracer.start_span(
                name, parent_context, kind, attributes, None, start_time
            )
            self._context = trace.set_span_in_context(self._span, parent_context)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        _: BaseException | None,
        __: TracebackType | None,
    ) -> None:
        if self._span:
            if error_type:
                # Only the type, since the exception's message has not been redacted.
                self.set_error(error_type.__name__, "")
            self._span.end()

    @property
    def traceparent(self) -> str:
        if not self._span:
            return self._inherited_traceparent
        ids = self._span.get_span_context()
        return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"

    def discard(self) -> None:
        """Never end the span, so that it is not exported."""
        self._span = None

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if self._span:
            self._span.set_attributes(attributes)

    def set_error(self, error_type: str, message: str) -> None:
        if self._span:
            self._span.set_attribute("error.type", error_type)
            self._span.set_status(trace.StatusCode.ERROR, message)

    def record_failure(self, failure: pb.Failure) -> None:
        self.set_error(_strip_enum_prefix(pb.FailureKind.Name(failure.kind)), failure.message)

    def record_usage(self, usage: pb.Usage) -> None:
        if self._span:
            self._span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
            self._span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)

    def as_current(self) -> contextlib.AbstractContextManager[object]:
        """Make this the current span, so that it is the parent of a tool's spans."""
        if not self._span:
            return contextlib.nullcontext()
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)


def sanitize_traceparent(header: str) -> str:
    return header if _TRACEPARENT.fullmatch(header) else ""


def create_workflow_traceparent(team: str, caller_traceparent: str) -> str:
    """Generate the ids of a run's workflow span, which is exported only when the run ends.

    A span that was kept open would be lost in a crash, and its children would have no root.
    """
    trace_id = int(caller_traceparent[3:35] or "0", 16) or random.getrandbits(128)
    sampled = True
    if sampler := getattr(state.tracer, "sampler", None):
        parent_context = _build_parent_context(caller_traceparent)
        sampled = sampler.should_sample(parent_context, trace_id, team).decision.is_sampled()
    return f"00-{trace_id:032x}-{random.getrandbits(64):016x}-{sampled:02x}"


def record_workflow_span(started: pb.RunStarted, run: pb.Run, *, resumed_at: int | None) -> None:
    """Export the workflow span. A run resumed after it ended gets a child of its first one."""
    reason = _strip_enum_prefix(pb.StopReason.Name(run.stop_reason))
    metrics.record_run_duration(run, reason)
    if not state.tracer:
        return
    attributes = {
        _OPERATION: "invoke_workflow",
        "gen_ai.workflow.name": run.team,
        "gen_ai.conversation.id": run.id,
        "coterie.pattern": run.pattern,
        "coterie.stop_reason": reason,
    }
    parent = started.traceparent if resumed_at else started.caller_traceparent
    token = state.preset_span_ids.set(
        None if resumed_at else _parse_traceparent(started.traceparent)
    )
    start = resumed_at or run.create_time.ToNanoseconds()
    with Span(f"invoke_workflow {run.team}", parent, attributes, start_time=start) as span:
        state.preset_span_ids.reset(token)
        span.record_usage(run.usage)
        if run.state == pb.RUN_STATE_FAILED:
            span.set_error(reason, run.detail)


def start_agent_client_span(parent: str, run_id: str, turn: str, agent: str, attempt: int) -> Span:
    attributes = _build_agent_attributes(run_id, turn, agent, "coterie") | {
        "coterie.attempt": attempt
    }
    return Span(f"invoke_agent {agent}", parent, attributes, trace.SpanKind.CLIENT)


def start_agent_server_span(parent: str, run_id: str, turn: str, agent: str, provider: str) -> Span:
    return Span(
        f"invoke_agent {agent}", parent, _build_agent_attributes(run_id, turn, agent, provider)
    )


class ChatSpan(Span):
    __slots__ = ("_model_attributes", "_start_time")

    def __init__(
        self, parent: Span, model: str, provider: str, host: str, port: int, fallback_number: int
    ) -> None:
        self._start_time = time.perf_counter()
        self._model_attributes: dict[str, Any] = {
            _OPERATION: "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "server.address": host,
            "server.port": port,
        }
        attributes = self._model_attributes | {"gen_ai.request.stream": True}
        if fallback_number:
            attributes["coterie.model.fallback_number"] = fallback_number
        super().__init__(f"chat {model}", parent, attributes, trace.SpanKind.CLIENT)

    def record_reply(
        self,
        call: pb.ModelCall,
        response_id: str,
        first_chunk_seconds: float,
        build_content: Callable[[], Mapping[str, object]],
    ) -> None:
        metrics.record_model_call(self._model_attributes, call)
        if not self._span:
            return
        self.record_usage(call.usage)
        self.set_attributes(
            {
                "coterie.model.api": call.api,
                "gen_ai.response.id": response_id,
                "gen_ai.response.model": call.model,
                "gen_ai.response.finish_reasons": (call.finish_reason,),
                "gen_ai.response.time_to_first_chunk": first_chunk_seconds,
                "gen_ai.usage.cache_read.input_tokens": call.usage.cached_tokens,
                "gen_ai.usage.cache_creation.input_tokens": call.usage.cache_write_tokens,
                "gen_ai.usage.reasoning.output_tokens": call.usage.reasoning_tokens,
            }
        )
        if state.records_content:
            content = build_content()
            self.set_attributes({name: json.dumps(value) for name, value in content.items()})

    def record_failure(self, failure: pb.Failure) -> None:
        super().record_failure(failure)
        error_type = _strip_enum_prefix(pb.FailureKind.Name(failure.kind))
        metrics.record_model_failure(
            self._model_attributes, error_type, time.perf_counter() - self._start_time
        )


class ToolSpan(Span):
    __slots__ = ()

    def __init__(self, parent: Span, call: pb.ToolCall) -> None:
        attributes = {
            _OPERATION: "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        if state.records_content:
            attributes["gen_ai.tool.call.arguments"] = call.arguments
        super().__init__(f"execute_tool {call.name}", parent, attributes)

    def record_result(self, result: pb.ToolFinished) -> None:
        if result.failed:
            self.set_error("tool_error", result.result if state.records_content else "")
        elif state.records_content:
            self.set_attributes({"gen_ai.tool.call.result": result.result})


def _build_agent_attributes(run_id: str, turn: str, agent: str, provider: str) -> dict[str, Any]:
    return {
        _OPERATION: "invoke_agent",
        "gen_ai.agent.name": agent,
        "gen_ai.provider.name": provider,
        "gen_ai.conversation.id": run_id,
        "coterie.turn": turn,
    }


def _strip_enum_prefix(enum_name: str) -> str:
    return enum_name.split("_", 2)[2].lower()


def _parse_traceparent(traceparent: str) -> trace.SpanContext:
    _, trace_id, span_id, flags = (int(part, 16) for part in traceparent.split("-"))
    return trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(flags))


def _build_parent_context(traceparent: str) -> Context:
    if not traceparent:
        return Context()
    return trace.set_span_in_context(
        trace.NonRecordingSpan(_parse_traceparent(traceparent)), Context()
    )
