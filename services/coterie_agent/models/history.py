"""Converts a turn's events to messages for one model."""

import hashlib
from collections.abc import Iterator

import orjson

from coterie.v1.run_pb2 import ModelReplied, ToolCall, ToolFinished
from coterie_agent.models.messages import (
    AssistantMessage,
    Message,
    ToolCallPart,
    ToolResultMessage,
    UserMessage,
)
from coterie_agent.models.request import ModelRequest
from coterie_agent.models.wire_tools import WireTools

_UNTAGGED_API = "chat_completions/"


def iter_rounds(
    request: ModelRequest, provider_tag: str, tools: WireTools
) -> Iterator[list[Message]]:
    """Yield each reply with its tool results or its rejection.

    Opaque fields are kept only if they were issued under `provider_tag`.
    """
    results_by_call_id = {
        event.tool_finished.call_id: event.tool_finished
        for event in request.history
        if event.HasField("tool_finished")
    }
    for event in request.history:
        if not event.HasField("model_replied"):
            continue
        reply = event.model_replied
        is_from_other_model = _is_from_other_model(reply, provider_tag)
        calls = [_convert_call(call, is_from_other_model, tools) for call in reply.tool_calls]
        provider_fields = "" if is_from_other_model else reply.provider_fields
        messages: list[Message] = [
            AssistantMessage(reply.text, calls, provider_fields, is_from_other_model)
        ]
        for call, part in zip(reply.tool_calls, calls, strict=True):
            result = results_by_call_id.get(call.id) or _build_missing_result(reply)
            text = f"Error: {result.result}" if result.failed else result.result
            files = request.result_files.get(call.id, ())
            messages.append(ToolResultMessage(part.id, text, result.failed, files))
        if not calls:
            rejection = f"That reply was not accepted: {reply.rejection}\nReply again."
            messages.append(UserMessage(rejection))
        yield messages


def format_call_id(seed: bytes) -> str:
    """Return nine alphanumeric characters: the only id format that every provider accepts."""
    return "c" + hashlib.sha256(seed).hexdigest()[:8]


def _is_from_other_model(reply: ModelReplied, provider_tag: str) -> bool:
    if reply.provider_tag:
        return reply.provider_tag != provider_tag
    return not provider_tag.startswith(_UNTAGGED_API)


def _convert_call(call: ToolCall, is_from_other_model: bool, tools: WireTools) -> ToolCallPart:
    name, arguments = tools.encode_call(call.name, call.arguments)
    if is_from_other_model:
        return ToolCallPart(format_call_id(call.id.encode()), name, arguments)
    return ToolCallPart(call.id, name, arguments, orjson.loads(call.provider_fields or "{}"))


def _build_missing_result(reply: ModelReplied) -> ToolFinished:
    return ToolFinished(result=reply.rejection or "the call has no result", failed=True)
