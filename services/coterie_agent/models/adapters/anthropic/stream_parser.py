"""Interprets the events of a streamed message."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from coterie_agent.models.adapters.anthropic.prefix_digest import PrefixDigest
from coterie_agent.models.errors import ProviderHttpError
from coterie_agent.models.messages import JsonObject
from coterie_agent.models.stream_parser import StreamedToolCall, StreamParser, serialize_arguments
from coterie_agent.models.usage import TokenCounts, get_token_count

_DELTA_KEYS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


@dataclass(slots=True)
class _StreamedBlock:
    initial_fields: JsonObject
    fragments: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def join_field(self, key: str) -> str:
        return str(self.initial_fields.get(key) or "") + "".join(self.fragments[key])


class AnthropicStreamParser(StreamParser):
    def __init__(self, request_fields: JsonObject, on_text: Callable[[str], None]) -> None:
        super().__init__(request_fields, on_text)
        self._blocks: dict[int, _StreamedBlock] = {}

    @property
    def provider_fields(self) -> JsonObject:
        blocks = list(filter(None, map(_prepare_for_replay, self._blocks.values())))
        if not (self.tool_calls and any("thinking" in block["type"] for block in blocks)):
            return {}
        return {"blocks": blocks, "prefix_digest": PrefixDigest(self._request_fields).to_hex()}

    @property
    def token_counts(self) -> TokenCounts:
        usage = self._raw_usage
        cached_tokens = get_token_count(usage, "cache_read_input_tokens")
        cache_write_tokens = get_token_count(usage, "cache_creation_input_tokens")
        return TokenCounts(
            get_token_count(usage, "input_tokens") + cached_tokens + cache_write_tokens,
            # Until the end, the count covers only the first tokens.
            get_token_count(usage, "output_tokens") if self.finish_reason else 0,
            cached_tokens,
            cache_write_tokens,
            get_token_count(usage, "output_tokens_details", "thinking_tokens"),
            get_token_count(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        )

    def _parse_event(self, event: JsonObject) -> None:
        match event.get("type", "error" if event.get("error") else ""):
            case "content_block_delta":
                self._parse_delta(self._blocks[event["index"]], event["delta"])
            case "content_block_start":
                self._start_block(event["index"], dict(event["content_block"]))
            case "message_start":
                self._read_identity(event["message"])
                self._raw_usage = dict(event["message"].get("usage") or {})
            case "message_delta":
                usage = event.get("usage") or {}
                self._raw_usage |= {key: value for key, value in usage.items() if value}
                self.finish_reason = str(event["delta"].get("stop_reason") or self.finish_reason)
            case "message_stop":
                self.is_done = True
                self.finish_reason = self.finish_reason or "end_turn"
            case "error":
                raise ProviderHttpError.from_stream_event(event)

    def _start_block(self, index: int, fields: JsonObject) -> None:
        self._blocks[index] = block = _StreamedBlock(fields)
        if fields["type"] == "text":
            self._unfiltered_chunks.append(block.join_field("text"))
        elif fields["type"] == "tool_use":
            fragments = block.fragments["partial_json"]
            if arguments := fields.get("input"):
                fragments.append(serialize_arguments(arguments))
            call_id, name = str(fields.get("id") or ""), str(fields.get("name") or "")
            self._add_tool_call(StreamedToolCall(index, call_id, name, fragments))

    def _parse_delta(self, block: _StreamedBlock, delta: JsonObject) -> None:
        if not (key := _DELTA_KEYS.get(delta["type"])):
            return
        block.fragments[key].append(fragment := str(delta[key]))
        if key == "text":
            self._unfiltered_chunks.append(fragment)
        elif key != "signature":
            self.output_bytes += len(fragment.encode())


def _prepare_for_replay(block: _StreamedBlock) -> JsonObject | None:
    match block.initial_fields["type"]:
        case "thinking":
            return block.initial_fields | {
                key: block.join_field(key) for key in ("thinking", "signature")
            }
        case "redacted_thinking":
            return block.initial_fields
        case "tool_use":
            return {"type": "tool_use"}  # The journal has the call already.
        case "text" if block.join_field("text").strip():
            return {"type": "text", "text": block.join_field("text")}
    return None
