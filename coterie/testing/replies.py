"""The replies that a script can contain."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from coterie.testing._apis.base import Completion
from coterie.testing._apis.chat_completions import build_chunk
from coterie.testing._apis.registry import APIS
from coterie.testing.requests import Request

_CHARACTERS_PER_TOKEN = 4


def chunk(finish_reason: str | None = None, **delta: Any) -> dict[str, Any]:
    """Build one stream chunk for `Chunks`, such as `chunk(content="Hi")` or `chunk("stop")`.

    Args:
        finish_reason: The choice's `finish_reason`.
        **delta: The fields of the choice's `delta`.

    Returns:
        A Chat Completions chunk with one choice.
    """
    return build_chunk(finish_reason, **delta)


class Call:
    """A tool call, such as `Call("add", a=1, b=2)`.

    Args:
        name: The tool's name.
        raw_arguments: Text to send verbatim instead of `arguments`, such as malformed JSON.
        **arguments: The tool's arguments, which are sent as JSON.

    Raises:
        TypeError: `arguments` cannot be serialized as JSON.
    """

    def __init__(self, name: str, raw_arguments: str | None = None, /, **arguments: Any) -> None:
        self.name = name
        self.arguments = json.dumps(arguments) if raw_arguments is None else raw_arguments


@dataclass
class Say:
    """A successful reply, with control over its finish reason and token usage.

    Args:
        text: The message content.
        calls: The tool calls, which follow the text.
        finish_reason: Defaults to `tool_calls` if there are calls, and otherwise to `stop`.
            These two, `length` and `content_filter` are translated to the request's API, and any
            other value is sent verbatim.
        input_tokens: The reported input tokens, including cache reads and writes. Defaults to one
            per four characters, plus one, plus `cached_tokens` and `cache_write_tokens`.
        output_tokens: The reported output tokens, including reasoning. Defaults to one per four
            characters, plus one, plus `reasoning_tokens`.
        reasoning: The reasoning text. On Responses and Anthropic, a reply with tool calls has a
            reasoning block even if this is empty.
        cached_tokens: The input tokens that were read from the cache.
        cache_write_tokens: The input tokens that were written to the cache.
        reasoning_tokens: The output tokens that were spent on reasoning.

    Raises:
        ValueError: `input_tokens` is less than `cached_tokens` plus `cache_write_tokens`.
    """

    text: str = ""
    calls: Sequence[Call] = ()
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    _: KW_ONLY
    reasoning: str = ""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __post_init__(self) -> None:
        cache_tokens = self.cached_tokens + self.cache_write_tokens
        if cache_tokens and self.input_tokens is not None and self.input_tokens < cache_tokens:
            raise ValueError(
                f"input_tokens is {self.input_tokens}, but it must include cached_tokens and "
                f"cache_write_tokens, which total {cache_tokens}"
            )

    def build_chunks(self, request: Request) -> list[dict[str, Any]]:
        """Build the stream for this reply, for example to edit it and send it with `Chunks`.

        Args:
            request: The request, which supplies the API, the model's name and the prompt's length.

        Returns:
            The events of the reasoning, the text, the tool calls, the finish reason and the usage.
        """
        stream = APIS[request.api].stream_class(request.body)
        return list(stream.build_final_events(build_completion(self, request)))


def build_completion(reply: Say, request: Request) -> Completion:
    """Resolve the defaults of `reply` for `request`."""
    output_text = reply.text + "".join(call.arguments for call in reply.calls)
    cache_tokens = reply.cached_tokens + reply.cache_write_tokens
    return Completion(
        text=reply.text,
        calls=[(call.name, call.arguments) for call in reply.calls],
        finish_reason=reply.finish_reason or ("tool_calls" if reply.calls else "stop"),
        reasoning=reply.reasoning,
        has_reasoning_block=bool(reply.reasoning or reply.calls),
        input_tokens=_resolve_token_count(reply.input_tokens, request.text, cache_tokens),
        output_tokens=_resolve_token_count(
            reply.output_tokens, output_text, reply.reasoning_tokens
        ),
        cached_tokens=reply.cached_tokens,
        cache_write_tokens=reply.cache_write_tokens,
        reasoning_tokens=reply.reasoning_tokens,
    )


def _resolve_token_count(explicit_count: int | None, text: str, extra_count: int) -> int:
    if explicit_count is not None:
        return explicit_count
    return len(text) // _CHARACTERS_PER_TOKEN + 1 + extra_count


@dataclass
class HttpError:
    """An HTTP error response.

    Args:
        status: The HTTP status code.
        body: A string is sent as the `message` of the API's error object. A dict or a list is
            sent as the whole JSON body.
        headers: Response headers, such as `Retry-After`.
    """

    status: int
    body: str | Mapping[str, Any] | list[Any] = "scripted error"
    headers: Mapping[str, str] = field(default_factory=dict)


class Chunks:
    """A stream of exactly these chunks, followed by `[DONE]` on Chat Completions.

    Args:
        *chunks: A dict is sent as one server-sent event, which its `type` names on Responses and
            Anthropic. Bytes are sent verbatim, without framing.
    """

    def __init__(self, *chunks: Mapping[str, Any] | bytes) -> None:
        self.chunks = chunks


@dataclass
class Broken:
    """A stream whose connection closes before the reply is complete.

    Args:
        text: The content to send before closing.
    """

    text: str = "The reply beg"


class Held:
    """A reply that is withheld until `release` is called.

    Args:
        reply: The reply to send after the release.
        first: Content to stream immediately, before waiting. If `reply` is an `HttpError`, it then
            arrives as an error event in the stream.

    Attributes:
        arrived: A `threading.Event` that is set when the request starts waiting.
        hung_up: A `threading.Event` that is set if the client disconnects while it waits.
        released: A `threading.Event` that is set by `release`.
    """

    def __init__(self, reply: "Reply" = "", *, first: str = "") -> None:
        self.reply = reply
        self.first = first
        self.arrived = threading.Event()
        self.hung_up = threading.Event()
        self.released = threading.Event()

    def release(self) -> None:
        """Send the reply to the requests that are waiting, and to any later ones."""
        self.released.set()


Reply: TypeAlias = (
    str
    | dict[str, Any]
    | Call
    | list[Call]
    | Say
    | HttpError
    | Chunks
    | Broken
    | Held
    | Callable[[Request], "Reply"]
)
"""Any scripted reply. A dict is sent as JSON text, and a function is called for each request."""
