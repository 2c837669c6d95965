"""The event stream of Anthropic's Messages API, and the signed IDs and thinking in it."""

import secrets
from collections.abc import Iterator
from typing import Any

from coterie.testing._apis.base import Completion, Events, JsonObject, ReplyStream, split_in_half
from coterie.testing._apis.signatures import Prefix, Signer

SIGNER = Signer("anthropic")
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}


def list_blocks(content: Any) -> list[JsonObject]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def iterate_blocks(body: JsonObject) -> Iterator[tuple[str, str, JsonObject]]:
    """Yield the path, the role and the value of each content block in the messages."""
    for message_index, message in enumerate(body["messages"]):
        for block_index, block in enumerate(list_blocks(message["content"])):
            yield f"messages.{message_index}.content.{block_index}", message["role"], block


def create_prefix(body: JsonObject) -> Prefix:
    system, tools = (
        [_remove_cache_control(block) for block in list_blocks(body.get(name) or ())]
        for name in ("system", "tools")
    )
    return Prefix(SIGNER, body["model"], system, tools)


def extend_prefix(prefix: Prefix, role: str, block: JsonObject) -> None:
    prefix.add(
        [role, _remove_cache_control(block)],
        is_output=role == "assistant",
        is_reasoning=block["type"] == "thinking",
    )


def _remove_cache_control(block: JsonObject) -> JsonObject:
    result = {key: value for key, value in block.items() if key != "cache_control"}
    if "content" in block:
        result["content"] = list(map(_remove_cache_control, list_blocks(block["content"])))
    return result


class AnthropicStream(ReplyStream):
    def _start(self, completion: Completion) -> Events:
        self._prefix = create_prefix(self._body)
        for _, role, block in iterate_blocks(self._body):
            extend_prefix(self._prefix, role, block)
        self._index = 0
        self._has_text = False
        self._has_reasoning = completion.has_reasoning_block
        message = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": self._body["model"],
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _build_input_usage(completion) | {"output_tokens": 1},
        }
        yield {"type": "message_start", "message": message}
        yield {"type": "ping"}
        if self._has_reasoning:
            yield self._open_block(type="thinking", thinking="", signature="")
            for delta in split_in_half(completion.reasoning):
                yield self._build_delta(type="thinking_delta", thinking=delta)
            signature = SIGNER.sign(self._prefix.digest, completion.reasoning)
            yield self._build_delta(type="signature_delta", signature=signature)
            yield self._close_block()

    def _add_text(self, text: str) -> Events:
        if not self._has_text:
            self._has_text = True
            yield self._open_block(type="text", text="")
        yield self._build_delta(type="text_delta", text=text)

    def _finish(self, completion: Completion) -> Events:
        if self._has_text:
            yield self._close_block()
        for name, arguments in completion.calls:
            call_id = self._prefix.create_call_id("toolu_", has_reasoning=self._has_reasoning)
            yield self._open_block(type="tool_use", id=call_id, name=name, input={})
            # The first delta is empty, and it is the only one of a call without arguments.
            for delta in ("", *split_in_half("" if arguments == "{}" else arguments)):
                yield self._build_delta(type="input_json_delta", partial_json=delta)
            yield self._close_block()
        stop_reason = _STOP_REASONS.get(completion.finish_reason, completion.finish_reason)
        output_usage = {
            "output_tokens": completion.output_tokens,
            "output_tokens_details": {"thinking_tokens": completion.reasoning_tokens},
        }
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason, "stop_sequence": None},
            "usage": _build_input_usage(completion) | output_usage,
        }
        yield {"type": "message_stop"}

    def _open_block(self, **block: Any) -> JsonObject:
        return {"type": "content_block_start", "index": self._index, "content_block": block}

    def _build_delta(self, **delta: Any) -> JsonObject:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def _close_block(self) -> JsonObject:
        self._index += 1
        return {"type": "content_block_stop", "index": self._index - 1}


def _build_input_usage(completion: Completion) -> JsonObject:
    cache_tokens = completion.cached_tokens + completion.cache_write_tokens
    return {
        "input_tokens": completion.input_tokens - cache_tokens,
        "cache_read_input_tokens": completion.cached_tokens,
        "cache_creation_input_tokens": completion.cache_write_tokens,
    }
