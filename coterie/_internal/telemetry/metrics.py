"""The metrics of runs, turns and model calls."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from opentelemetry.metrics import Histogram, Meter

from coterie._internal.telemetry import state
from coterie.v1 import run_pb2 as pb

_BUCKETS_BY_UNIT = {
    "s": [0.01 * 2**power for power in range(14)],
    "{token}": [4.0**power for power in range(14)],
}


def record_run_duration(run: pb.Run, stop_reason: str) -> None:
    attributes = {"gen_ai.workflow.name": run.team, "coterie.stop_reason": stop_reason}
    _record_value("coterie.run.duration", "s", run.running_seconds, attributes)


def record_turn_duration(team: str, agent: str, seconds: float, *, failed: bool) -> None:
    attributes = {
        "gen_ai.workflow.name": team,
        "gen_ai.agent.name": agent,
        "coterie.failed": failed,
    }
    _record_value("coterie.turn.duration", "s", seconds, attributes)


def record_model_call(model_attributes: Mapping[str, Any], call: pb.ModelCall) -> None:
    if state.meter:
        _record_value("gen_ai.client.operation.duration", "s", call.seconds, model_attributes)
        usage = call.usage
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            attributes = {**model_attributes, "gen_ai.token.type": kind}
            _record_value("gen_ai.client.token.usage", "{token}", count, attributes)


def record_model_failure(
    model_attributes: Mapping[str, Any], error_type: str, seconds: float
) -> None:
    _record_value(
        "gen_ai.client.operation.duration",
        "s",
        seconds,
        {**model_attributes, "error.type": error_type},
    )


def _record_value(name: str, unit: str, value: float, attributes: Mapping[str, Any]) -> None:
    if state.meter:
        _get_histogram(state.meter, name, unit).record(value, attributes)


@cache
def _get_histogram(meter: Meter, name: str, unit: str) -> Histogram:
    return meter.create_histogram(
        name, unit, explicit_bucket_boundaries_advisory=_BUCKETS_BY_UNIT[unit]
    )
