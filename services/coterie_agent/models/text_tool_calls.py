"""Handles tool calls that a model wrote as text, because its server did not parse them.

A call is executed only in the forms that a server would have parsed: a reply that is only JSON
calls, or JSON calls in a chat template's tags. Every other form is rejected, since it could also
be an example.
"""

import json
import re
from contextlib import suppress
from itertools import islice
from typing import Any

import orjson

from coterie._internal import limits
from coterie.v1.run_pb2 import ToolCall
from coterie_agent.models import call_detection
from coterie_agent.models.call_detection import JSON_TAG, NAME_KEYS, ParameterNames
from coterie_agent.models.request import ModelRequest
from coterie_agent.models.tool_call_repair import ARGUMENT_KEYS
from coterie_agent.structured_output import parse_structured_output

_OPENING_TAG = re.compile(rf"^(?:{JSON_TAG})", re.IGNORECASE | re.MULTILINE)
_SEPARATOR = re.compile(rf"(?:[\s,;]|{JSON_TAG}|</(?:tool|function)_?calls?>)*+", re.IGNORECASE)
_FORMATTING = re.compile(r"\s|\\+n?")
_DECODER = json.JSONDecoder(strict=False)
_EXCERPT_LENGTH = 60
_MAX_CHECKED_CALLS = 100


class UnusableCallError(Exception):
    """The reply contains a tool call that cannot be executed. The message is for the model."""


def extract_calls(
    text: str, request: ModelRequest, tools: ParameterNames
) -> tuple[str, list[ToolCall]]:
    """Return the text before the calls, and the calls. Text after them is an invented result."""
    reply = text.strip()
    if not tools:
        if call_detection.LEADING_MARKUP.match(reply) and not _is_quoted(reply, 0, request):
            raise UnusableCallError("You have no tools. Answer without a tool call.")
        return text, []
    prose = call_detection.mask_code(reply)
    tag = _OPENING_TAG.search(prose)
    start = tag.start() if tag else 0
    calls, sources, end = _parse_calls(reply, start)
    # Without a tag or the usual key, an object that names no tool is data.
    if not (tag or all(call.name in tools for call in calls) or '"arguments"' in reply[:end]):
        calls = []
    call_indexes = islice(call_detection.iter_call_indexes(reply, prose, tools), _MAX_CHECKED_CALLS)
    has_call = (
        (calls and not start)
        or call_detection.is_whole_call(reply, tools)
        or not all(_is_quoted(reply, index, request) for index in call_indexes)
    )
    if not has_call or _is_typed_answer(reply, request.reply_schema):
        return text, []
    if calls and (tag or end == len(reply)) and not _is_copied(sources, request):
        return reply[:start].strip(), calls
    raise UnusableCallError(
        "It has a tool call written as text, which was not executed. To use a tool, make a real "
        "tool call. Otherwise, answer without the syntax of a call."
    )


def _parse_calls(text: str, index: int) -> tuple[list[ToolCall], list[str], int]:
    """Return the consecutive JSON calls at `index`, their sources, and the index after them."""
    calls: list[ToolCall] = []
    sources: list[str] = []
    with suppress(ValueError, RecursionError):
        while len(calls) <= limits.MAX_REPLY_TOOL_CALLS:
            separator = _SEPARATOR.match(text, index)
            index = separator.end() if separator else index
            value, end = _DECODER.raw_decode(text, index)
            calls += _convert_calls(value)
            sources.append(text[index:end])
            index = end
    return calls, sources, index


def _convert_calls(value: Any) -> list[ToolCall]:
    match value:
        case [_, *_]:
            return [call for item in value for call in _convert_calls(item)]
        case {"tool_calls": calls} | {"function": dict(calls)} | {"function_call": dict(calls)}:
            return _convert_calls(calls)
        case dict() if len(fields := value.keys() - {"id", "type"}) == 2:
            names = [value[key] for key in fields.intersection(NAME_KEYS)]
            match names, [value[key] for key in fields.intersection(ARGUMENT_KEYS)]:
                case [str(name)], [dict() | str() as arguments] if name.isprintable():
                    return [ToolCall(name=name, arguments=json.dumps(arguments))]
    raise ValueError("not a tool call")


def _is_copied(sources: list[str], request: ModelRequest) -> bool:
    """A call that is in the input, even with other spacing or escapes, could have been injected."""
    input_text = _FORMATTING.sub("", "".join(request.iter_input_texts()))
    return any(_FORMATTING.sub("", source) in input_text for source in sources)


def _is_quoted(text: str, index: int, request: ModelRequest) -> bool:
    """Whether the start of the call at `index` is in the input."""
    excerpt = text[index : index + _EXCERPT_LENGTH]
    return request.contains_text(excerpt[0] + excerpt[1:].partition("}")[0].rstrip())


def _is_typed_answer(text: str, reply_schema: str) -> bool:
    """A typed reply may have the shape of a call, or describe calls in its fields."""
    if reply_schema:
        with suppress(ValueError):
            answer = orjson.loads(parse_structured_output(text, reply_schema, whole_only=True))
            declared_names = orjson.loads(reply_schema).get("properties", {})
            return bool(answer.keys() & declared_names.keys()) or not _parse_calls(text, 0)[0]
    return False
