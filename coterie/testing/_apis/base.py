"""The interface that each API implements."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

JsonObject: TypeAlias = dict[str, Any]
Events: TypeAlias = Iterator[JsonObject]


class InvalidRequestError(Exception):
    """A provider would answer the request with HTTP 400 and this message."""


@dataclass(slots=True)
class Completion:
    """A `Say` with its defaults resolved for one request."""

    text: str
    calls: Sequence[tuple[str, str]]
    """The name and the arguments of each tool call."""
    finish_reason: str
    reasoning: str
    has_reasoning_block: bool
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


class ReplyStream(ABC):
    """Builds the events of one reply, whose first text may be sent before the rest is known."""

    def __init__(self, body: JsonObject) -> None:
        self._body = body
        self._has_started = False

    def build_partial_events(self, completion: Completion, *text_parts: str) -> Events:
        """Yield the opening events unless they were sent, and then a delta per text part."""
        if not self._has_started:
            self._has_started = True
            yield from self._start(completion)
        for text in filter(None, text_parts):
            yield from self._add_text(text)

    def build_final_events(self, completion: Completion) -> Events:
        """Yield all the events that remain."""
        yield from self.build_partial_events(completion, *split_in_half(completion.text))
        yield from self._finish(completion)

    def build_error_event(self, error_body: JsonObject) -> JsonObject:
        """Convert the body of an HTTP error to the event that reports it in mid-stream."""
        return error_body

    @abstractmethod
    def _start(self, completion: Completion) -> Events:
        """Yield the events that precede the text, including the reasoning."""

    @abstractmethod
    def _add_text(self, text: str) -> Events: ...

    @abstractmethod
    def _finish(self, completion: Completion) -> Events:
        """Yield the tool calls, the finish reason and the usage."""


class Api(ABC):
    path: str
    stream_class: type[ReplyStream]
    stream_terminator = b""

    @abstractmethod
    def normalize(self, body: JsonObject) -> JsonObject:
        """Return the messages, tools, tool_choice and response_format, as in Chat Completions."""

    @abstractmethod
    def validate(self, body: JsonObject, headers: Mapping[str, str], chat_body: JsonObject) -> None:
        """Raise `InvalidRequestError` as the provider would. `chat_body` is from `normalize`."""

    def build_error_body(self, status: int, message: str) -> JsonObject:
        client_error_type = "rate_limit_error" if status == 429 else "invalid_request_error"
        error_type = "server_error" if status >= 500 else client_error_type
        return {"error": {"message": message, "type": error_type, "param": None, "code": None}}

    def encode_event(self, event: Mapping[str, Any]) -> bytes:
        name_line = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name_line}data: {json.dumps(event)}\n\n".encode()


def split_in_half(text: str) -> list[str]:
    """Split `text` into deltas, so that a client must concatenate them."""
    midpoint = len(text) // 2
    return [part for part in (text[:midpoint], text[midpoint:]) if part]
