"""Incrementally parses a streamed reply. Each API's subclass interprets the events."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from coterie._internal import limits
from coterie_agent.models.errors import ProviderHttpError, TooManyCallsError
from coterie_agent.models.messages import JsonObject
from coterie_agent.models.reasoning_filter import ReasoningFilter
from coterie_agent.models.usage import TokenCounts

# A JSON escape can expand one byte to six, and a whole reply may arrive in one line.
_MAX_LINE_BYTES = 6 * limits.MAX_REPLY_BYTES + limits.MIB


class MalformedStreamError(Exception):
    """The response is not a valid stream of the API's events."""


@dataclass(slots=True)
class StreamedToolCall:
    index: int | None = None
    id: str = ""
    name: str = ""
    argument_fragments: list[str] = field(default_factory=list)
    provider_fields: JsonObject = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        return "".join(self.argument_fragments)


class StreamParser(ABC):
    """Accumulates one reply. Each `feed_bytes` call invokes `on_text` at most once."""

    def __init__(self, request_fields: JsonObject, on_text: Callable[[str], None]) -> None:
        self.response_id = ""
        self.model_name = ""
        self.finish_reason = ""
        self.tool_calls: list[StreamedToolCall] = []
        self.output_bytes = 0
        """The size of the model's output, including reasoning and tool call arguments."""
        self.is_done = False
        self._request_fields = request_fields
        self._raw_usage: JsonObject = {}
        self._on_text = on_text
        self._is_error_event = False
        self._reasoning_filter = ReasoningFilter()
        self._partial_line = bytearray()
        self._unfiltered_chunks: list[str] = []
        self._text_chunks: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._text_chunks)

    @property
    @abstractmethod
    def provider_fields(self) -> JsonObject:
        """What a later request must send back with this reply."""

    @property
    @abstractmethod
    def token_counts(self) -> TokenCounts: ...

    @abstractmethod
    def _parse_event(self, event: JsonObject) -> None:
        """Update the reply, or raise `ProviderHttpError` for an error event."""

    def feed_bytes(self, data: bytes) -> None:
        complete_lines, newline, remainder = data.rpartition(b"\n")
        if not newline:
            self._partial_line += remainder
            if len(self._partial_line) > _MAX_LINE_BYTES:
                raise MalformedStreamError(f"a line exceeds {_MAX_LINE_BYTES} bytes")
            return
        lines = (bytes(self._partial_line) + complete_lines).splitlines()
        self._partial_line = bytearray(remainder)
        try:
            for line in filter(None, lines):
                if not line.startswith(b"data:"):
                    self._parse_other_line(line)
                elif self._is_error_event:
                    raise ProviderHttpError.from_stream_event(orjson.loads(line[5:]))
                elif len(line) > 14 or line[5:].strip() not in (b"[DONE]", b""):
                    self._parse_event(orjson.loads(line[5:]))
                elif line[5:].strip():
                    self._handle_done_marker()
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise MalformedStreamError(f"cannot parse a chunk ({error})") from None
        finally:
            text = "".join(self._unfiltered_chunks)
            self._unfiltered_chunks.clear()
            self.output_bytes += len(text.encode())
        if text:
            self._emit_text(self._reasoning_filter.filter_chunk(text))

    def feed_eof(self) -> None:
        if self._partial_line:
            self.feed_bytes(b"\n")
        self._emit_text(self._reasoning_filter.flush())

    def _parse_other_line(self, line: bytes) -> None:
        if line.startswith(b"event:"):
            self._is_error_event = line[6:].strip() == b"error"
        elif line.startswith(b"error:"):  # Older versions of llama.cpp.
            raise ProviderHttpError.from_stream_event(orjson.loads(line[6:]))

    def _handle_done_marker(self) -> None:
        self.is_done = True

    def _read_identity(self, response: JsonObject) -> None:
        self.response_id = str(response.get("id") or self.response_id)
        self.model_name = str(response.get("model") or self.model_name)

    def _add_tool_call(self, call: StreamedToolCall) -> StreamedToolCall:
        if len(self.tool_calls) >= limits.MAX_REPLY_TOOL_CALLS:
            raise TooManyCallsError
        self.tool_calls.append(call)
        return call

    def _emit_text(self, text: str) -> None:
        if text:
            self._text_chunks.append(text)
            self._on_text(text)


def serialize_arguments(arguments: object) -> str:
    """Some servers send a call's arguments as a JSON value instead of a string."""
    return arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
