"""Formats durations, counts, costs and limits."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coterie.v1.run_pb2 import Limits, ModelCall, Usage


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {remaining_seconds} s"
    return f"{minutes // 60} h {minutes % 60} min"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def count_tokens(usage: "Usage") -> int:
    return usage.input_tokens + usage.output_tokens


def format_model(call: "ModelCall") -> str:
    name = call.model or "the model"
    return f"{name} (fallback {call.fallback_number})" if call.fallback_number else name


def format_limits(limits: "Limits") -> str:
    fields = [
        limits.seconds and format_duration(limits.seconds),
        limits.turns and format_count(limits.turns, "turn"),
        limits.tokens and format_count(limits.tokens, "token"),
        limits.cost and _format_dollars(limits.cost),
    ]
    return ", ".join(field for field in fields if isinstance(field, str))


def format_cost(usage: "Usage") -> str:
    """Return an empty string if no call has a known price."""
    if not usage.cost:
        return ""
    amount = _format_dollars(usage.cost)
    if usage.unpriced_calls:
        return f"{amount} + {format_count(usage.unpriced_calls, 'unpriced call')}"
    return amount


def _format_dollars(dollars: float) -> str:
    amount = f"${dollars:,.2f}" if dollars >= 1 else f"${dollars:.4f}"
    return "under $0.0001" if amount == "$0.0000" else amount
