"""The description of one turn, which a run context executes or compares with a recorded turn."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import TurnRequest


@dataclass(slots=True)
class TurnSpec:
    agent: str
    uses_model: bool
    request: TurnRequest
    request_hash: str
    parse_reply: Callable[[pb.TurnFinished], object]
    """Raises `ValueError` for an invalid reply, which is then requested again."""
    timeout_seconds: float | None
    max_retries: int | None
    max_output_tokens: int | None


def compute_request_hash(agent: str, request: TurnRequest) -> str:
    """The hash is journaled and compared on replay, so its inputs must not change."""
    parts = (agent, request.prompt, request.inputs, request.params, request.reply_schema)
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
