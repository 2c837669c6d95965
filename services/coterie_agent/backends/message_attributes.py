"""Converts a model's input and output to the message format of OpenTelemetry's GenAI spans."""

from coterie.v1.run_pb2 import ToolCall
from coterie_agent.models import ModelCompletion
from coterie_agent.models.messages import (
    AssistantMessage,
    JsonObject,
    Message,
    ToolCallPart,
    ToolResultMessage,
)


def build_message_attributes(completion: ModelCompletion) -> dict[str, list[JsonObject]]:
    reply = completion.reply
    output_message = {
        "role": "assistant",
        "finish_reason": reply.call.finish_reason,
        "parts": [*_format_text(reply.text), *map(_format_call, reply.tool_calls)],
    }
    return {
        "gen_ai.system_instructions": _format_text(completion.system_prompt),
        "gen_ai.input.messages": list(map(_format_message, completion.messages)),
        "gen_ai.output.messages": [output_message],
    }


def _format_message(message: Message) -> JsonObject:
    if isinstance(message, AssistantMessage):
        calls = map(_format_call, message.tool_calls)
        return {"role": "assistant", "parts": [*_format_text(message.text), *calls]}
    files = [
        {"type": "file", "mime_type": file.media_type, "file_id": file.name}
        for file in message.files
    ]
    if isinstance(message, ToolResultMessage):
        result = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [result, *files]}
    return {"role": "user", "parts": [*_format_text(message.text), *files]}


def _format_text(text: str) -> list[JsonObject]:
    return [{"type": "text", "content": text}] if text else []


def _format_call(call: ToolCall | ToolCallPart) -> JsonObject:
    return {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
