"""Formats a request for Anthropic's Messages API."""

import re
from collections.abc import Sequence
from itertools import groupby

import anthropic
import orjson
from anthropic.types.message_create_params import MessageCreateParamsBase

from coterie_agent.models.adapters.anthropic.prefix_digest import PrefixDigest
from coterie_agent.models.adapters.anthropic.stream_parser import AnthropicStreamParser
from coterie_agent.models.adapters.base import (
    ModelAdapter,
    ModelInput,
    parse_provider_fields,
    restore_blocks,
)
from coterie_agent.models.messages import (
    AssistantMessage,
    FilePart,
    JsonObject,
    Message,
    ToolCallPart,
    ToolResultMessage,
    UserMessage,
    replace_blank_text,
)
from coterie_agent.models.request import ToolSchema
from coterie_agent.models.strict_schema import is_recursive

_MIN_THINKING_TOKENS = 1024


class AnthropicAdapter(ModelAdapter):
    api = "anthropic"
    path = "/messages"
    parser_class = AnthropicStreamParser
    input_fields = ("system", "messages", "tools", "output_config")
    reserved_fields = frozenset({"messages", "system"})
    optional_fields = ("cache_control", "thinking")
    max_tokens_fields = ("max_tokens",)
    merged_fields = ("output_config",)
    default_max_tokens = 32_000
    supports_json_mode = False
    parameter_name_pattern = re.compile(r"[a-zA-Z0-9_.-]{1,64}")

    def set_output_limit(self, fields: JsonObject, name: str, tokens: int) -> None:
        """A thinking budget from `extra_body` must be below the limit, which a run can lower."""
        fields[name] = tokens
        match thinking := fields.get("thinking", {}):
            case {"budget_tokens": int(budget_tokens)} if budget_tokens >= tokens:
                del fields["thinking"]
                if tokens // 2 >= _MIN_THINKING_TOKENS:
                    fields["thinking"] = dict(thinking, budget_tokens=tokens // 2)

    def convert_schema(self, schema: JsonObject, is_strict: bool) -> JsonObject | None:
        # `transform_schema` closes an open object, which would then have to be empty.
        if not is_strict or is_recursive(schema):
            return None
        return anthropic.transform_schema(schema)

    def accepts_extra_body(self) -> bool:
        return self.extra_body.keys() <= MessageCreateParamsBase.__annotations__.keys()

    def _format_input(self, model_input: ModelInput) -> JsonObject:
        fields: JsonObject = {"thinking": {"type": "adaptive"}}
        cache_control = self.extra_body.get("cache_control", {"type": "ephemeral"})
        cache_fields = {}
        if cache_control and "cache_control" not in model_input.omitted_fields:
            cache_fields = {"cache_control": cache_control}
        # One breakpoint shares the tools and instructions among turns, and one follows the history.
        fields |= cache_fields
        if model_input.system_prompt:
            fields["system"] = [_format_text(model_input.system_prompt) | cache_fields]
        if model_input.tools:
            fields["tools"] = list(map(_format_tool, model_input.tools))
            if not model_input.may_call_tools:
                fields["tool_choice"] = {"type": "none"}
        if output_format := model_input.output_format:
            json_format = {"type": "json_schema", "schema": output_format.schema}
            fields["output_config"] = {"format": json_format}
        messages, digest = [], PrefixDigest(fields)
        for role, group in groupby(model_input.messages, _get_role):
            content: list[JsonObject] = []
            for message in group:
                if isinstance(message, AssistantMessage):
                    content += _format_reply(message, digest.to_hex())
                else:
                    content += _format_user_blocks(message)
            messages.append({"role": role, "content": content})
            digest.add_message(messages[-1])
        return fields | {"messages": messages}


def _get_role(message: Message) -> str:
    return "assistant" if isinstance(message, AssistantMessage) else "user"


def _format_reply(message: AssistantMessage, prefix_digest: str) -> list[JsonObject]:
    stored_fields = parse_provider_fields(message)
    # A thinking block is valid only after the exact input that produced it.
    if stored_fields.get("prefix_digest") == prefix_digest and (
        blocks := restore_blocks(message, stored_fields["blocks"], "tool_use", _format_call)
    ):
        return blocks
    blocks = list(map(_format_call, message.tool_calls))
    return [_format_text(message.text), *blocks] if message.text.strip() or not blocks else blocks


def _format_user_blocks(message: UserMessage | ToolResultMessage) -> list[JsonObject]:
    content = _format_content(message.text, message.files)
    if isinstance(message, UserMessage):
        return content
    result = {"type": "tool_result", "tool_use_id": message.call_id, "content": content}
    return [result | {"is_error": True} if message.is_error else result]


def _format_content(text: str, files: Sequence[FilePart]) -> list[JsonObject]:
    return [*map(_format_file, files), _format_text(text)]


def _format_text(text: str) -> JsonObject:
    return {"type": "text", "text": replace_blank_text(text)}


def _format_file(file: FilePart) -> JsonObject:
    source = {"type": "base64", "media_type": file.media_type, "data": file.base64_content}
    if file.is_pdf:
        return {"type": "document", "source": source, "title": file.name}
    return {"type": "image", "source": source}


def _format_call(call: ToolCallPart) -> JsonObject:
    arguments = orjson.Fragment(call.arguments)
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _format_tool(tool: ToolSchema) -> JsonObject:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
