"""Signs IDs and reasoning blocks, so that a replay is checked without any state on the server."""

import hashlib
import hmac
import json
import secrets
from typing import Any

_DIGEST_LENGTH = 16


class Signer:
    """Signs for one API.

    The key is constant, so that a stored run resumes against another `ScriptedModel`. A signature
    detects a client's mistakes, and is not a security measure.
    """

    def __init__(self, api_name: str) -> None:
        self._key = api_name.encode()

    def sign(self, payload: str, *context: str) -> str:
        """Return `payload` followed by an HMAC of it and `context`."""
        digest = hmac.digest(self._key, json.dumps([payload, *context]).encode(), "sha256")
        return payload + digest.hex()[:_DIGEST_LENGTH]

    def verify(self, token: str, *context: str) -> str | None:
        """Return the payload of `token`, or `None` if `sign` did not return it for `context`."""
        payload = token[:-_DIGEST_LENGTH]
        return payload if token == self.sign(payload, *context) else None


class Prefix:
    """A running digest of a request's system prompt, tools and conversation items."""

    def __init__(self, signer: Signer, model: str, system: Any, tools: Any) -> None:
        self._signer = signer
        self._model = model
        self._hash = hashlib.sha256()
        self._turn_digests: list[str] = []
        self._turn_has_reasoning = False
        self.add([system or None, tools or None], is_output=False)

    @property
    def digest(self) -> str:
        return self._turn_digests[-1]

    def add(self, item: Any, *, is_output: bool, is_reasoning: bool = False) -> None:
        """Append `item`. Consecutive items with `is_output` form one assistant turn."""
        if not is_output:
            self._turn_digests, self._turn_has_reasoning = [], False
        self._turn_has_reasoning |= is_reasoning
        self._hash.update(json.dumps(item, sort_keys=True).encode())
        self._turn_digests.append(self._hash.hexdigest()[:_DIGEST_LENGTH])

    def create_call_id(self, id_prefix: str, *, has_reasoning: bool) -> str:
        call_id = id_prefix + secrets.token_hex(6)
        return self._signer.sign(call_id, self._model, self.digest) if has_reasoning else call_id

    def is_missing_reasoning(self, call_id: str) -> bool:
        """Whether the next item, a call, was issued after this prefix with a reasoning block."""
        return not self._turn_has_reasoning and any(
            self._signer.verify(call_id, self._model, digest) for digest in self._turn_digests
        )
