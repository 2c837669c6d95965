"""Interprets the events of a streamed response."""

from collections.abc import Callable

from coterie_agent.models import finish_reasons
from coterie_agent.models.errors import ProviderHttpError
from coterie_agent.models.messages import JsonObject
from coterie_agent.models.stream_parser import StreamedToolCall, StreamParser, serialize_arguments
from coterie_agent.models.usage import TokenCounts, get_token_count


class ResponsesStreamParser(StreamParser):
    def __init__(self, request_fields: JsonObject, on_text: Callable[[str], None]) -> None:
        super().__init__(request_fields, on_text)
        self._items: list[JsonObject] = []
        self._answer: str | None = None
        self._has_streamed_text = False
        self._has_refusal = False

    @property
    def text(self) -> str:
        return super().text if self._answer is None else self._answer

    @property
    def provider_fields(self) -> JsonObject:
        if not self.tool_calls:
            return {}
        items = [
            item
            for item in self._items
            if item["type"] != "reasoning" or item.get("encrypted_content")
        ]
        # Reasoning must be followed by the item that it produced.
        while items[-1]["type"] == "reasoning":
            items.pop()
        # Without its reasoning, an item's id refers to something that the server did not store.
        omitted_keys = () if len(items) == len(self._items) else ("id",)
        return {"items": [_prepare_for_replay(item, omitted_keys) for item in items]}

    @property
    def token_counts(self) -> TokenCounts:
        usage = self._raw_usage
        return TokenCounts(
            get_token_count(usage, "input_tokens"),
            get_token_count(usage, "output_tokens"),
            get_token_count(usage, "input_tokens_details", "cached_tokens"),
            get_token_count(usage, "input_tokens_details", "cache_write_tokens"),
            get_token_count(usage, "output_tokens_details", "reasoning_tokens"),
        )

    def _parse_event(self, event: JsonObject) -> None:
        match event.get("type", "error" if event.get("error") else ""):
            case "response.output_text.delta":
                self._unfiltered_chunks.append(str(event["delta"]))
                self._has_streamed_text = True
            case "response.output_item.done":
                self._add_item(event["item"])
            case "response.created":
                self._read_identity(event["response"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._finish_response(event["response"], event["type"].removeprefix("response."))
            case "error":
                raise ProviderHttpError.from_stream_event(event)
            case event_type if event_type.endswith(".delta"):
                self.output_bytes += len(str(event.get("delta")).encode())

    def _add_item(self, item: JsonObject) -> None:
        if item["type"] == "function_call":
            arguments = serialize_arguments(item.get("arguments") or "")
            call_id, name = str(item.get("call_id") or ""), str(item.get("name") or "")
            call = StreamedToolCall(None, call_id, name, [arguments])
            if call_id and call in self.tool_calls:
                return
            self._add_tool_call(call)
        elif item["type"] == "message":
            self._has_refusal |= any(part["type"] == "refusal" for part in item["content"])
            if not self._has_streamed_text:
                self._unfiltered_chunks.append(_get_text(item))
            self._has_streamed_text = False
        self._items.append(item)

    def _finish_response(self, response: JsonObject, status: str) -> None:
        self._read_identity(response)
        self._raw_usage = dict(response.get("usage") or {})
        status = str(response.get("status") or status)
        if status == "failed":
            raise ProviderHttpError.from_stream_event({"error": response.get("error") or status})
        # Some servers omit `output_item.done` for some types of item.
        streamed_types = {item["type"] for item in self._items}
        for item in response.get("output") or ():
            if item["type"] not in streamed_types:
                self._add_item(item)
        self.is_done = True
        self.finish_reason = status
        messages = [item for item in self._items if item["type"] == "message"]
        answers = [item for item in messages if item.get("phase") != "commentary"]
        if status == "incomplete":
            reason = str((response.get("incomplete_details") or {}).get("reason"))
            self.finish_reason = reason if finish_reasons.is_abnormal(reason) else status
        elif self._has_refusal:
            self.finish_reason = "refusal"
        # llama-server reports a reply that reached the limit as completed.
        elif (
            0 < self._request_fields.get("max_output_tokens", 0) <= self.token_counts.output_tokens
        ):
            self.finish_reason = "max_output_tokens"
        elif messages and not (answers or self.tool_calls):
            self.finish_reason = "commentary"
        elif len(messages) > 1:
            self._answer = "\n\n".join(map(_get_text, messages if self.tool_calls else answers))


def _get_text(message: JsonObject) -> str:
    return "".join(str(part.get("text") or "") for part in message["content"])


def _prepare_for_replay(item: JsonObject, omitted_keys: tuple[str, ...]) -> JsonObject:
    if item["type"] == "function_call":
        omitted_keys += ("call_id", "name", "arguments")  # The journal has them already.
    elif item["type"] == "reasoning":
        omitted_keys = ()
    return {
        key: value for key, value in item.items() if value is not None and key not in omitted_keys
    }
