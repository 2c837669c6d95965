"""Checks a run's usage against its limits. Usage comes from events, so it survives restarts."""

from coterie._internal.agent_protocol import estimate_tokens
from coterie._internal.limit_fields import LIMIT_FIELDS
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import TurnRequest, UsageRates
from coterie_orchestrator.engine.outcomes import StopCause
from coterie_orchestrator.engine.run_projection import RunProjection
from coterie_orchestrator.engine.turn_record import TurnRecord

UNKNOWN_PRICE = StopCause(
    pb.STOP_REASON_COST_LIMIT,
    "The cost limit cannot be kept, as a model's price is unknown. Set `model.prices`.",
)
_COST_ROUNDING_ERROR = 1e-9


def get_remaining_tokens(projection: RunProjection) -> int:
    usage = projection.usage
    return projection.limits.tokens - usage.input_tokens - usage.output_tokens


def get_remaining_cost(projection: RunProjection) -> float:
    """Return zero if the run has no cost limit."""
    return projection.limits.cost and projection.limits.cost - projection.usage.cost


def find_reached_limit(projection: RunProjection, *, new_turn: bool = False) -> StopCause | None:
    """Return the limit that forbids another model call. The turn limit applies to a `new_turn`."""
    limits = projection.limits
    if new_turn and projection.usage.turns >= limits.turns:
        return describe_limit(projection, pb.STOP_REASON_TURN_LIMIT)
    if get_remaining_tokens(projection) <= 0:
        return describe_limit(projection, pb.STOP_REASON_TOKEN_LIMIT)
    if limits.cost and get_remaining_cost(projection) <= 0:
        return describe_limit(projection, pb.STOP_REASON_COST_LIMIT)
    return UNKNOWN_PRICE if limits.cost and projection.usage.unpriced_calls else None


def find_overrun(projection: RunProjection) -> StopCause | None:
    """Return a limit that was not kept, as when a provider ignores the output cap."""
    is_overrun = (
        get_remaining_tokens(projection) < 0
        or get_remaining_cost(projection) < -_COST_ROUNDING_ERROR
        or (projection.limits.cost and projection.usage.unpriced_calls)
    )
    return find_reached_limit(projection) if is_overrun else None


def describe_limit(
    projection: RunProjection, stop_reason: pb.StopReason.ValueType, explanation: str = ""
) -> StopCause:
    limits = projection.limits
    amounts = {
        "seconds": f"{limits.seconds:g} s",
        "turns": f"{limits.turns} turns",
        "tokens": f"{limits.tokens} tokens",
        "cost": f"${limits.cost:g}",
    }
    detail = f"The limit of {amounts[LIMIT_FIELDS[stop_reason]]} was reached. {explanation}"
    return StopCause(stop_reason, detail.rstrip())


def estimate_lost_call(
    request: TurnRequest, record: TurnRecord, rates: UsageRates, streamed_bytes: int = 0
) -> pb.ModelCall:
    """Estimate the turn's next model call, which the provider may bill though no reply arrived."""
    input_bytes = len(request.prompt.encode()) + len(request.reply_schema)
    input_bytes += sum(message.ByteSize() for message in (*request.earlier, *record.steps))
    input_tokens = rates.fixed_input_tokens + estimate_tokens(input_bytes)
    output_tokens = estimate_tokens(streamed_bytes)
    cost = input_tokens * rates.input_token_cost + output_tokens * rates.output_token_cost
    return pb.ModelCall(
        usage=pb.Usage(
            lost_calls=1, input_tokens=input_tokens, output_tokens=output_tokens, cost=cost
        )
    )
