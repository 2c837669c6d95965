"""What the orchestrator and the agents must agree on, besides `agent.proto`."""

import hashlib
import json

CLOCK_METADATA_KEY = "coterie-time-ns"
"""Trailing metadata with the agent's Unix time, when it rejects a request as expired."""
_ESTIMATED_BYTES_PER_TOKEN = 4


def derive_idempotency_key(run_id: str, turn_key: str, call_id: str) -> str:
    """Other systems store these keys, so the derivation must never change."""
    return hashlib.sha256(json.dumps([run_id, turn_key, call_id]).encode()).hexdigest()[:32]


def estimate_tokens(byte_count: int) -> int:
    """Estimate the usage of text for which the provider reported none."""
    return -(-byte_count // _ESTIMATED_BYTES_PER_TOKEN)
