"""Coerces unambiguous mismatches between a value and its schema, such as "false" to `false`."""

import json
import re
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

from coterie_agent.enum_matching import find_enum_value

_JSON_TYPES = ["object", "array", "string", "number", "boolean", "null"]
_NUMBER_LITERAL = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
_LITERALS_BY_TYPE: dict[str, dict[str, bool | None]] = {
    "boolean": {"true": True, "false": False},
    "null": {"null": None, "none": None},
}


def coerce_to_schema(value: Any, schema: Any, root_schema: dict[str, Any]) -> Any:
    """Return the coerced `value`. Ambiguous mismatches remain, for the validator to report."""
    alternatives = _resolve_alternatives(schema, root_schema)
    if isinstance(value, str):
        return _coerce_string(value, alternatives)
    json_type = "object" if isinstance(value, dict) else "array" if isinstance(value, list) else ""
    matches = [subschema for subschema in alternatives if json_type in _get_types(subschema)]
    if len(matches) != 1:
        return value
    subschema = matches[0]
    if isinstance(value, list):
        prefix_schemas = subschema.get("prefixItems", [])
        item_schemas = chain(prefix_schemas, repeat(subschema.get("items")))
        return list(map(coerce_to_schema, value, item_schemas, repeat(root_schema)))
    properties = subschema.get("properties", {})
    has_patterns = "patternProperties" in subschema
    additional_properties = None if has_patterns else subschema.get("additionalProperties")
    return {
        name: coerce_to_schema(item, properties.get(name, additional_properties), root_schema)
        for name, item in value.items()
        if item is not None or not _should_omit_null(name, subschema, root_schema)
    }


def _should_omit_null(name: str, schema: dict[str, Any], root_schema: dict[str, Any]) -> bool:
    """A `null` in an optional, non-nullable property requests the property's default."""
    alternatives = _resolve_alternatives(schema.get("properties", {}).get(name), root_schema)
    is_nullable = any("null" in _get_types(subschema) for subschema in alternatives)
    return not is_nullable and name not in schema.get("required", ())


def _coerce_string(text: str, alternatives: list[dict[str, Any]]) -> Any:
    enum_values = [value for subschema in alternatives for value in _get_enum_values(subschema)]
    non_enum_types = {
        json_type
        for subschema in alternatives
        if not _get_enum_values(subschema)
        for json_type in _get_types(subschema)
    }
    if "string" in non_enum_types or text in enum_values or len(text) > 200:
        return text
    if match := find_enum_value(text, [value for value in enum_values if isinstance(value, str)]):
        return match
    literal = text.strip().lower()
    for json_type, values_by_literal in _LITERALS_BY_TYPE.items():
        if json_type in non_enum_types and literal in values_by_literal:
            return values_by_literal[literal]
    types = {json_type for subschema in alternatives for json_type in _get_types(subschema)}
    # For an integer, "1.000" is more likely to have a thousands separator than a fraction.
    allows_number = "number" in types or ("integer" in types and "." not in literal)
    if allows_number and _NUMBER_LITERAL.fullmatch(literal):
        number = json.loads(literal)
        if Decimal(repr(number)) == Decimal(literal):
            return number
    return text


def _resolve_alternatives(schema: Any, root_schema: dict[str, Any]) -> list[dict[str, Any]]:
    """Flatten `anyOf` and `oneOf`, following `$ref`. An unknown subschema allows every value."""
    if not isinstance(schema, dict):
        return [] if schema is False else [{}]
    if "$ref" in schema:
        section, _, name = schema["$ref"].removeprefix("#/").partition("/")
        definitions = root_schema.get(section, {}) if section in ("$defs", "definitions") else {}
        return _resolve_alternatives(definitions.get(name), root_schema)
    branches = schema.get("anyOf") or schema.get("oneOf")
    if not branches:
        return [schema]
    return [
        subschema for branch in branches for subschema in _resolve_alternatives(branch, root_schema)
    ]


def _get_types(schema: dict[str, Any]) -> list[str]:
    if "type" not in schema and (enum_values := _get_enum_values(schema)):
        return ["null"] if None in enum_values else []
    types = schema.get("type", _JSON_TYPES)
    return [types] if isinstance(types, str) else types


def _get_enum_values(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else schema.get("enum", [])
