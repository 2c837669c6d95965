"""OpenAI's Responses API, without stored responses."""

from collections.abc import Mapping
from typing import Any

from coterie.testing._apis.base import Api, JsonObject
from coterie.testing._apis.content import build_tool_call, get_text, simplify_content
from coterie.testing._apis.responses_stream import (
    SIGNER,
    ResponsesStream,
    create_prefix,
    find_required_reasoning_id,
    is_output_item,
    list_input_items,
)
from coterie.testing._apis.validation import Rules, check_conversation, check_fields, require

REQUEST_FIELDS = {
    *("access_programs", "background", "background_options", "context_management", "conversation"),
    *("image", "include", "input", "instructions", "max_output_tokens", "max_tool_calls"),
    *("metadata", "model", "moderation", "parallel_tool_calls", "previous_response_id", "prompt"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "reasoning"),
    *("safety_identifier", "service_tier", "storage_routing", "store", "stream", "stream_options"),
    *("temperature", "text", "tool_choice", "tools", "top_logprobs", "top_p", "truncation", "user"),
}
_NESTED_FIELDS = {"text": {"format", "verbosity"}, "stream_options": {"include_obfuscation"}}
_TOOL_FIELDS = {
    *("type", "name", "description", "parameters", "strict"),
    *("allowed_callers", "async", "defer_loading", "output_schema"),
}
# The required and the optional fields of each item type, besides `type`, `id` and `status`.
_ITEM_FIELDS = {
    "message": (("role", "content"), ("phase",)),
    "reasoning": (("id", "summary"), ("content", "encrypted_content")),
    "function_call": (("call_id", "name", "arguments"), ("async", "caller", "namespace")),
    "function_call_output": (("call_id", "output"), ("caller", "name", "namespace")),
}
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc"}
_ROLES = ("assistant", "system", "developer", "user")
_MIN_OUTPUT_TOKENS = 16
_UNKNOWN_FIELD = "Unknown parameter: '{}'."
_RULES = Rules(
    call_id_pattern="^.{1,64}$",
    missing_result="No tool output found for function call {}.",
    orphan_result="No tool call found for function call output with call_id {}.",
    accepts_any_file_type=True,
)


class ResponsesApi(Api):
    path = "/v1/responses"
    stream_class = ResponsesStream

    def normalize(self, body: JsonObject) -> JsonObject:
        messages: list[JsonObject] = []
        if body.get("instructions"):
            messages.append({"role": "system", "content": body["instructions"]})
        for item in list_input_items(body):
            _append_item(messages, item)
        reply_format = (body.get("text") or {}).get("format") or {}
        return {
            "messages": messages,
            "tools": [{"type": "function", "function": tool} for tool in body.get("tools") or ()],
            "tool_choice": body.get("tool_choice"),
            "response_format": {"type": reply_format.get("type"), "json_schema": reply_format},
        }

    def validate(self, body: JsonObject, headers: Mapping[str, str], chat_body: JsonObject) -> None:
        _check_parameters(body)
        items = list_input_items(body)
        for index, item in enumerate(items):
            _check_item(item, f"input[{index}]")
        check_conversation(chat_body, _RULES)
        _check_replayed_items(body, items)


def _append_item(messages: list[JsonObject], item: JsonObject) -> None:
    if item["type"] == "function_call_output":
        content = _convert_content(item["output"])
        messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
    elif item["type"] == "function_call":
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": None})
        call = build_tool_call(item["call_id"], item["name"], item["arguments"])
        messages[-1].setdefault("tool_calls", []).append(call)
    elif item["type"] == "message":
        role = "system" if item["role"] == "developer" else item["role"]
        content = _convert_content(item["content"])
        if role == "assistant" and messages and "tool_calls" in messages[-1]:
            messages[-1]["content"] = get_text(messages[-1]["content"]) + get_text(content)
        else:
            messages.append({"role": role, "content": content})


def _convert_content(content: Any) -> str | list[JsonObject]:
    if isinstance(content, str):
        return content
    return simplify_content([_convert_part(part) for part in content])


def _convert_part(part: JsonObject) -> JsonObject:
    match part["type"]:
        case "input_text" | "output_text":
            return {"type": "text", "text": part["text"]}
        case "input_image":
            return {"type": "image_url", "image_url": {"url": part.get("image_url")}}
        case "input_file":
            return {"type": "file", "file": {key: part[key] for key in part.keys() - {"type"}}}
    return part


def _check_parameters(body: JsonObject) -> None:
    check_fields(body, REQUEST_FIELDS, _UNKNOWN_FIELD)
    for name, fields in _NESTED_FIELDS.items():
        check_fields(body.get(name) or {}, fields, _UNKNOWN_FIELD, f"{name}.")
    for index, tool in enumerate(body.get("tools") or ()):
        check_fields(tool, _TOOL_FIELDS, _UNKNOWN_FIELD, f"tools[{index}].")
        require("type" in tool, f"Missing required parameter: 'tools[{index}].type'.")
    require(body.get("input"), "Missing required parameter: 'input'.")
    previous_id = body.get("previous_response_id")
    require(not previous_id, f"Previous response with id {previous_id!r} not found.")
    limit = body.get("max_output_tokens")
    require(
        limit is None or limit >= _MIN_OUTPUT_TOKENS,
        "Invalid 'max_output_tokens': integer below minimum value. "
        f"Expected a value >= {_MIN_OUTPUT_TOKENS}, but got {limit} instead.",
    )


def _check_item(item: JsonObject, path: str) -> None:
    require(item["type"] in _ITEM_FIELDS, f"Invalid value for '{path}.type': {item['type']!r}.")
    required_fields, optional_fields = _ITEM_FIELDS[item["type"]]
    allowed_fields = ("type", "id", "status", *required_fields, *optional_fields)
    check_fields(item, allowed_fields, _UNKNOWN_FIELD, f"{path}.")
    for name in required_fields:
        require(item.get(name) is not None, f"Missing required parameter: '{path}.{name}'.")
    id_prefix = _ID_PREFIXES.get(item["type"], "")
    require(
        item.get("id", id_prefix).startswith(id_prefix),
        f"Invalid '{path}.id': {item.get('id')!r}. Expected an ID that begins with {id_prefix!r}.",
    )
    role = item.get("role", "user")
    require(role in _ROLES, f"Invalid value for '{path}.role': {role!r}.")
    content = item["content"] if item["type"] == "message" else item.get("output")
    part_types = ["input_text", "input_image", "input_file"]
    if role == "assistant":
        part_types = ["output_text", "refusal"]
    for part in content if isinstance(content, list) else ():
        require(
            part["type"] in part_types,
            f"Invalid value: {part['type']!r}. Supported values are: {part_types}.",
        )
        require(
            "file_data" not in part or part.get("filename"),
            f"Missing required parameter: 'filename' for the 'file_data' in '{path}'.",
        )


def _check_replayed_items(body: JsonObject, items: list[JsonObject]) -> None:
    prefix = create_prefix(body)
    seen_ids = set()
    for index, item in enumerate(items):
        item_id, item_type = item.get("id"), item["type"]
        require(
            body.get("store") is False or not (item_id or item_type == "function_call"),
            f"'store' must be false to replay the {item_type!r} item at 'input[{index}]'.",
        )
        missing_reasoning = (
            f"Item {item_id or item.get('call_id')!r} of type {item_type!r} was provided without "
            "its required 'reasoning' item"
        )
        if item_id:
            require(item_id not in seen_ids, f"Duplicate item found with id {item_id}.")
            seen_ids.add(item_id)
            if reasoning_id := find_required_reasoning_id(item_id):
                require(reasoning_id in seen_ids, f"{missing_reasoning}: {reasoning_id!r}.")
        if item_type == "function_call":
            require(not prefix.is_missing_reasoning(item["call_id"]), f"{missing_reasoning}.")
        elif item_type == "reasoning":
            _check_reasoning_item(item, items[index + 1 : index + 2])
        prefix.add(item, is_output=is_output_item(item), is_reasoning=item_type == "reasoning")


def _check_reasoning_item(item: JsonObject, next_items: list[JsonObject]) -> None:
    item_id = item["id"]
    require(
        item.get("encrypted_content"),
        f"Item with id {item_id!r} not found. Items are not persisted when `store` is false.",
    )
    require(
        SIGNER.verify(item["encrypted_content"], item_id),
        f"The encrypted content for item {item_id} could not be verified.",
    )
    require(
        any(map(is_output_item, next_items)),
        f"Item {item_id!r} of type 'reasoning' was provided without its required following item.",
    )
