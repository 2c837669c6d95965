"""Running sums of turns, model calls, tokens and cost."""

from dataclasses import dataclass, fields

from coterie.v1 import run_pb2 as pb


@dataclass(slots=True)
class UsageTotals:
    turns: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0
    unpriced_calls: int = 0
    lost_calls: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0

    def add_usage(self, usage: pb.Usage) -> None:
        self.model_calls += usage.model_calls
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.cached_tokens += usage.cached_tokens
        self.cost += usage.cost
        self.unpriced_calls += usage.unpriced_calls
        self.lost_calls += usage.lost_calls
        self.reasoning_tokens += usage.reasoning_tokens
        self.cache_write_tokens += usage.cache_write_tokens

    def to_usage_message(self) -> pb.Usage:
        return pb.Usage(**{name: getattr(self, name) for name in _FIELD_NAMES})


_FIELD_NAMES = [field.name for field in fields(UsageTotals)]
