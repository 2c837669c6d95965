"""Formats a request for the Chat Completions API."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from coterie_agent.models.adapters.base import ModelAdapter, ModelInput, parse_provider_fields
from coterie_agent.models.adapters.chat_completions.stream_parser import (
    ROUND_TRIP_FIELDS,
    ChatStreamParser,
)
from coterie_agent.models.messages import (
    AssistantMessage,
    FilePart,
    JsonObject,
    ToolCallPart,
    ToolResultMessage,
    UserMessage,
    list_files,
    replace_blank_text,
)
from coterie_agent.models.request import ToolSchema


class ChatCompletionsAdapter(ModelAdapter):
    api = "chat_completions"
    path = "/chat/completions"
    parser_class = ChatStreamParser
    input_fields = ("messages", "tools", "response_format")
    reserved_fields = frozenset({"messages", "n"})
    optional_fields = (
        *("temperature", "top_p", "seed", "stream_options"),
        *ROUND_TRIP_FIELDS,
    )
    max_tokens_fields = ("max_tokens", "max_completion_tokens")
    accepts_text_after_results = False

    def _format_input(self, model_input: ModelInput) -> JsonObject:
        messages = list(self._iter_messages(model_input))
        fields: JsonObject = {"stream_options": {"include_usage": True}, "messages": messages}
        if model_input.tools:
            fields["tools"] = list(map(_format_tool, model_input.tools))
            if not model_input.may_call_tools:
                fields["tool_choice"] = "none"
        if not (output_format := model_input.output_format):
            return fields
        if output_format.schema is None:
            return fields | {"response_format": {"type": "json_object"}}
        json_schema: JsonObject = {"name": "reply", "schema": output_format.schema}
        if output_format.is_strict:
            json_schema["strict"] = True
        return fields | {"response_format": {"type": "json_schema", "json_schema": json_schema}}

    def _iter_messages(self, model_input: ModelInput) -> Iterator[JsonObject]:
        if model_input.system_prompt:
            yield {"role": "system", "content": model_input.system_prompt}
        for _, group in groupby(model_input.messages, type):
            messages = list(group)
            for message in messages:
                match message:
                    case UserMessage():
                        yield _format_user_message(message.text, message.files)
                    case AssistantMessage():
                        yield self._format_assistant_message(message, model_input)
                    case ToolResultMessage():
                        content = replace_blank_text(message.text)
                        yield {"role": "tool", "content": content, "tool_call_id": message.call_id}
            # A tool message takes only text, and no other message may come between two of them.
            if isinstance(messages[0], ToolResultMessage) and (files := list_files(messages)):
                names = ", ".join(file.name for file in files)
                yield _format_user_message(f"The tools returned these files: {names}", files)

    def _format_assistant_message(
        self, message: AssistantMessage, model_input: ModelInput
    ) -> JsonObject:
        fields = parse_provider_fields(message)
        if model_input.tools and model_input.requires_reasoning_content:
            fields.setdefault("reasoning_content", "")
        for name in model_input.omitted_fields:
            fields.pop(name, None)
        if not message.tool_calls:
            return fields | {"role": "assistant", "content": replace_blank_text(message.text)}
        calls = list(map(_format_call, message.tool_calls))
        if message.is_from_other_model:
            calls[0] |= self._profile.other_model_call_fields
        return fields | {"role": "assistant", "content": message.text or None, "tool_calls": calls}


def _format_user_message(text: str, files: Sequence[FilePart]) -> JsonObject:
    text = replace_blank_text(text)
    content = [{"type": "text", "text": text}, *map(_format_file, files)] if files else text
    return {"role": "user", "content": content}


def _format_file(file: FilePart) -> JsonObject:
    if file.is_pdf:
        return {"type": "file", "file": {"filename": file.name, "file_data": file.data_url}}
    return {"type": "image_url", "image_url": {"url": file.data_url}}


def _format_call(call: ToolCallPart) -> JsonObject:
    function = {"name": call.name, "arguments": call.arguments}
    return call.provider_fields | {"id": call.id, "type": "function", "function": function}


def _format_tool(tool: ToolSchema) -> JsonObject:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
