"""Validates the token counts of a response, and estimates the missing ones."""

from dataclasses import dataclass
from typing import Any

from coterie._internal.agent_protocol import estimate_tokens
from coterie.v1.run_pb2 import Usage

# A larger count is ignored, so that one implausible value cannot corrupt a run's totals.
_MAX_TOKEN_COUNT = 50_000_000


@dataclass(slots=True)
class TokenCounts:
    """The counts that a server reported, as `Usage` defines them. Zero means unreported."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    hour_cache_write_tokens: int = 0
    """The part of `cache_write_tokens` that is retained for an hour, at a higher price."""

    def to_usage(self, input_size: int, output_size: int) -> Usage:
        """A missing input or output count is estimated from the matching size."""
        input_tokens = self.input_tokens or estimate_tokens(input_size)
        output_tokens = self.output_tokens or estimate_tokens(output_size)
        cached_tokens = min(self.cached_tokens, input_tokens)
        return Usage(
            model_calls=1,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_tokens=cached_tokens,
            cache_write_tokens=min(self.cache_write_tokens, input_tokens - cached_tokens),
            reasoning_tokens=min(self.reasoning_tokens, output_tokens),
        )


def get_token_count(value: Any, *path: str) -> int:
    """Return the count at `path` in a response's `usage`, or zero if it is missing or invalid."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value <= _MAX_TOKEN_COUNT else 0
