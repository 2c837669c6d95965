"""Anthropic's Messages API."""

import itertools
import json
from collections.abc import Iterator, Mapping

from coterie.testing._apis.anthropic_stream import (
    SIGNER,
    AnthropicStream,
    create_prefix,
    extend_prefix,
    iterate_blocks,
    list_blocks,
)
from coterie.testing._apis.base import Api, JsonObject
from coterie.testing._apis.content import build_tool_call, simplify_content
from coterie.testing._apis.schemas import find_anthropic_strict_errors
from coterie.testing._apis.validation import Rules, check_conversation, check_fields, require

REQUEST_FIELDS = {
    *("cache_control", "container", "diagnostics", "inference_geo", "max_tokens", "messages"),
    *("metadata", "model", "output_config", "service_tier", "speed", "stop_sequences", "stream"),
    *("system", "thinking", "tool_choice", "tools"),
}
_TOOL_FIELDS = {
    *("type", "name", "description", "input_schema", "strict", "cache_control"),
    *("allowed_callers", "defer_loading", "eager_input_streaming", "input_examples"),
}
_BLOCK_FIELDS = {
    "text": ("text", "citations", "cache_control"),
    "image": ("source", "transformations", "cache_control"),
    "document": ("source", "citations", "context", "title", "cache_control"),
    "tool_use": ("id", "name", "input", "caller", "toolset_name", "cache_control"),
    "tool_result": (
        "tool_use_id",
        "content",
        "is_error",
        "status",
        "toolset_name",
        "cache_control",
    ),
    "thinking": ("thinking", "signature"),
    "redacted_thinking": ("data",),
}
_BLOCK_TYPES_BY_PARENT = {
    "system": ("text",),
    "user": ("text", "image", "document", "tool_result"),
    "assistant": ("text", "tool_use", "thinking", "redacted_thinking"),
    "tool_result": ("text", "image", "document"),
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_MAX_CACHE_BREAKPOINTS = 4
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_UNKNOWN_FIELD = "{}: Extra inputs are not permitted"
_RULES = Rules(
    call_id_pattern="^[a-zA-Z0-9_-]+$",
    tool_name_pattern="^[a-zA-Z0-9_-]{1,128}$",
    missing_result="`tool_use` ids were found without `tool_result` blocks immediately after: {}.",
    orphan_result="unexpected `tool_use_id` found in `tool_result` blocks: {}.",
    pattern_mismatch="{field}: String should match pattern '{pattern}', but got {value!r}",
    duplicate_tool_name="tools: Tool names must be unique, but {name!r} is repeated.",
    invalid_tool_schema="tools.{index}.custom.input_schema: {error}",
    invalid_reply_schema="output_config.format.schema: {error}",
    unsupported_media_type=(
        "source.base64.media_type: Input should be 'image/jpeg', 'image/png', 'image/gif' or "
        "'image/webp' for an image and 'application/pdf' for a document, but got {media_type!r}"
    ),
    find_strict_schema_errors=find_anthropic_strict_errors,
)


class AnthropicApi(Api):
    path = "/v1/messages"
    stream_class = AnthropicStream

    def normalize(self, body: JsonObject) -> JsonObject:
        messages: list[JsonObject] = []
        if body.get("system"):
            messages += _convert_turn("system", list_blocks(body["system"]))
        # The API merges consecutive messages that have the same role.
        for role, entries in itertools.groupby(iterate_blocks(body), key=lambda entry: entry[1]):
            messages += _convert_turn(role, [block for _, _, block in entries])
        reply_format = (body.get("output_config") or {}).get("format") or {}
        return {
            "messages": messages,
            "tools": [
                {"type": "function", "function": tool | {"parameters": tool.get("input_schema")}}
                for tool in body.get("tools") or ()
            ],
            "tool_choice": body["tool_choice"]["type"] if "tool_choice" in body else None,
            "response_format": {
                "type": reply_format.get("type"),
                "json_schema": reply_format | {"name": "output", "strict": True},
            },
        }

    def validate(self, body: JsonObject, headers: Mapping[str, str], chat_body: JsonObject) -> None:
        require(headers.get("anthropic-version"), "anthropic-version: header is required")
        _check_parameters(body)
        _check_messages(body)
        check_conversation(chat_body, _RULES)
        _check_replayed_blocks(body, headers)

    def build_error_body(self, status: int, message: str) -> JsonObject:
        default_type = "api_error" if status >= 500 else "invalid_request_error"
        error = {"type": _ERROR_TYPES.get(status, default_type), "message": message}
        return {"type": "error", "error": error, "request_id": "req_scripted"}


def _convert_turn(role: str, blocks: list[JsonObject]) -> Iterator[JsonObject]:
    """Keep the order of the blocks, so that text before a `tool_result` fails validation."""
    for is_result, group in itertools.groupby(blocks, lambda block: block["type"] == "tool_result"):
        if is_result:
            for block in group:
                content = _convert_content(list_blocks(block.get("content", "")))
                yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": content}
            continue
        other_blocks = list(group)
        message: JsonObject = {"role": role, "content": _convert_content(other_blocks)}
        if calls := [
            build_tool_call(block["id"], block["name"], json.dumps(block["input"]))
            for block in other_blocks
            if block["type"] == "tool_use"
        ]:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        yield message


def _convert_content(blocks: list[JsonObject]) -> str | list[JsonObject]:
    return simplify_content(
        [
            _convert_block(block)
            for block in blocks
            if block["type"] in ("text", "image", "document")
        ]
    )


def _convert_block(block: JsonObject) -> JsonObject:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    source = block["source"]
    if source["type"] == "text":
        return {"type": "text", "text": source["data"]}
    url = source.get("url")
    if source["type"] == "base64":
        url = f"data:{source['media_type']};base64,{source['data']}"
    if block["type"] == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": block.get("title"), "file_data": url}}


def _check_parameters(body: JsonObject) -> None:
    check_fields(body, REQUEST_FIELDS, _UNKNOWN_FIELD)
    require("max_tokens" in body, "max_tokens: Field required")
    require(body["max_tokens"] >= 1, "max_tokens: Input should be greater than or equal to 1")
    output_config = body.get("output_config") or {}
    check_fields(output_config, ("effort", "format"), _UNKNOWN_FIELD, "output_config.")
    reply_format = output_config.get("format") or {}
    check_fields(reply_format, ("type", "schema"), _UNKNOWN_FIELD, "output_config.format.")
    for index, tool in enumerate(body.get("tools") or ()):
        path = f"tools.{index}.custom."
        check_fields(tool, _TOOL_FIELDS, _UNKNOWN_FIELD, path)
        require("input_schema" in tool, f"{path}input_schema: Field required")
        require(
            not tool["input_schema"].keys() & {"oneOf", "allOf", "anyOf"},
            f"{path}input_schema: does not support oneOf, allOf, or anyOf at the top level",
        )


def _check_messages(body: JsonObject) -> None:
    require(body["messages"], "messages: at least one message is required")
    for index, message in enumerate(body["messages"]):
        path, role = f"messages.{index}", message["role"]
        check_fields(message, ("role", "content"), _UNKNOWN_FIELD, f"{path}.")
        is_system_update = role == "system" and index > 0
        require(
            role in ("user", "assistant") or is_system_update, f"{path}: Unexpected role {role!r}"
        )
        require(message["content"], f"{path}: all messages must have non-empty content")
    system_blocks = list_blocks(body.get("system") or ())
    entries = [(f"system.{index}", "system", block) for index, block in enumerate(system_blocks)]
    for path, role, block in iterate_blocks(body):
        entries.append((path, role, block))
        for index, child in enumerate(list_blocks(block.get("content") or ())):
            entries.append((f"{path}.content.{index}", "tool_result", child))
    for entry in entries:
        _check_block(*entry)
    cacheable = [body, *(body.get("tools") or ()), *(block for _, _, block in entries)]
    breakpoint_count = sum(bool(value.get("cache_control")) for value in cacheable)
    require(
        breakpoint_count <= _MAX_CACHE_BREAKPOINTS,
        f"A maximum of {_MAX_CACHE_BREAKPOINTS} blocks with cache_control may be provided. "
        f"Found {breakpoint_count}.",
    )


def _check_block(path: str, parent: str, block: JsonObject) -> None:
    block_type, expected_types = block["type"], _BLOCK_TYPES_BY_PARENT[parent]
    require(
        block_type in expected_types,
        f"{path}: Input tag {block_type!r} does not match the expected tags {expected_types}",
    )
    check_fields(block, ("type", *_BLOCK_FIELDS[block_type]), _UNKNOWN_FIELD, f"{path}.")
    if block_type == "text":
        require(block["text"], f"{path}: text content blocks must be non-empty")
        require(
            block["text"].strip(), f"{path}: text content blocks must contain non-whitespace text"
        )
    elif block_type == "tool_use":
        require(
            isinstance(block["input"], dict), f"{path}.input: Input should be a valid dictionary"
        )
    elif block.get("is_error"):
        require(block.get("content"), f"{path}: content cannot be empty if `is_error` is true")


def _check_replayed_blocks(body: JsonObject, headers: Mapping[str, str]) -> None:
    binding = (body.get("thinking") or {}).get("block_binding") or {}
    require(
        not binding or _BINDING_BETA in headers.get("anthropic-beta", ""),
        _UNKNOWN_FIELD.format("thinking.block_binding"),
    )
    prefix = create_prefix(body)
    call_ids = set()
    for path, role, block in iterate_blocks(body):
        if block["type"] == "thinking":
            signed_digest = SIGNER.verify(block["signature"], block["thinking"])
            invalid_signature = f"{path}: Invalid `signature` in `thinking` block"
            require(signed_digest, invalid_signature)
            require(
                signed_digest == prefix.digest
                or binding.get("prefix_mismatch_behavior") == "drop_block",
                f"{invalid_signature}. The block is bound to a different conversation: the system "
                "prompt, the tools or the messages before it changed.",
            )
        elif block["type"] == "tool_use":
            require(block["id"] not in call_ids, f"{path}: `tool_use` ids must be unique")
            call_ids.add(block["id"])
            require(
                not prefix.is_missing_reasoning(block["id"]),
                f"{path}.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`.",
            )
        extend_prefix(prefix, role, block)
