"""Decodes HTTP requests to protobuf messages, and encodes messages as ProtoJSON."""

import difflib
import functools
import json
from collections.abc import Iterable
from typing import Any

import orjson
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from coterie._internal.config.parsing import parse_json
from coterie.errors import InvalidInput

SERIALIZED_JSON_FIELDS = {"coterie.v1.StartRunRequest.graph"}
"""String fields that hold serialized JSON, for which a client may also send a JSON object."""

_MAX_EXCERPT_LENGTH = 60
_BOOLEANS_BY_TEXT = {"true": True, "1": True, "false": False, "0": False}
_TYPE_DESCRIPTIONS = {
    FieldDescriptor.TYPE_STRING: "a string",
    FieldDescriptor.TYPE_BOOL: "true or false",
    FieldDescriptor.TYPE_INT32: "a 32-bit integer",
    FieldDescriptor.TYPE_DOUBLE: "a number",
    FieldDescriptor.TYPE_MESSAGE: "a JSON object",
}


def encode_message(message: Message) -> bytes:
    """Include fields that have default values, so that clients need not know those defaults."""
    return orjson.dumps(
        json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
    )


def decode_request(
    request_type: Descriptor, body: bytes, parameters: Iterable[tuple[str, str]]
) -> Any:
    """Build a message from a JSON `body` and the path and query `parameters`."""
    body_fields = parse_json(body, "the request body") if body else {}
    if not isinstance(body_fields, dict):
        raise InvalidInput("the request body must be a JSON object")
    fields = list(body_fields.items())
    for name, text in parameters:
        is_boolean = _get_field(request_type, name).type == FieldDescriptor.TYPE_BOOL
        fields.append((name, _BOOLEANS_BY_TEXT.get(text.lower(), text) if is_boolean else text))
    request = GetMessageClass(request_type)()
    _set_fields(request, fields)
    return request


def _set_fields(message: Any, fields: Iterable[tuple[str, Any]], prefix: str = "") -> None:
    """Set one field at a time, so that an error can name it as the client spelled it."""
    values_by_field: dict[str, Any] = {}
    for name, value in fields:
        field = _get_field(message.DESCRIPTOR, name, prefix)
        if values_by_field.setdefault(field.name, value) != value:
            raise InvalidInput(f"{prefix}{name} is set twice, with different values")
        if isinstance(value, dict) and field.message_type:
            _set_fields(getattr(message, field.name), value.items(), f"{prefix}{name}.")
        elif isinstance(value, dict) and field.full_name in SERIALIZED_JSON_FIELDS:
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            setattr(message, field.name, text)
        elif value is not None and not _try_set_scalar(message, field, value):
            excerpt = json.dumps(value, ensure_ascii=False)[:_MAX_EXCERPT_LENGTH]
            raise InvalidInput(f"{prefix}{name} must be {_describe_type(field)}; got {excerpt}")


def _try_set_scalar(message: Any, field: FieldDescriptor, value: Any) -> bool:
    # Protobuf's parser would accept `[]` for a message, `true` for 1 and any number for an enum.
    if field.message_type or isinstance(value, bool) != (field.type == field.TYPE_BOOL):
        return False
    try:
        json_format.ParseDict({field.name: value}, message)
    except (json_format.ParseError, OverflowError):
        return False
    return not field.enum_type or getattr(message, field.name) in field.enum_type.values_by_number


def _describe_type(field: FieldDescriptor) -> str:
    if field.enum_type:
        return f"one of {', '.join(value.name for value in field.enum_type.values[1:])}"
    if field.full_name in SERIALIZED_JSON_FIELDS:
        return "a JSON object or a string"
    return _TYPE_DESCRIPTIONS[field.type]


def _get_field(message_type: Descriptor, name: str, prefix: str = "") -> FieldDescriptor:
    if field := _index_fields_by_name(message_type).get(name):
        return field
    name = name[:_MAX_EXCERPT_LENGTH]
    valid_names = [field.json_name for field in message_type.fields]
    matches = difflib.get_close_matches(name, valid_names, 1)
    hint = f"did you mean {matches[0]!r}?" if matches else f"use {', '.join(valid_names) or 'none'}"
    raise InvalidInput(f"unknown field {prefix + name!r}; {hint}")


@functools.cache
def _index_fields_by_name(message_type: Descriptor) -> dict[str, FieldDescriptor]:
    return {name: field for field in message_type.fields for name in (field.name, field.json_name)}
