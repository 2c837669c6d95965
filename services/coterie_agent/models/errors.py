"""Model call errors, and the classification of a provider's HTTP errors into failure kinds."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Self

import orjson

from coterie._internal import limits
from coterie.v1 import run_pb2
from coterie_agent.models import error_patterns
from coterie_agent.redaction import MASK

_MAX_EXCERPT_LENGTH = 400
_RETRYABLE_STATUSES = (408, 409, 425, 429)
# An error within a stream has a code or a type instead of a status. Any other is a server error.
_STATUSES_BY_LABEL = {
    "rate_limit": 429,
    "authentication": 401,
    "permission": 403,
    "invalid_": 400,
    "image_": 400,
    "data_residency": 400,
}


class ModelError(Exception):
    """One attempt at a model call failed. `failure` holds the cause and whether to retry."""

    def __init__(
        self,
        kind: "run_pb2.FailureKind.ValueType",
        message: str,
        *,
        retryable: bool = False,
        retry_after_seconds: float = 0,
        is_outage: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.is_outage = retryable if is_outage is None else is_outage
        """Whether the endpoint would fail any request now, so that another model should answer."""
        self.failure = run_pb2.Failure(
            kind=kind, message=message, retryable=retryable, retry_after_seconds=retry_after_seconds
        )


class TooManyCallsError(ModelError):
    def __init__(self) -> None:
        message = f"The model's reply has more than {limits.MAX_REPLY_TOOL_CALLS} tool calls"
        super().__init__(run_pb2.FAILURE_KIND_TOO_LARGE, message)


class ProviderHttpError(Exception):
    """An error response from the provider, before classification."""

    def __init__(self, status: int, body: Any, headers: Mapping[str, str]) -> None:
        self.status = status
        self._headers = headers
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict):
            body = body.get("error") or body
        fields = body if isinstance(body, dict) else {}
        message = fields.get("message", body) or ""
        self.message = message if isinstance(message, str) else orjson.dumps(message).decode()
        match fields:
            # OpenRouter's own message says only that the provider returned an error.
            case {"metadata": {"raw": str(raw_error)}}:
                self.message += f": {raw_error}"
            case {"metadata": {"raw": dict(raw_error)}}:
                self.message += f": {orjson.dumps(raw_error).decode()}"
        labels = [str(fields[name]) for name in ("code", "type", "param") if fields.get(name)]
        self.searchable_text = " ".join([*labels, self.message[:4000]])
        """The code, type, parameter and message, for matching against the error patterns."""

    @classmethod
    def from_stream_event(cls, event: dict[str, Any]) -> Self:
        error = event.get("error") or event
        code, error_type = map((error if isinstance(error, dict) else {}).get, ("code", "type"))
        if not (isinstance(code, int) and 400 <= code < 600):
            labels = f"{code} {error_type}"
            code = next(
                (status for label, status in _STATUSES_BY_LABEL.items() if label in labels), 500
            )
        return cls(code, event, {})

    @property
    def is_context_overflow(self) -> bool:
        patterns = (
            error_patterns.REQUEST_TOO_LARGE
            if self.status == 429
            else error_patterns.CONTEXT_OVERFLOW
        )
        return self.status == 413 or bool(patterns.search(self.searchable_text))

    @property
    def is_generation_failure(self) -> bool:
        return bool(error_patterns.GENERATION_FAILED.search(self.searchable_text))

    def to_model_error(
        self,
        url: str,
        url_variable: str,
        model_name: str,
        credential_hint: str,
        secrets: Sequence[str],
    ) -> ModelError:
        """Classify the error. `credential_hint` names the request's credential and its fix."""
        message = self.message
        for secret in secrets:
            message = message.replace(secret, MASK)
        excerpt = " ".join(message[:_MAX_EXCERPT_LENGTH].split())
        detail = f"{url} answered HTTP {self.status}" + (f": {excerpt}" if excerpt else "")
        if self.is_context_overflow:
            cause = "The request exceeds the model's context window and cannot be truncated further"
            hint = "Shorten the task, lower model.max_tokens or use a larger context window"
            return ModelError(run_pb2.FAILURE_KIND_TOO_LARGE, f"{cause}. {hint}. {detail}")
        if self._lacks_credit(url):
            cause = "The provider account has insufficient credit; add credit to it"
            return ModelError(run_pb2.FAILURE_KIND_REFUSED, f"{cause}. {detail}", is_outage=True)
        if self.status in (401, 403) or error_patterns.INVALID_API_KEY.search(self.searchable_text):
            cause = f"The model's endpoint rejected {credential_hint}"
            return ModelError(run_pb2.FAILURE_KIND_REFUSED, f"{cause}. {detail}")
        if error_patterns.CONTENT_FILTERED.search(self.searchable_text):
            # Patterns quote the message of a CUT_OFF failure in later prompts.
            cause = "The provider's content filter blocked the request"
            return ModelError(run_pb2.FAILURE_KIND_CUT_OFF, f"{cause}. {detail}")
        if self.status in _RETRYABLE_STATUSES or self.status >= 500 or self.is_generation_failure:
            return ModelError(
                run_pb2.FAILURE_KIND_MODEL_UNAVAILABLE,
                detail,
                retryable=True,
                retry_after_seconds=self._parse_retry_after(),
                is_outage=not self.is_generation_failure,
            )
        if self.status < 400 or self.status in (404, 405):
            hint = f"the URL (model.base_url or {url_variable}), which usually ends in /v1"
            if model_name:
                hint = f"the model name {model_name!r} (model.name or COTERIE_MODEL), and {hint}"
            return ModelError(run_pb2.FAILURE_KIND_REFUSED, f"Check {hint}. {detail}")
        return ModelError(run_pb2.FAILURE_KIND_REFUSED, detail)

    def _lacks_credit(self, url: str) -> bool:
        text = self.searchable_text
        is_throttled = self.status == 429 and error_patterns.DASHSCOPE_THROTTLED.search(
            f"{url} {text}"
        )
        if is_throttled and "free allocated quota" not in text.lower():
            return False
        return self.status == 402 or bool(error_patterns.INSUFFICIENT_CREDIT.search(text))

    def _parse_retry_after(self) -> float:
        """Return the delay in seconds that the headers or the message request, or 0."""
        seconds = 0.0
        header = self._headers.get("retry-after", "")
        with suppress(ValueError, OverflowError):
            if milliseconds := self._headers.get("retry-after-ms"):
                seconds = float(milliseconds) / 1000
            elif ":" in header:
                seconds = parsedate_to_datetime(header).timestamp() - time.time()
            elif header:
                seconds = float(header)
            elif match := error_patterns.RETRY_DELAY.search(self.searchable_text):
                seconds = float(match[1]) / (1000 if match[2] == "ms" else 1)
        return max(seconds, 0) if math.isfinite(seconds) else 0
