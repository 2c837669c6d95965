"""The field of `Limits` that each stop reason of an exhausted budget refers to."""

from coterie.v1 import run_pb2 as pb

LIMIT_FIELDS = {
    pb.STOP_REASON_TIME_LIMIT: "seconds",
    pb.STOP_REASON_TURN_LIMIT: "turns",
    pb.STOP_REASON_TOKEN_LIMIT: "tokens",
    pb.STOP_REASON_COST_LIMIT: "cost",
}
