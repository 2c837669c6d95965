"""Selects the change with which a request is resent, after the endpoint has rejected it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from coterie_agent.models import error_patterns
from coterie_agent.models.budget import SAFE_MAX_TOKENS
from coterie_agent.models.capabilities import EndpointCapabilities
from coterie_agent.models.errors import ProviderHttpError
from coterie_agent.models.request import ModelRequest
from coterie_agent.models.request_body import RequestBody

_NEXT_OUTPUT_MODE = {"schema": "json", "json": "prompt"}
_OVERFLOW_SHRINK_FACTOR = 0.6
_MIN_QUOTED_LENGTH = 8

_Candidate = tuple[re.Match[str] | bool | None, dict[str, Any]]
"""What shows that the error is about the endpoint, and the capabilities to change."""


@dataclass(frozen=True, slots=True)
class Adaptation:
    changes: dict[str, Any]
    """New values for fields of `EndpointCapabilities`."""
    is_about_endpoint: bool
    """Whether later requests need it too. Otherwise, the error was about this request."""


def find_adaptation(
    error: ProviderHttpError,
    request: ModelRequest,
    body: RequestBody,
    capabilities: EndpointCapabilities,
) -> Adaptation | None:
    """No change is ever reverted, so repeated adaptation terminates."""
    if error.is_generation_failure or (error.status == 429 and not error.is_context_overflow):
        return None
    if error.is_context_overflow or _rejects_output_cap(error, body):
        return _adapt_size(error, body, capabilities)
    for match, changes in _iter_candidates(error, body, capabilities):
        if replace(capabilities, **changes) != capabilities:
            # An error can quote the request, and one caller's text must not affect other callers.
            is_quoted = (
                isinstance(match, re.Match)
                and len(match[0]) >= _MIN_QUOTED_LENGTH
                and request.contains_text(match[0])
            )
            return Adaptation(changes, bool(match) and not is_quoted)
    return None


def _rejects_output_cap(error: ProviderHttpError, body: RequestBody) -> bool:
    return body.adjustable_cap > SAFE_MAX_TOKENS and bool(
        error_patterns.OUTPUT_LIMIT_TOO_HIGH.search(error.searchable_text)
    )


def _adapt_size(
    error: ProviderHttpError, body: RequestBody, capabilities: EndpointCapabilities
) -> Adaptation | None:
    # Many servers count the output cap against the window, so an optional one is removed first.
    has_optional_cap = (
        body.adjustable_cap > SAFE_MAX_TOKENS and not capabilities.adapter.default_max_tokens
    )
    if has_optional_cap or _rejects_output_cap(error, body):
        return Adaptation({"min_omitted_cap": body.adjustable_cap}, not error.is_context_overflow)
    max_length = int(body.input_length * _OVERFLOW_SHRINK_FACTOR)
    previous_length = capabilities.max_input_length
    if previous_length is not None and body.input_length > previous_length:
        return None  # The rest cannot be truncated.
    return Adaptation({"max_input_length": max_length}, False) if max_length else None


def _iter_candidates(
    error: ProviderHttpError, body: RequestBody, capabilities: EndpointCapabilities
) -> Iterator[_Candidate]:
    text, adapter = error.searchable_text, capabilities.adapter
    if len(capabilities.adapters) > 1 and (match := _rejects_api(error, adapter.api)):
        yield match, {"adapters": capabilities.adapters[1:]}
    if "tools" in body.fields:
        if match := error_patterns.TOOLS_REQUIRE_NO_REASONING.search(text):
            yield match, {"tools_require_no_reasoning": True}
        if match := error_patterns.TOOLS_UNSUPPORTED.search(text):
            yield match, {"supports_native_tools": False}
    if match := error_patterns.SYSTEM_ROLE_UNSUPPORTED.search(text):
        yield match, {"supports_system_role": False}
    if error.status not in (400, 404, 422):
        return
    if "tool_choice" in body.fields and (match := error_patterns.TOOL_CHOICE.search(text)):
        yield match, {"rejected_fields": capabilities.rejected_fields | {"tool_choice"}}
    if match := error_patterns.REASONING_CONTENT_REQUIRED.search(text):
        yield match, {"requires_reasoning_content": True}
    if error_patterns.REASONING_INVALID.search(text):
        yield False, {"accepts_stored_reasoning": False}
        return
    is_format_error = body.has_output_format and error_patterns.OUTPUT_FORMAT_REJECTED.search(text)
    is_about_schema = is_format_error and error_patterns.SCHEMA_SPECIFIC.search(text)
    if not is_about_schema and error_patterns.FIELD_UNSUPPORTED.search(text):
        # The last first, so that "temperature and top_p cannot both be set" keeps `temperature`.
        for name in reversed((*adapter.max_tokens_fields, *adapter.optional_fields)):
            if _has_optional_field(body, capabilities, name) and (
                match := re.search(rf"\b{name}\b", text)
            ):
                yield match, {"rejected_fields": capabilities.rejected_fields | {name}}
    if is_format_error:
        match = None if is_about_schema else error_patterns.OUTPUT_FORMAT_UNSUPPORTED.search(text)
        next_mode = _NEXT_OUTPUT_MODE[capabilities.structured_output_mode]
        yield match, {"structured_output_mode": next_mode}


def _rejects_api(error: ProviderHttpError, api: str) -> re.Match[str] | bool | None:
    if error.status in (500, 502, 503, 504):
        return False
    if api == "chat_completions":
        return error_patterns.REQUIRES_RESPONSES.search(error.searchable_text)
    # A restricted key may have permission for only one of the APIs.
    return error.status in (401, 403, 404, 405, 501) or (
        error_patterns.REQUIRES_CHAT_COMPLETIONS.search(error.searchable_text)
    )


def _has_optional_field(body: RequestBody, capabilities: EndpointCapabilities, name: str) -> bool:
    containers = (body.fields, *body.fields.get("messages", ()))
    return name not in capabilities.adapter.extra_body and any(
        name in container for container in containers
    )
