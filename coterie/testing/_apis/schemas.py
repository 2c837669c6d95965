"""The subsets of JSON Schema that providers accept. Each function yields error messages."""

from collections.abc import Iterator
from typing import Any

from coterie.testing._apis.base import JsonObject

_SCHEMA_MAP_KEYWORDS = ("properties", "$defs", "definitions", "patternProperties")
_SUBSCHEMA_KEYWORDS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_UNSUPPORTED_KEYWORDS = {
    *("oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties"),
    *("unevaluatedProperties", "unevaluatedItems", "prefixItems", "contains", "uniqueItems"),
}
_OPENAI_UNSUPPORTED_KEYWORDS = _UNSUPPORTED_KEYWORDS | {"allOf"}
_ANTHROPIC_UNSUPPORTED_KEYWORDS = _UNSUPPORTED_KEYWORDS | {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems"),
}
_OPENAI_FORMATS = {
    *("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
}
_ANTHROPIC_FORMATS = _OPENAI_FORMATS | {"uri"}


def find_parameter_errors(schema: JsonObject) -> Iterator[str]:
    """Check the rules that apply to a tool's parameters even without `strict`."""
    if schema.get("type") != "object":
        yield (
            "schema must be a JSON Schema of 'type: \"object\"', "
            f"got 'type: \"{schema.get('type')}\"'."
        )
    for path, node in _walk_schema(schema):
        if _has_type(node, "array") and "items" not in node:
            yield f"In context={path}, array schema missing items."


def find_openai_strict_errors(schema: JsonObject) -> Iterator[str]:
    yield from find_parameter_errors(schema)
    for path, node in _walk_schema(schema):
        for error in _find_openai_node_errors(node, schema):
            yield f"In context={path}, {error}."


def _find_openai_node_errors(node: JsonObject, root: JsonObject) -> Iterator[str]:
    for keyword in sorted(node.keys() & _OPENAI_UNSUPPORTED_KEYWORDS):
        yield f"{keyword!r} is not permitted"
    if "$ref" in node:
        if sibling_keywords := node.keys() - {"$ref"}:
            yield f"$ref cannot have keywords {sibling_keywords}"
        if _resolve_reference(node["$ref"], root) is None:
            yield f"reference to component {node['$ref']!r} which was not found in the schema"
    elif not node.keys() & {"type", "anyOf"}:
        yield "schema must have a 'type' key"
    if "format" in node and node["format"] not in _OPENAI_FORMATS:
        yield f"{node['format']!r} is not a valid format"
    if _has_type(node, "object"):
        if node.get("additionalProperties") is not False:
            yield "'additionalProperties' is required to be supplied and to be false"
        for name in sorted(node.get("properties", {}).keys() ^ set(node.get("required", ()))):
            yield (
                "'required' is required to be supplied and to be an array including every key in "
                f"properties. Mismatched key {name!r}"
            )


def find_anthropic_strict_errors(schema: JsonObject) -> Iterator[str]:
    for _, node in _walk_schema(schema):
        context = f"For {node.get('type', 'any')!r} type,"
        for keyword in sorted(node.keys() & _ANTHROPIC_UNSUPPORTED_KEYWORDS):
            yield f"{context} property {keyword!r} is not supported"
        if not node.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}:
            yield "Schema type is missing"
        if node.get("minItems", 0) > 1:
            yield f"{context} 'minItems' values other than 0 or 1 are not supported"
        if "format" in node and node["format"] not in _ANTHROPIC_FORMATS:
            yield f"{context} format {node['format']!r} is not supported"
        if _has_type(node, "object") and node.get("additionalProperties") is not False:
            yield f"{context} 'additionalProperties' must be explicitly set to false"
    yield from _find_reference_errors(schema, schema, ())


def _find_reference_errors(
    schema: JsonObject, root: JsonObject, ancestors: tuple[str, ...]
) -> Iterator[str]:
    for reference in {node["$ref"] for _, node in _walk_schema(schema) if "$ref" in node}:
        if reference in ancestors:
            yield f"Circular reference detected in schema definitions: {reference}"
        elif (target := _resolve_reference(reference, root)) is None:
            yield f"Reference to non-existent definition: {reference}"
        else:
            yield from _find_reference_errors(target, root, (*ancestors, reference))


def _resolve_reference(reference: str, root: JsonObject) -> JsonObject | None:
    document, *keys = reference.split("/")
    target: Any = root if document == "#" else None
    for key in keys:
        target = target.get(key) if isinstance(target, dict) else None
    return target if isinstance(target, dict) else None


def _has_type(node: JsonObject, type_name: str) -> bool:
    types = node.get("type")
    return type_name in (types if isinstance(types, list) else [types])


def _walk_schema(
    node: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], JsonObject]]:
    if isinstance(node, list):
        for index, child in enumerate(node):
            yield from _walk_schema(child, (*path, str(index)))
    elif isinstance(node, dict):
        yield path, node
        for keyword, value in node.items():
            if keyword in _SUBSCHEMA_KEYWORDS:
                yield from _walk_schema(value, (*path, keyword))
            elif keyword in _SCHEMA_MAP_KEYWORDS:
                for name, child in value.items():
                    yield from _walk_schema(child, (*path, keyword, name))
