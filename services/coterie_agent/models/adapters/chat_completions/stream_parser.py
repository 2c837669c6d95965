"""Interprets the chunks of a streamed chat completion."""

from collections.abc import Callable
from typing import Any

import orjson

from coterie_agent.models import finish_reasons
from coterie_agent.models.errors import ProviderHttpError
from coterie_agent.models.messages import JsonObject
from coterie_agent.models.stream_parser import StreamedToolCall, StreamParser, serialize_arguments
from coterie_agent.models.tool_call_repair import is_json_object
from coterie_agent.models.usage import TokenCounts, get_token_count

ROUND_TRIP_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")
"""Response fields that later requests send back unchanged, unless the server rejects them."""
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_STANDARD_CALL_KEYS = ("index", "id", "type", "function")
_STREAMED_DETAIL_KEYS = ("text", "summary")


class ChatStreamParser(StreamParser):
    def __init__(self, request_fields: JsonObject, on_text: Callable[[str], None]) -> None:
        super().__init__(request_fields, on_text)
        self._provider_field_deltas: dict[str, list[Any]] = {}

    @property
    def provider_fields(self) -> JsonObject:
        return {name: _merge_deltas(deltas) for name, deltas in self._provider_field_deltas.items()}

    @property
    def token_counts(self) -> TokenCounts:
        usage = self._raw_usage
        input_tokens = get_token_count(usage, "prompt_tokens")
        output_tokens = get_token_count(usage, "completion_tokens")
        reasoning_tokens = get_token_count(usage, "completion_tokens_details", "reasoning_tokens")
        # Gemini and xAI include reasoning tokens only in the total.
        unlisted_tokens = get_token_count(usage, "total_tokens") - input_tokens - output_tokens
        if input_tokens and unlisted_tokens > 0:
            output_tokens += unlisted_tokens
            reasoning_tokens = reasoning_tokens or unlisted_tokens
        return TokenCounts(
            input_tokens,
            output_tokens,
            get_token_count(usage, "prompt_tokens_details", "cached_tokens")
            or get_token_count(usage, "prompt_cache_hit_tokens"),
            get_token_count(usage, "prompt_tokens_details", "cache_write_tokens")
            or get_token_count(usage, "cache_creation_input_tokens"),
            reasoning_tokens,
        )

    def _handle_done_marker(self) -> None:
        super()._handle_done_marker()
        if self.output_bytes or self._unfiltered_chunks or self.tool_calls:
            self.finish_reason = self.finish_reason or "stop"

    def _parse_event(self, event: JsonObject) -> None:
        if not self.model_name:
            self._read_identity(event)
        if usage := event.get("usage"):
            self._raw_usage = dict(usage)
        if event.get("error") or event.get("object") == "error":
            raise ProviderHttpError.from_stream_event(event)
        if not (choices := event.get("choices")):
            return
        choice = choices[0]
        if choice.get("error"):
            raise ProviderHttpError.from_stream_event(choice)
        if delta := choice.get("delta"):
            content = delta.pop("content", None)
            if type(content) is str:
                self._unfiltered_chunks.append(content)
            elif content:
                self._unfiltered_chunks += [
                    str(part["text"]) for part in content if part["type"] == "text"
                ]
            delta.pop("role", None)
            if delta:
                self._parse_non_content_fields(delta)
        if finish_reason := choice.get("finish_reason"):
            self._set_finish_reason(finish_reason)
            # OpenRouter normalizes some of a provider's abnormal reasons to "stop".
            self._set_finish_reason(choice.get("native_finish_reason") or finish_reason)

    def _set_finish_reason(self, reason: str) -> None:
        """Keep the first abnormal reason. A filter's verdict can follow a normal one."""
        reason = reason.lower()
        if not self.finish_reason or (
            finish_reasons.is_abnormal(reason)
            and not finish_reasons.is_abnormal(self.finish_reason)
        ):
            self.finish_reason = reason

    def _parse_non_content_fields(self, delta: JsonObject) -> None:
        for name, value in delta.items():
            if not value:
                continue
            if name == "tool_calls":
                for call_delta in value:
                    self._parse_tool_call_delta(call_delta)
            elif name == "function_call":
                self._parse_tool_call_delta({"function": value})
            elif name == "refusal":
                self._unfiltered_chunks.append(str(value))
                self.finish_reason = "refusal"
            elif name in ROUND_TRIP_FIELDS:
                field_deltas = self._provider_field_deltas.setdefault(name, [])
                if field_deltas and type(field_deltas[0]) is not type(value):
                    raise TypeError(f"the type of {name} differs between chunks")
                field_deltas.append(value)
        # Some servers send the same reasoning under both field names.
        reasoning = next(filter(None, map(delta.get, _REASONING_FIELDS)), "")
        self.output_bytes += len(str(reasoning).encode())

    def _parse_tool_call_delta(self, delta: JsonObject) -> None:
        function = delta.get("function") or {}
        name = str(function.get("name") or "")
        arguments = serialize_arguments(function.get("arguments") or "")
        index, call_id = delta.get("index"), str(delta.get("id") or "")
        call = self._find_continued_call(index, call_id, name, arguments)
        call = call or self._add_tool_call(StreamedToolCall(index))
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        if arguments:
            if _restates_arguments(call, arguments):
                self.output_bytes -= len(call.arguments.encode())
                call.argument_fragments.clear()
            call.argument_fragments.append(arguments)
            self.output_bytes += len(arguments.encode())
        call.provider_fields |= {
            key: value for key, value in delta.items() if value and key not in _STANDARD_CALL_KEYS
        }

    def _find_continued_call(
        self, index: int | None, call_id: str, name: str, arguments: str
    ) -> StreamedToolCall | None:
        """Return the call that a delta continues, or `None` if the delta starts a new call.

        Servers omit, repeat and reuse both indexes and ids, so neither is sufficient alone.
        """
        candidates = [call for call in reversed(self.tool_calls) if index in (None, call.index)]
        call = next((call for call in candidates if call_id and call.id == call_id), None)
        if call is None:
            if not candidates or (call_id and candidates[0].id and (name or not arguments)):
                return None
            call = candidates[0]
        if not (name and call.name):
            return call
        if name != call.name:
            is_name_fragment = call.id and not call_id and not call.argument_fragments
            return call if is_name_fragment else None
        starts_new_object = arguments.lstrip().startswith("{") and is_json_object(call.arguments)
        if starts_new_object and not _restates_arguments(call, arguments):
            return call if call.arguments == "{}" and call_id else None
        return call


def _restates_arguments(call: StreamedToolCall, arguments: str) -> bool:
    """Whether `arguments` is the complete object of which `call` has all or a nonempty start."""
    # The bound keeps a stream of many small objects linear.
    if not (0 < len(call.argument_fragments) <= 2 * len(arguments) and is_json_object(arguments)):
        return False
    received = call.arguments
    if is_json_object(received):
        return bool(orjson.loads(received) == orjson.loads(arguments))
    # After a colon, the object could also be a nested value.
    return arguments.startswith(received) and not received.rstrip().endswith((":", "[", ","))


def _merge_deltas(deltas: list[Any]) -> Any:
    if isinstance(deltas[0], str):
        return "".join(deltas)
    if isinstance(deltas[0], list):
        return _merge_fragments([item for delta in deltas for item in delta])
    return deltas[-1]


def _merge_fragments(fragments: list[Any]) -> list[Any]:
    """Join the fragments of each `reasoning_details` entry, which share a type and an index."""
    groups: dict[object, list[Any]] = {}
    for position, fragment in enumerate(fragments):
        # Encrypted entries are complete, and several can have the same index.
        is_partial = isinstance(fragment, dict) and "index" in fragment and "data" not in fragment
        key = str((fragment.get("type"), fragment["index"])) if is_partial else position
        groups.setdefault(key, []).append(fragment)
    return [group[0] if len(group) == 1 else _join_fragments(group) for group in groups.values()]


def _join_fragments(fragments: list[JsonObject]) -> JsonObject:
    entry = dict(fragments[0])
    for fragment in fragments:
        entry |= {key: value for key, value in fragment.items() if value}
    for key in entry.keys() & _STREAMED_DETAIL_KEYS:
        entry[key] = "".join(str(fragment.get(key) or "") for fragment in fragments)
    return entry
