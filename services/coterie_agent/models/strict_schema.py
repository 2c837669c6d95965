"""OpenAI's strict form of a JSON Schema: closed objects, every field required, no defaults."""

import re
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import orjson

from coterie_agent.models.messages import JsonObject
from coterie_agent.schema_normalization import rewrite_patterns

_UNSUPPORTED_KEYWORDS = {
    "oneOf",
    "allOf",
    "not",
    "if",
    "prefixItems",
    "patternProperties",
    "uniqueItems",
    "definitions",
}
_SUPPORTED_FORMATS = (
    *("date-time", "time", "date", "duration"),
    *("email", "hostname", "ipv4", "ipv6", "uuid"),
)
_REFERENCE = re.compile(r'"\$ref":"([^"]*)"')


class _NoStrictFormError(Exception):
    pass


@lru_cache(maxsize=128)
def to_strict_schema(schema: str) -> JsonObject | None:
    """Return `None` if `schema` has no strict form, as for an object with arbitrary keys."""
    try:
        strict_schema = _convert_subschema(orjson.loads(schema))
    except _NoStrictFormError:
        return None
    return strict_schema if strict_schema.get("type") == "object" else None


def is_recursive(schema: JsonObject) -> bool:
    subschemas = {f"#/$defs/{name}": child for name, child in schema.get("$defs", {}).items()}
    graph = {
        reference: _REFERENCE.findall(orjson.dumps(subschema).decode())
        for reference, subschema in (subschemas | {"#": schema}).items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False


def _convert_subschema(schema: Any) -> JsonObject:
    if not isinstance(schema, dict) or schema.keys() & _UNSUPPORTED_KEYWORDS:
        raise _NoStrictFormError
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    if not schema.keys() & {"type", "anyOf"}:
        raise _NoStrictFormError
    strict = {key: value for key, value in schema.items() if key != "default"}
    rewrite_patterns(strict)
    if strict.get("format", "date") not in _SUPPORTED_FORMATS:
        del strict["format"]
    for key in strict.keys() & {"properties", "$defs"}:
        strict[key] = {name: _convert_subschema(child) for name, child in strict[key].items()}
    if "anyOf" in strict:
        strict["anyOf"] = [_convert_subschema(child) for child in strict["anyOf"]]
    types = strict.get("type", ())
    if "array" in types:
        strict["items"] = _convert_subschema(strict.get("items"))
    if "object" in types:
        if "properties" not in strict or strict.get("additionalProperties"):
            raise _NoStrictFormError
        strict |= {"required": list(strict["properties"]), "additionalProperties": False}
    return strict
