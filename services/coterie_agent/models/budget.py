"""Fits a model call into the tokens and cost that the orchestrator has reserved for it."""

import math
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import orjson

from coterie._internal import limits
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import BudgetRequest
from coterie_agent.models.messages import FilePart
from coterie_agent.models.request import ModelRequest

ComputeCost = Callable[[int, int], float | None]
"""From input and output tokens to US dollars, or to `None` if the price is unknown."""

MAX_MODEL_OUTPUT_TOKENS = 128_000
"""Few models can write more than this in one reply."""
SAFE_MAX_TOKENS = 4096
"""Every model accepts this output limit. Servers reject a limit above the model's own."""
# Below the averages, so that a reservation usually exceeds the real input.
_MIN_BYTES_PER_TOKEN = 3
_MIN_SYMBOLS_PER_TOKEN = 1.5
# Without the syntax of JSON, whose sequences are single tokens.
_SYMBOLS = (string.digits + string.punctuation).encode().translate(None, b'"{}[]:_\\')
# Above the average of any text, so that a reply is aborted only when it surely exceeds its limit.
_MAX_BYTES_PER_TOKEN = 10
# The budget must also hold for a server that was sent no cap, or ignores it.
_MAX_BUDGETED_BYTES_PER_TOKEN = 5
_SIGNIFICANT_BITS = 4


class InsufficientBudgetError(Exception):
    """The next model call does not fit in the reservation, and was not sent."""

    def __init__(self, request: BudgetRequest) -> None:
        self.request = request


@dataclass(frozen=True, slots=True)
class OutputCap:
    tokens: int = 0
    """Zero means unlimited."""
    limit: "pb.StopReason.ValueType" = pb.STOP_REASON_UNSPECIFIED
    """The run's limit that sets the cap. Unspecified if `model.max_tokens` does."""

    @property
    def max_bytes(self) -> int:
        is_reachable = self.limit and self.tokens < MAX_MODEL_OUTPUT_TOKENS
        bytes_per_token = _MAX_BUDGETED_BYTES_PER_TOKEN if is_reachable else _MAX_BYTES_PER_TOKEN
        return min(self.tokens * bytes_per_token or limits.MAX_REPLY_BYTES, limits.MAX_REPLY_BYTES)


def compute_output_cap(
    request: ModelRequest, input_tokens: int, max_tokens: int | None, compute_cost: ComputeCost
) -> OutputCap:
    """Return the output that the reservation pays for, or raise `InsufficientBudgetError`."""
    if request.tokens_left is None:
        return OutputCap(max_tokens or 0)
    min_output_tokens = max(min(request.min_output_tokens, max_tokens or 2**30), 1)
    budget_request = BudgetRequest(input_tokens=input_tokens)
    cap = OutputCap(request.tokens_left - input_tokens, pb.STOP_REASON_TOKEN_LIMIT)
    if request.cost_left is not None:
        input_cost = compute_cost(input_tokens, 0)
        if input_cost is None:
            raise InsufficientBudgetError(BudgetRequest(unpriced=True))
        token_cost = (compute_cost(input_tokens, 1) or 0) - input_cost
        budget_request.input_cost, budget_request.output_token_cost = input_cost, token_cost
        output_cost = request.cost_left - input_cost
        if output_cost < token_cost * cap.tokens:
            affordable_tokens = int(output_cost / token_cost) if token_cost else 0
            cap = OutputCap(affordable_tokens, pb.STOP_REASON_COST_LIMIT)
    if cap.tokens < min_output_tokens:
        raise InsufficientBudgetError(budget_request)
    if max_tokens and max_tokens <= cap.tokens:
        return OutputCap(max_tokens)
    if request.min_output_tokens and cap.tokens > SAFE_MAX_TOKENS:
        # With few distinct caps, the client soon learns which of them the server rejects.
        shift = cap.tokens.bit_length() - _SIGNIFICANT_BITS
        return OutputCap(max(cap.tokens >> shift << shift, min_output_tokens), cap.limit)
    return cap


def estimate_input_tokens(input_fields: object, files: Sequence[FilePart]) -> int:
    """Estimate from the JSON of `input_fields`, which embed `files`."""
    input_json = orjson.dumps(input_fields)
    for file in files:
        input_json = input_json.replace(file.base64_content.encode(), b"", 1)
    # Tokenizers split digits and punctuation far more finely than words.
    text_bytes = len(input_json.translate(None, _SYMBOLS))
    symbol_count = len(input_json) - text_bytes
    text_tokens = text_bytes / _MIN_BYTES_PER_TOKEN + symbol_count / _MIN_SYMBOLS_PER_TOKEN
    return math.ceil(text_tokens) + sum(file.estimated_tokens for file in files)
