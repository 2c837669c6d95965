"""OpenAI's Chat Completions API, as compatible servers implement it."""

import json
import secrets
import time
from collections.abc import Mapping
from typing import Any

from coterie.testing._apis.base import Api, Completion, Events, JsonObject, ReplyStream
from coterie.testing._apis.content import simplify_content
from coterie.testing._apis.validation import Rules, check_conversation, require

# Compatible servers define extra fields, including `reasoning`, `thinking` and `cache_control`.
_OTHER_API_FIELDS = {
    *("input", "instructions", "max_output_tokens", "text", "include", "previous_response_id"),
    *("system", "output_config", "stop_sequences"),
}
_PART_TYPES_BY_ROLE = {
    "system": ("text",),
    "developer": ("text",),
    "user": ("text", "image_url", "input_audio", "file"),
    "assistant": ("text", "refusal"),
    "tool": ("text",),
}
_RULES = Rules(
    call_id_pattern="^.{1,40}$",
    missing_result=(
        "An assistant message with 'tool_calls' must be followed by tool messages responding to "
        "each 'tool_call_id'. The following tool_call_ids did not have response messages: {}"
    ),
    orphan_result=(
        "Invalid parameter: 'tool_call_id' of {!r} not found in 'tool_calls' of previous message."
    ),
)


def build_chunk(finish_reason: str | None = None, **delta: Any) -> JsonObject:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


class _ChatStream(ReplyStream):
    def _start(self, completion: Completion) -> Events:
        self._common_fields = {
            "id": "chatcmpl-scripted",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": self._body["model"],
        }
        self._first_delta = {"role": "assistant"}
        if completion.reasoning:
            yield self._build_chunk(reasoning_content=completion.reasoning)

    def _add_text(self, text: str) -> Events:
        yield self._build_chunk(content=text)

    def _finish(self, completion: Completion) -> Events:
        for index, (name, arguments) in enumerate(completion.calls):
            call_id = f"call_{secrets.token_hex(6)}"
            for call_delta in (
                {"type": "function", "id": call_id, "function": {"name": name, "arguments": ""}},
                {"function": {"arguments": arguments}},
            ):
                yield self._build_chunk(tool_calls=[{"index": index, **call_delta}])
        yield self._build_chunk(completion.finish_reason)
        usage = {
            "prompt_tokens": completion.input_tokens,
            "completion_tokens": completion.output_tokens,
            "total_tokens": completion.input_tokens + completion.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": completion.cached_tokens,
                "cache_write_tokens": completion.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": completion.reasoning_tokens},
        }
        yield self._common_fields | {"choices": [], "usage": usage}

    def _build_chunk(self, finish_reason: str | None = None, **delta: Any) -> JsonObject:
        delta, self._first_delta = self._first_delta | delta, {}
        return self._common_fields | build_chunk(finish_reason, **delta)


class ChatCompletionsApi(Api):
    path = "/v1/chat/completions"
    stream_class = _ChatStream
    stream_terminator = b"data: [DONE]\n\n"

    def normalize(self, body: JsonObject) -> JsonObject:
        messages = [
            message | {"content": simplify_content(message["content"])}
            if isinstance(message.get("content"), list)
            else message
            for message in body.get("messages", [])
        ]
        return body | {"messages": messages}

    def validate(self, body: JsonObject, headers: Mapping[str, str], chat_body: JsonObject) -> None:
        foreign_fields = ", ".join(sorted(body.keys() & _OTHER_API_FIELDS))
        require(not foreign_fields, f"Unrecognized request argument supplied: {foreign_fields}")
        require(body.get("messages"), "Missing required parameter: 'messages'.")
        require(body.get("tools") != [], "Invalid 'tools': empty array.")
        for index, message in enumerate(body["messages"]):
            _check_message(message, f"messages[{index}]")
        check_conversation(chat_body, _RULES)

    def encode_event(self, event: Mapping[str, Any]) -> bytes:
        return f"data: {json.dumps(event)}\n\n".encode()


def _check_message(message: JsonObject, path: str) -> None:
    role, content = message["role"], message.get("content")
    require(role in _PART_TYPES_BY_ROLE, f"Invalid value for '{path}.role': {role!r}.")
    if content and isinstance(content, list):
        for part in content:
            require(
                part["type"] in _PART_TYPES_BY_ROLE[role],
                f"Invalid '{path}.content': type {part['type']!r} is not allowed in role {role!r}.",
            )
    else:
        require(
            isinstance(content, str) or message.get("tool_calls"),
            f"Invalid value for '{path}.content': expected a string, got {json.dumps(content)}.",
        )
