"""Checks a parsed stream against the output limits, and converts it to a `ModelReplied`."""

import secrets

import orjson

from coterie._internal import limits
from coterie.v1 import run_pb2 as pb
from coterie_agent.models import finish_reasons, text_tool_calls, tool_call_emulation
from coterie_agent.models.budget import OutputCap
from coterie_agent.models.errors import ModelError, TooManyCallsError
from coterie_agent.models.history import format_call_id
from coterie_agent.models.messages import JsonObject
from coterie_agent.models.reasoning_filter import strip_unopened_reasoning
from coterie_agent.models.request import ModelRequest
from coterie_agent.models.request_body import RequestBody
from coterie_agent.models.stream_parser import StreamParser

# Some servers count the stop tokens in `usage`, but not against `max_tokens`.
_STOP_TOKEN_ALLOWANCE = 4
# The output count is an estimate if the server reports no usage.
_CAP_REACHED_FRACTION = 0.7


def find_cutoff_error(cap: OutputCap, parser: StreamParser, usage: pb.Usage) -> ModelError | None:
    """Return an error if a size limit, a token limit or a content filter ended the reply."""
    if parser.output_bytes > limits.MAX_REPLY_BYTES:
        message = f"The model's reply exceeds the limit of {limits.MAX_REPLY_BYTES} bytes"
        return ModelError(pb.FAILURE_KIND_TOO_LARGE, message)
    reason = parser.finish_reason
    is_configured = bool(cap.tokens and not cap.limit)
    exceeds_cap = parser.output_bytes > cap.max_bytes
    if is_configured:
        # Some servers exclude reasoning from `max_tokens`.
        answer_tokens = parser.token_counts.output_tokens - usage.reasoning_tokens
        exceeds_cap |= answer_tokens > cap.tokens + _STOP_TOKEN_ALLOWANCE
    elif reason:
        exceeds_cap = False  # The whole reply has been paid for, so it is kept.
    if not (exceeds_cap or finish_reasons.is_abnormal(reason)):
        return None
    # Patterns quote the message of a CUT_OFF failure in later prompts.
    if exceeds_cap or finish_reasons.LENGTH.search(reason):
        if cap.limit and (exceeds_cap or usage.output_tokens >= cap.tokens * _CAP_REACHED_FRACTION):
            message = f"The model's reply exceeds its {cap.tokens} tokens of the run's budget"
            error = ModelError(pb.FAILURE_KIND_CUT_OFF, message)
            error.failure.limit = cap.limit
            return error
        cause = "at the server's own limit; set a higher model.max_tokens, or ask for less"
        if is_configured:
            cause = f"at {cap.tokens} tokens; raise model.max_tokens"
        return ModelError(pb.FAILURE_KIND_CUT_OFF, f"The model's reply was cut off {cause}")
    if finish_reasons.FILTERED.search(reason):
        message = f"The provider's content filter stopped the reply ({reason})"
        return ModelError(pb.FAILURE_KIND_CUT_OFF, message)
    return None


def build_reply(
    request: ModelRequest, body: RequestBody, parser: StreamParser, model_call: pb.ModelCall
) -> pb.ModelReplied:
    text, rejection = parser.text, ""
    if "</think>" in text and not request.contains_text("</think>"):
        text = strip_unopened_reasoning(text)
    calls = [
        pb.ToolCall(
            id=call.id,
            name=call.name,
            arguments=call.arguments,
            provider_fields=_serialize_provider_fields(call.provider_fields),
        )
        for call in parser.tool_calls
    ]
    if body.emulates_tools and not calls:
        text, calls = tool_call_emulation.parse_reply(text)
    if not calls:
        tools = body.tools.list_parameter_names()
        try:
            text, calls = text_tool_calls.extract_calls(text, request, tools)
        except text_tool_calls.UnusableCallError as error:
            rejection = str(error)
    reply = pb.ModelReplied(text=text, call=model_call, provider_tag=body.provider_tag)
    if calls:
        _repair_calls(calls, request, body)
        reply.tool_calls.extend(calls)
    else:
        reply.rejection = rejection or _describe_unfinished_reply(parser.finish_reason)
    if calls or "tools" in body.fields:
        reply.provider_fields = _serialize_provider_fields(parser.provider_fields)
    return reply


def _describe_unfinished_reply(reason: str) -> str:
    if reason in finish_reasons.TOOL_USE or finish_reasons.UNFINISHED.search(reason):
        return f"It ended with neither a final answer nor a valid tool call ({reason})."
    return ""


def _repair_calls(calls: list[pb.ToolCall], request: ModelRequest, body: RequestBody) -> None:
    if len(calls) > limits.MAX_REPLY_TOOL_CALLS:
        raise TooManyCallsError
    used_ids = {call.id for event in request.history for call in event.model_replied.tool_calls}
    for call in calls:
        if not call.id or call.id in used_ids:
            call.id = format_call_id(secrets.token_bytes())
        used_ids.add(call.id)
        call.name, call.arguments = body.tools.decode_call(call.name, call.arguments)


def _serialize_provider_fields(fields: JsonObject) -> str:
    return orjson.dumps(fields).decode() if fields else ""
