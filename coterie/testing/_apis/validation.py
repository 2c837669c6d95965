"""The checks that all APIs share. They read a request in the Chat Completions format."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from coterie.testing._apis.base import InvalidRequestError, JsonObject
from coterie.testing._apis.content import IMAGE_MEDIA_TYPES, PDF_MEDIA_TYPE, iterate_files
from coterie.testing._apis.schemas import find_openai_strict_errors, find_parameter_errors

OPENAI_NAME_PATTERN = "^[a-zA-Z0-9_-]{1,64}$"


@dataclass(frozen=True, kw_only=True)
class Rules:
    """A provider's limits, and its error messages as format strings. The defaults are OpenAI's."""

    call_id_pattern: str
    missing_result: str
    orphan_result: str
    tool_name_pattern: str = OPENAI_NAME_PATTERN
    pattern_mismatch: str = (
        "Invalid '{field}': string does not match pattern. "
        "Expected a string that matches the pattern '{pattern}', but got {value!r}."
    )
    duplicate_tool_name: str = "Invalid 'tools': duplicate function name {name!r}."
    invalid_tool_schema: str = "Invalid schema for function {name!r}: {error}"
    invalid_reply_schema: str = "Invalid schema for response_format {name!r}: {error}"
    unsupported_media_type: str = "Invalid file data: unsupported MIME type {media_type!r}."
    accepts_any_file_type: bool = False
    find_strict_schema_errors: Callable[[JsonObject], Iterable[str]] = find_openai_strict_errors


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidRequestError(message)


def check_fields(
    value: JsonObject, allowed_fields: Iterable[str], template: str, path: str = ""
) -> None:
    if unknown_fields := value.keys() - allowed_fields:
        raise InvalidRequestError(template.format(path + min(unknown_fields)))


def check_conversation(chat_body: JsonObject, rules: Rules) -> None:
    messages, tools = chat_body["messages"], chat_body.get("tools") or []
    _check_tools(tools, rules)
    _check_reply_schema(chat_body.get("response_format") or {}, rules)
    _check_tool_calls(messages, rules)
    if not tools:
        require(not chat_body.get("tool_choice"), "'tool_choice' is only allowed with 'tools'.")
        require(
            not any(message.get("tool_calls") for message in messages),
            "'tools' must be defined when the conversation has tool calls and tool results.",
        )
    for part_type, media_type, _ in iterate_files(messages):
        if part_type == "image_url":
            is_supported = media_type in IMAGE_MEDIA_TYPES
        else:
            is_supported = rules.accepts_any_file_type or media_type == PDF_MEDIA_TYPE
        require(is_supported, rules.unsupported_media_type.format(media_type=media_type))


def _check_pattern(field: str, value: Any, pattern: str, rules: Rules) -> None:
    if not (isinstance(value, str) and re.fullmatch(pattern, value)):
        raise InvalidRequestError(
            rules.pattern_mismatch.format(field=field, pattern=pattern, value=value)
        )


def _check_tools(tools: list[JsonObject], rules: Rules) -> None:
    names = set()
    for index, tool in enumerate(tools):
        function = tool["function"]
        name, schema = function["name"], function.get("parameters")
        _check_pattern(f"tools[{index}].name", name, rules.tool_name_pattern, rules)
        require(name not in names, rules.duplicate_tool_name.format(name=name))
        names.add(name)
        errors = [] if schema is None else list(find_parameter_errors(schema))
        if schema and function.get("strict"):
            errors += rules.find_strict_schema_errors(schema)
        for error in errors:
            raise InvalidRequestError(
                rules.invalid_tool_schema.format(name=name, index=index, error=error)
            )


def _check_reply_schema(response_format: JsonObject, rules: Rules) -> None:
    if response_format.get("type") != "json_schema":
        return
    settings = response_format["json_schema"]
    _check_pattern("format.name", settings.get("name"), OPENAI_NAME_PATTERN, rules)
    if settings.get("strict"):
        for error in rules.find_strict_schema_errors(settings["schema"]):
            raise InvalidRequestError(
                rules.invalid_reply_schema.format(name=settings["name"], error=error)
            )


def _check_tool_calls(messages: list[JsonObject], rules: Rules) -> None:
    pending_ids: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            call_id = message.get("tool_call_id")
            require(call_id in pending_ids, rules.orphan_result.format(call_id))
            pending_ids.remove(message["tool_call_id"])
            continue
        if pending_ids:
            break
        for call in message.get("tool_calls") or ():
            _check_pattern("tool call id", call.get("id"), rules.call_id_pattern, rules)
            require(call["id"] not in pending_ids, f"Duplicate tool call id {call['id']!r}.")
            pending_ids.append(call["id"])
            function = call["function"]
            _check_pattern("tool call name", function["name"], rules.tool_name_pattern, rules)
            require(isinstance(function["arguments"], str), "'arguments' must be a string.")
    if pending_ids:
        raise InvalidRequestError(rules.missing_result.format(", ".join(pending_ids)))
