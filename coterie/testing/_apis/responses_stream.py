"""The event stream of OpenAI's Responses API, and the signed IDs and reasoning in it."""

import itertools
import secrets
import time
from functools import partial
from typing import Any

from coterie.testing._apis.base import Completion, Events, JsonObject, ReplyStream, split_in_half
from coterie.testing._apis.signatures import Prefix, Signer

SIGNER = Signer("responses")
_INCOMPLETE_REASONS = {"stop": None, "tool_calls": None, "length": "max_output_tokens"}


def list_input_items(body: JsonObject) -> list[JsonObject]:
    items = body.get("input") or []
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    return [{"type": "message", **item} for item in items]


def is_output_item(item: JsonObject) -> bool:
    return item["type"] in ("reasoning", "function_call") or item.get("role") == "assistant"


def create_prefix(body: JsonObject) -> Prefix:
    return Prefix(SIGNER, body["model"], body.get("instructions"), body.get("tools"))


def find_required_reasoning_id(item_id: str) -> str | None:
    """Return the ID of the reasoning item that the stream issued with `item_id`, if any."""
    payload = SIGNER.verify(item_id)
    return payload and f"rs_{payload.split('_')[1]}"


class ResponsesStream(ReplyStream):
    def build_error_event(self, error_body: JsonObject) -> JsonObject:
        error = error_body.get("error", error_body)
        fields = {name: error.get(name) for name in ("code", "message", "param")}
        return self._build_event("error", **fields)

    def _start(self, completion: Completion) -> Events:
        self._nonce = secrets.token_hex(8)
        self._created_at = int(time.time())
        self._sequence_numbers = itertools.count()
        self._output: list[JsonObject] = []
        self._text = ""
        self._phase = _get_phase(completion)
        self._has_reasoning = completion.has_reasoning_block
        for event_type in ("response.created", "response.in_progress"):
            yield self._build_event(event_type, response=self._build_response("in_progress"))
        if self._has_reasoning:
            yield from self._add_reasoning(completion.reasoning)

    def _add_reasoning(self, text: str) -> Events:
        item_id = f"rs_{self._nonce}"
        yield self._open_item(id=item_id, type="reasoning", summary=[])
        part = {"type": "summary_text", "text": text}
        if text:
            build_event = partial(self._build_item_event, summary_index=0)
            yield build_event("reasoning_summary_part.added", part=part | {"text": ""})
            for delta in split_in_half(text):
                yield build_event("reasoning_summary_text.delta", delta=delta)
            yield build_event("reasoning_summary_text.done", text=text)
            yield build_event("reasoning_summary_part.done", part=part)
        yield self._close_item(
            summary=[part] if text else [],
            encrypted_content=SIGNER.sign(f"gAAAAA{secrets.token_hex(8)}", item_id),
        )

    def _add_text(self, text: str) -> Events:
        if not self._text:
            yield self._open_item(
                id=self._create_item_id("msg"),
                type="message",
                role="assistant",
                status="in_progress",
                phase=self._phase,
                content=[],
            )
            yield self._build_item_event(
                "content_part.added", content_index=0, part=_build_text_part("")
            )
        self._text += text
        yield self._build_item_event("output_text.delta", content_index=0, delta=text, logprobs=[])

    def _finish(self, completion: Completion) -> Events:
        reason = _INCOMPLETE_REASONS.get(completion.finish_reason, completion.finish_reason)
        status = "incomplete" if reason else "completed"
        if self._text:
            part = _build_text_part(self._text)
            yield self._build_item_event(
                "output_text.done", content_index=0, text=self._text, logprobs=[]
            )
            yield self._build_item_event("content_part.done", content_index=0, part=part)
            yield self._close_item(
                status="completed" if completion.calls else status,
                phase=_get_phase(completion),
                content=[part],
            )
        if completion.calls:
            yield from self._add_calls(completion, status)
        usage = {
            "input_tokens": completion.input_tokens,
            "input_tokens_details": {
                "cached_tokens": completion.cached_tokens,
                "cache_write_tokens": completion.cache_write_tokens,
            },
            "output_tokens": completion.output_tokens,
            "output_tokens_details": {"reasoning_tokens": completion.reasoning_tokens},
            "total_tokens": completion.input_tokens + completion.output_tokens,
        }
        details = {"reason": reason} if reason else None
        response = self._build_response(status) | {"usage": usage, "incomplete_details": details}
        yield self._build_event(f"response.{status}", response=response)

    def _add_calls(self, completion: Completion, last_status: str) -> Events:
        prefix = create_prefix(self._body)
        for item in list_input_items(self._body):
            prefix.add(item, is_output=is_output_item(item))
        for number, (name, arguments) in enumerate(completion.calls, 1):
            yield self._open_item(
                id=self._create_item_id("fc"),
                type="function_call",
                status="in_progress",
                call_id=prefix.create_call_id("call_", has_reasoning=self._has_reasoning),
                name=name,
                arguments="",
            )
            for delta in split_in_half(arguments):
                yield self._build_item_event("function_call_arguments.delta", delta=delta)
            yield self._build_item_event("function_call_arguments.done", arguments=arguments)
            status = last_status if number == len(completion.calls) else "completed"
            yield self._close_item(status=status, arguments=arguments)

    def _create_item_id(self, id_prefix: str) -> str:
        item_id = f"{id_prefix}_{self._nonce}_{len(self._output)}"
        return SIGNER.sign(item_id) if self._has_reasoning else item_id

    def _open_item(self, **item: Any) -> JsonObject:
        self._item = item
        index = len(self._output)
        return self._build_event("response.output_item.added", output_index=index, item=item)

    def _close_item(self, **final_fields: Any) -> JsonObject:
        index, item = len(self._output), self._item | final_fields
        self._output.append(item)
        return self._build_event("response.output_item.done", output_index=index, item=item)

    def _build_item_event(self, name: str, **fields: Any) -> JsonObject:
        return self._build_event(
            f"response.{name}", item_id=self._item["id"], output_index=len(self._output), **fields
        )

    def _build_event(self, event_type: str, **fields: Any) -> JsonObject:
        return {"type": event_type, "sequence_number": next(self._sequence_numbers), **fields}

    def _build_response(self, status: str) -> JsonObject:
        return {
            "id": f"resp_{self._nonce}",
            "object": "response",
            "created_at": self._created_at,
            "model": self._body["model"],
            "status": status,
            "output": list(self._output),
            "tools": self._body.get("tools") or [],
            "tool_choice": self._body.get("tool_choice", "auto"),
            "parallel_tool_calls": self._body.get("parallel_tool_calls", True),
            **dict.fromkeys(("error", "incomplete_details", "usage")),
        }


def _get_phase(completion: Completion) -> str:
    return "commentary" if completion.calls else "final_answer"


def _build_text_part(text: str) -> JsonObject:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
