"""Emulates tool calls through constrained JSON output, for models without native tool calls.

Each reply is `{"tool": NAME, "arguments": {...}}` or `{"answer": ...}`. Such models are usually
small, so the prompt is short and tool results are sent as user messages.
"""

import json

import orjson

from coterie.v1.run_pb2 import ToolCall
from coterie_agent.models.messages import (
    AssistantMessage,
    JsonObject,
    Message,
    ToolResultMessage,
    UserMessage,
)
from coterie_agent.models.request import ModelRequest, ToolSchema
from coterie_agent.structured_output import extract_json_object


def build_instructions(request: ModelRequest) -> str:
    """Return the text to append to the system prompt."""
    answer_template = '{"answer": {...}}' if request.reply_schema else '{"answer": "..."}'
    if not request.may_call_tools:
        return f"Reply with JSON: {answer_template}"
    return "\n".join(
        [
            "Reply with one of these, in JSON:",
            *map(_format_call_template, request.tools),
            f"{answer_template} Give your answer, once you have it.",
        ]
    )


def build_reply_schema(request: ModelRequest) -> JsonObject:
    definitions: JsonObject = {}
    answer_schema = (
        orjson.loads(request.reply_schema) if request.reply_schema else {"type": "string"}
    )
    alternatives = [
        _build_object_schema(
            tool={"type": "string", "enum": [tool.name]},
            arguments={"additionalProperties": False}
            | _hoist_definitions(tool.parameters, f"{tool.name}.", definitions),
        )
        for tool in request.tools
        if request.may_call_tools and not _is_looping(request)
    ]
    alternatives.append(
        _build_object_schema(answer=_hoist_definitions(answer_schema, "", definitions))
    )
    schema = {"anyOf": alternatives} if len(alternatives) > 1 else alternatives[0]
    return schema | ({"$defs": definitions} if definitions else {})


def convert_round(messages: list[Message]) -> list[Message]:
    """Rewrite a reply's tool calls and their results as assistant and user messages."""
    reply, *results = messages
    if not (isinstance(reply, AssistantMessage) and reply.tool_calls):
        return messages
    converted_messages: list[Message] = []
    for call, result in zip(reply.tool_calls, results, strict=True):
        assert isinstance(result, ToolResultMessage)
        converted_messages += [
            AssistantMessage(_format_call(call.name, call.arguments)),
            UserMessage(result.text if result.is_error else f"Result: {result.text}", result.files),
        ]
    return converted_messages


def parse_reply(text: str) -> tuple[str, list[ToolCall]]:
    """Return the answer, or a tool call without an id. Any other `text` is the answer verbatim."""
    try:
        reply = extract_json_object(text, whole_only=False)
        if isinstance(reply.get("tool"), str):
            # `json.dumps` reproduces the model's whitespace, so the server's prompt cache matches.
            arguments = json.dumps(reply.get("arguments") or {}, ensure_ascii=False)
            arguments = arguments.encode(errors="replace").decode()
            return "", [ToolCall(name=reply["tool"], arguments=arguments)]
        if list(reply) == ["answer"]:
            answer = reply["answer"]
            answer_json = orjson.dumps(answer).decode()
            return answer if isinstance(answer, str) else answer_json, []
    except (ValueError, RecursionError, orjson.JSONEncodeError):
        pass
    return text, []


def _is_looping(request: ModelRequest) -> bool:
    """A small model that makes the same call twice in a row repeats it indefinitely."""
    calls = [
        (call.name, call.arguments)
        for event in request.history
        for call in event.model_replied.tool_calls
    ]
    return len(calls) > 1 and calls[-1] == calls[-2]


def _format_call(name: str, arguments: str) -> str:
    return f'{{"tool": "{name}", "arguments": {arguments}}}'


def _format_call_template(tool: ToolSchema) -> str:
    """Show the literal call, since a small model copies examples better than it follows rules."""
    parameters = ", ".join(
        f'"{name}": ' + ('"..."' if schema.get("type") == "string" else "...")
        for name, schema in tool.parameters.get("properties", {}).items()
    )
    return f"{_format_call(tool.name, '{' + parameters + '}')} {' '.join(tool.description.split())}"


def _build_object_schema(**properties: JsonObject) -> JsonObject:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _hoist_definitions(schema: JsonObject, prefix: str, definitions: JsonObject) -> JsonObject:
    """Return a copy of `schema` whose `$defs` are moved to `definitions`, named with `prefix`.

    References resolve from the root schema, so an embedded schema cannot keep its `$defs`.
    """
    renamed_json = orjson.dumps(schema).replace(b'"#/$defs/', f'"#/$defs/{prefix}'.encode())
    subschema: JsonObject = orjson.loads(renamed_json)
    for name, definition in subschema.pop("$defs", {}).items():
        definitions[prefix + name] = definition
    return subschema
