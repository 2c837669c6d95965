"""One interface to the official SDKs' stream helpers, which keeps each API's own history format."""

import base64
import json
from dataclasses import dataclass

import anthropic
import openai

PARAMETERS = {"type": "object", "properties": {"a": {"type": "integer"}}}
STRICT_SCHEMA = PARAMETERS | {"required": ["a"], "additionalProperties": False}
SDK_STATUS_ERRORS = (openai.APIStatusError, anthropic.APIStatusError)


@dataclass
class SdkReply:
    text: str
    calls: list
    """The ID, the name and the arguments of each call."""
    reasoning: str | None
    finish_reason: str
    history: list
    """The items with which the next request replays the reply."""
    raw: object


def build_user_message(content):
    return {"role": "user", "content": content}


def encode_data_url(media_type, data):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


class OpenAiClient:
    def __init__(self, model):
        self.sdk = openai.OpenAI(base_url=model.url, api_key=model.key, max_retries=0)


class ChatClient(OpenAiClient):
    api = "chat_completions"
    no_tool_choice = "none"

    def open_stream(self, history, *, system="", model="scripted", **extra_body):
        messages = [{"role": "system", "content": system}] * bool(system) + history
        return self.sdk.chat.completions.stream(
            model=model, messages=messages, extra_body=extra_body
        )

    def complete(self, history, **options):
        with self.open_stream(history, **options) as stream:
            completion = stream.until_done().current_completion_snapshot
        choice = completion.choices[0]
        message = choice.message
        calls = [
            (call.id, call.function.name, call.function.arguments)
            for call in message.tool_calls or ()
        ]
        text, reasoning = message.content or "", getattr(message, "reasoning_content", None)
        replay = [message.to_dict(exclude_none=True)]
        return SdkReply(text, calls, reasoning, choice.finish_reason, replay, completion)

    def build_tool(self, name="add", parameters=PARAMETERS, **fields):
        return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}

    def build_calls(self, *call_ids, name="add"):
        call = {"type": "function", "function": {"name": name, "arguments": "{}"}}
        return [{"role": "assistant", "tool_calls": [call | {"id": each} for each in call_ids]}]

    def build_result(self, call_id, content="3"):
        return {"role": "tool", "tool_call_id": call_id, "content": content}

    def build_schema_options(self, schema):
        settings = {"name": "reply", "schema": schema, "strict": True}
        return {"response_format": {"type": "json_schema", "json_schema": settings}}

    def build_text(self, text):
        return {"type": "text", "text": text}

    def build_image(self, media_type, data):
        return {"type": "image_url", "image_url": {"url": encode_data_url(media_type, data)}}

    def build_pdf(self, data):
        file = {"filename": "a.pdf", "file_data": encode_data_url("application/pdf", data)}
        return {"type": "file", "file": file}


class ResponsesClient(OpenAiClient):
    api = "responses"
    no_tool_choice = "none"

    def open_stream(self, history, *, system="", model="scripted", **extra_body):
        return self.sdk.responses.stream(
            model=model, input=history, instructions=system, store=False, extra_body=extra_body
        )

    def complete(self, history, **options):
        with self.open_stream(history, **options) as stream:
            events = list(stream)
        response = events[-1].response
        items = [event.item for event in events if event.type == "response.output_item.done"]
        text = "".join(
            event.delta for event in events if event.type == "response.output_text.delta"
        )
        calls = [
            (item.call_id, item.name, item.arguments)
            for item in items
            if item.type == "function_call"
        ]
        reasoning = None
        if items[0].type == "reasoning":
            reasoning = "".join(part.text for part in items[0].summary)
        reason = response.incomplete_details.reason if response.incomplete_details else "completed"
        replay = [item.to_dict() for item in items]
        return SdkReply(text, calls, reasoning, reason, replay, response)

    def build_tool(self, name="add", parameters=PARAMETERS, **fields):
        return {
            "type": "function",
            "name": name,
            "parameters": parameters,
            "strict": False,
        } | fields

    def build_calls(self, *call_ids, name="add"):
        call = {"type": "function_call", "name": name, "arguments": "{}"}
        return [call | {"call_id": call_id} for call_id in call_ids]

    def build_result(self, call_id, content="3"):
        return {"type": "function_call_output", "call_id": call_id, "output": content}

    def build_schema_options(self, schema):
        settings = {"type": "json_schema", "name": "reply", "schema": schema, "strict": True}
        return {"text": {"format": settings}}

    def build_text(self, text):
        return {"type": "input_text", "text": text}

    def build_image(self, media_type, data):
        return {"type": "input_image", "image_url": encode_data_url(media_type, data)}

    def build_pdf(self, data):
        file_data = encode_data_url("application/pdf", data)
        return {"type": "input_file", "filename": "a.pdf", "file_data": file_data}


class AnthropicClient:
    api = "anthropic"

    def __init__(self, model):
        base_url, api_key = model.environ["ANTHROPIC_BASE_URL"], model.environ["ANTHROPIC_API_KEY"]
        self.sdk = anthropic.Anthropic(base_url=base_url, api_key=api_key, max_retries=0)
        self.no_tool_choice = {"type": "none"}

    def open_stream(self, history, *, system="", model="scripted", headers=None, **extra_body):
        return self.sdk.messages.stream(
            model=model,
            messages=history,
            system=system,
            max_tokens=100,
            extra_headers=headers,
            extra_body=extra_body,
        )

    def complete(self, history, **options):
        with self.open_stream(history, **options) as stream:
            message = stream.get_final_message()
        blocks = [block.to_dict(exclude_none=True) for block in message.content]
        text = "".join(block.get("text", "") for block in blocks)
        calls = [
            (block["id"], block["name"], json.dumps(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        replay = [{"role": "assistant", "content": blocks}]
        return SdkReply(
            text, calls, blocks[0].get("thinking"), message.stop_reason, replay, message
        )

    def build_tool(self, name="add", parameters=PARAMETERS, **fields):
        return {"name": name, "input_schema": parameters, **fields}

    def build_calls(self, *call_ids, name="add"):
        call = {"type": "tool_use", "name": name, "input": {}}
        return [{"role": "assistant", "content": [call | {"id": each} for each in call_ids]}]

    def build_result(self, call_id, content="3"):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
        return build_user_message([block])

    def build_schema_options(self, schema):
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def build_text(self, text):
        return {"type": "text", "text": text}

    def build_image(self, media_type, data):
        source = {"media_type": media_type, "data": base64.b64encode(data).decode()}
        return {"type": "image", "source": {"type": "base64", **source}}

    def build_pdf(self, data):
        return self.build_image("application/pdf", data) | {"type": "document"}


CLIENT_CLASSES = {each.api: each for each in (ChatClient, ResponsesClient, AnthropicClient)}
