"""Builds the outcome of a run that stops early, and converts any outcome to a `RunEnded` event."""

import dataclasses
from typing import Any

from coterie.pattern import Outcome
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.engine.run_projection import RunProjection
from coterie_orchestrator.engine.serialization import serialize_json

# Every other stop reason means RUN_STATE_ESCALATED.
_STATE_BY_STOP_REASON = {
    pb.STOP_REASON_COMPLETED: pb.RUN_STATE_SUCCEEDED,
    pb.STOP_REASON_APPROVED: pb.RUN_STATE_SUCCEEDED,
    pb.STOP_REASON_TURN_FAILED: pb.RUN_STATE_FAILED,
    pb.STOP_REASON_NODE_FAILED: pb.RUN_STATE_FAILED,
    pb.STOP_REASON_PATTERN_ERROR: pb.RUN_STATE_FAILED,
    pb.STOP_REASON_DIVERGED: pb.RUN_STATE_FAILED,
    pb.STOP_REASON_CANCELLED: pb.RUN_STATE_CANCELLED,
}


@dataclasses.dataclass(frozen=True)
class StopCause:
    """Why the engine stops a run before its pattern has returned."""

    stop_reason: pb.StopReason.ValueType
    detail: str


def is_success(outcome: Outcome) -> bool:
    return _STATE_BY_STOP_REASON.get(outcome.stop_reason) == pb.RUN_STATE_SUCCEEDED


def is_failure(outcome: Outcome) -> bool:
    return _STATE_BY_STOP_REASON.get(outcome.stop_reason) == pb.RUN_STATE_FAILED


def ensure_serializable(projection: RunProjection, outcome: Outcome) -> Outcome:
    """A custom pattern may return any value, and its run must still end."""
    if projection.started.pattern != "custom":
        return outcome
    try:
        build_run_ended(projection, outcome)
    except (TypeError, ValueError, AttributeError) as error:
        detail = f"the pattern's outcome cannot be stored: {error}"
        return Outcome(stop_reason=pb.STOP_REASON_PATTERN_ERROR, detail=detail)
    return outcome


def build_stopped_outcome(
    draft: Outcome, stop_reason: pb.StopReason.ValueType, detail: str, **overrides: Any
) -> Outcome:
    """Return a copy of `draft` with `stop_reason`, and with `detail` before the draft's detail."""
    detail = "\n".join(filter(None, (detail, draft.detail)))
    return dataclasses.replace(draft, stop_reason=stop_reason, detail=detail, **overrides)


def build_run_ended(projection: RunProjection, outcome: Outcome) -> pb.Event:
    pending_calls = [
        event.tool_started
        for turn in projection.turns.values()
        for event in turn.pending_calls.values()
    ]
    unknown_outcomes = [call for call in pending_calls if not call.repeatable]
    warnings = [f"The outcome of {call.name} is unknown." for call in unknown_outcomes]
    ended = pb.RunEnded(
        state=_STATE_BY_STOP_REASON.get(outcome.stop_reason, pb.RUN_STATE_ESCALATED),
        stop_reason=outcome.stop_reason,
        detail="\n".join(filter(None, [outcome.detail, *dict.fromkeys(warnings)])),
        files=outcome.files,
        memory=outcome.memory,
        failed_turns=outcome.failed_turns,
        unknown_outcomes=unknown_outcomes,
    )
    event = pb.Event(run_ended=ended)
    # Set in place, because a constructor would make several copies of a large result.
    event.run_ended.answer = outcome.answer
    for node, output in outcome.outputs.items():
        event.run_ended.outputs[node] = serialize_json(output)
    return event
