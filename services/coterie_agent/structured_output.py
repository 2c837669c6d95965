"""Extracts a JSON object from a model's reply, and validates it against a JSON Schema.

The `ValueError` messages in this module are sent to the model.
"""

import functools
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import orjson
from jsonschema import ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing.exceptions import Unresolvable

from coterie._internal.config.parsing import build_unique_mapping
from coterie_agent.schema_coercion import coerce_to_schema
from coterie_agent.schema_validation import build_validator

_OBJECT_START = re.compile(r'\{\s*["}]')
_FENCED_BLOCK = re.compile(r"(`{3,9}|~{3,9})[A-Za-z]{0,9}(.*)\1", re.DOTALL)
# Elsewhere, as in the glob `a\*`, the backslash may be part of the value.
_ESCAPED_UNDERSCORE_IN_NAME = re.compile(r"(?<=\w)\\_(?=\w)")
_MAX_OBJECTS = 100
_MAX_REPORTED_ERRORS = 3


class NotJsonError(ValueError):
    """The reply contains no JSON object, or has other text where `whole_only` allows none."""


def parse_structured_output(text: str, schema: str, *, whole_only: bool) -> str:
    """Return JSON text that is valid under `schema`, or raise `ValueError`.

    With `whole_only`, the object must be the entire reply, optionally in a code fence.
    """
    return _parse_and_validate(lambda: extract_json_object(text, whole_only=whole_only), schema)


def parse_arguments(text: str, schema: str) -> dict[str, Any]:
    """Return a tool call's arguments, or raise `ValueError`. Invalid JSON is not repaired."""
    arguments = json.loads(_parse_and_validate(lambda: _DECODER.decode(text or "{}"), schema))
    if not isinstance(arguments, dict):
        raise ValueError("the arguments are not a JSON object")
    return arguments


def _parse_and_validate(parse_value: Callable[[], Any], schema: str) -> str:
    validator, root_schema = _compile_schema(schema)
    try:
        value = parse_value()
        if not validator.is_valid(value):
            value = coerce_to_schema(value, root_schema, root_schema)
            errors = list(dict.fromkeys(map(_format_schema_error, validator.iter_errors(value))))
            if errors:
                raise ValueError("; ".join(errors[:_MAX_REPORTED_ERRORS]))
        output_json = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except Unresolvable as error:
        raise ValueError(f"the schema refers to {error.ref}, which it does not hold") from None
    # A lone surrogate is valid in JSON, but cannot be stored as UTF-8.
    return output_json.encode(errors="replace").decode()


def extract_json_object(text: str, *, whole_only: bool) -> dict[str, Any]:
    """Return the only distinct JSON object in `text`, or raise `ValueError`."""
    # This Markdown escape is invalid in JSON, so removing it never alters a valid document.
    text = _ESCAPED_UNDERSCORE_IN_NAME.sub("_", text).removeprefix("\ufeff").strip()
    if fenced_block := _FENCED_BLOCK.fullmatch(text):
        text = fenced_block[2].strip()
    if whole_only and not _OBJECT_START.match(text):
        raise NotJsonError("it is not a JSON object")
    extracted = None
    for value, length in _iter_json_objects(text):
        if whole_only and length < len(text):
            raise NotJsonError("text follows the JSON object; give one object and nothing else")
        if extracted is not None and value != extracted:
            raise ValueError("the reply has several JSON objects that differ; give exactly one")
        extracted = value
    if extracted is None:
        raise NotJsonError("the reply has no JSON object")
    return extracted


def _iter_json_objects(text: str) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each top-level object in `text` with its length in characters."""
    position = 0
    for _ in range(_MAX_OBJECTS):
        object_start = _OBJECT_START.search(text, position)
        if not object_start:
            return
        try:
            value, position = _DECODER.raw_decode(text, object_start.start())
        except json.JSONDecodeError as error:
            # Continuing the scan would mistake a nested object of the malformed one for the reply.
            excerpt = text[max(error.pos - 30, 0) : error.pos + 10]
            raise ValueError(f"the JSON is broken near {excerpt!r}: {error.msg}") from None
        yield value, position - object_start.start()
    raise ValueError("the reply has many JSON objects; give exactly one")


def _parse_finite_float(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(f"{literal[:40]} is not a finite number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=functools.partial(build_unique_mapping, allow_equal_values=True),
    parse_float=_parse_finite_float,
    parse_constant=_parse_finite_float,
    strict=False,
)


@functools.lru_cache(maxsize=128)
def _compile_schema(schema: str) -> tuple[Validator, dict[str, Any]]:
    root_schema = orjson.loads(schema)
    return build_validator(root_schema), root_schema


def _format_schema_error(error: ValidationError) -> str:
    if error.context:
        # Among an optional field's alternatives, the error for `null` is the least informative.
        candidates = (suberror for suberror in error.context if suberror.validator_value != "null")
        error = best_match(candidates) or error
    path = ".".join(map(str, error.absolute_path))[:100]
    message, instance_repr = error.message, repr(error.instance)
    if len(instance_repr) > 60:
        message = message.replace(instance_repr, instance_repr[:60] + "...")
    return f"{path}: {message[:600]}" if path else message[:600]
