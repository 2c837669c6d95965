"""The process's tracer and meter. Both are `None` until `start_export` enables them."""

from contextvars import ContextVar

from opentelemetry import metrics, trace

tracer: trace.Tracer | None = None
meter: metrics.Meter | None = None
records_content = False
"""Whether spans include prompts, replies, and the arguments and results of tools."""
preset_span_ids: ContextVar[trace.SpanContext | None] = ContextVar("preset_span_ids", default=None)
"""The ids for the next span, if they were generated before it started."""
