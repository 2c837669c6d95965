"""Formats a request for the Responses API."""

from collections.abc import Iterator, Sequence

from openai.types.responses.response_create_params import ResponseCreateParamsBase

from coterie.team.models import ModelSettings
from coterie_agent.models.adapters.base import (
    ModelAdapter,
    ModelInput,
    parse_provider_fields,
    restore_blocks,
)
from coterie_agent.models.adapters.responses.stream_parser import ResponsesStreamParser
from coterie_agent.models.messages import (
    AssistantMessage,
    FilePart,
    JsonObject,
    ToolCallPart,
    ToolResultMessage,
    UserMessage,
    replace_blank_text,
)
from coterie_agent.models.provider_profiles import ProviderProfile
from coterie_agent.models.request import ToolSchema

_MIN_OUTPUT_LIMIT = 16
# Fields of Chat Completions that this API nests, so that one `extra_body` works with both.
_NESTED_FIELDS = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}


class ResponsesAdapter(ModelAdapter):
    api = "responses"
    path = "/responses"
    parser_class = ResponsesStreamParser
    input_fields = ("instructions", "input", "tools", "text")
    reserved_fields = frozenset(
        {"input", "instructions", "previous_response_id", "conversation", "background"}
    )
    optional_fields = ("temperature", "top_p", "include")
    max_tokens_fields = ("max_output_tokens",)
    merged_fields = ("text",)

    def __init__(self, settings: ModelSettings, profile: ProviderProfile) -> None:
        super().__init__(settings, profile)
        for name, (parent, key) in _NESTED_FIELDS.items():
            siblings = self.extra_body.get(parent, {})
            if name in self.extra_body and isinstance(siblings, dict):
                self.extra_body[parent] = {key: self.extra_body.pop(name)} | siblings

    def set_output_limit(self, fields: JsonObject, name: str, tokens: int) -> None:
        fields[name] = max(tokens, _MIN_OUTPUT_LIMIT)

    def accepts_extra_body(self) -> bool:
        return self.extra_body.keys() <= ResponseCreateParamsBase.__annotations__.keys()

    def _format_input(self, model_input: ModelInput) -> JsonObject:
        fields: JsonObject = {"store": False, "input": list(_iter_items(model_input))}
        if model_input.system_prompt:
            fields["instructions"] = model_input.system_prompt
        if model_input.tools:
            fields["tools"] = list(map(_format_tool, model_input.tools))
            # OpenAI includes it by default, but Azure and others may not.
            fields["include"] = ["reasoning.encrypted_content"]
            if not model_input.may_call_tools:
                fields["tool_choice"] = "none"
        if not (output_format := model_input.output_format):
            return fields
        if output_format.schema is None:
            # This mode requires the word in `input`, and ignores it in `instructions`.
            fields["input"].insert(0, _format_message("developer", "Reply in JSON."))
            return fields | {"text": {"format": {"type": "json_object"}}}
        text_format = {
            "type": "json_schema",
            "name": "reply",
            "schema": output_format.schema,
            "strict": output_format.is_strict,
        }
        return fields | {"text": {"format": text_format}}


def _iter_items(model_input: ModelInput) -> Iterator[JsonObject]:
    for message in model_input.messages:
        match message:
            case UserMessage():
                yield _format_message("user", _format_content(message.text, message.files))
            case AssistantMessage():
                yield from _format_reply(message)
            case ToolResultMessage():
                output = _format_content(message.text, message.files)
                yield {"type": "function_call_output", "call_id": message.call_id, "output": output}


def _format_reply(message: AssistantMessage) -> list[JsonObject]:
    stored_items = parse_provider_fields(message).get("items", [])
    if items := restore_blocks(message, stored_items, "function_call", _format_call):
        return items
    items = list(map(_format_call, message.tool_calls))
    if message.text.strip() or not items:
        items.insert(0, _format_message("assistant", replace_blank_text(message.text)))
    return items


def _format_message(role: str, content: str | list[JsonObject]) -> JsonObject:
    return {"type": "message", "role": role, "content": content}


def _format_content(text: str, files: Sequence[FilePart]) -> str | list[JsonObject]:
    text = replace_blank_text(text)
    return [{"type": "input_text", "text": text}, *map(_format_file, files)] if files else text


def _format_file(file: FilePart) -> JsonObject:
    if file.is_pdf:
        return {"type": "input_file", "filename": file.name, "file_data": file.data_url}
    return {"type": "input_image", "image_url": file.data_url, "detail": "auto"}


def _format_call(call: ToolCallPart) -> JsonObject:
    return {
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments,
    }


def _format_tool(tool: ToolSchema) -> JsonObject:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        # By default, this API would make every optional parameter required.
        "strict": False,
    }
