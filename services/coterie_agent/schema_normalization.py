"""Rewrites a JSON Schema to the subset that model providers accept in a tool definition.

The result only guides the model. Values are validated against the original schema, so a constraint
that a provider would reject becomes a sentence in `description`.
"""

import json
import re
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

Schema = dict[str, Any]

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_SUBSCHEMA_KEYWORDS = (
    *("items", "contains", "propertyNames", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "unevaluatedItems"),
)
_SUBSCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas")
# Each `$ref` target is copied to the root's `$defs`, so nothing refers to these any more.
_OMITTED_KEYWORDS = ("$schema", "$id", "$anchor", "$defs", "definitions", "additionalItems")
_NON_ROOT_KEYWORDS = ("enum", "const", "not", "if", "then", "else")
_DEFINITION_REFERENCE = re.compile(r"#/(?:\$defs|definitions)/([\w.-]+)")
# OpenAI rejects lookaround and `\p{...}`, and llama.cpp rejects a pattern without anchors.
_PORTABLE_PATTERN = re.compile(r"\^(?:\\[dDsSwWnrt\W]|\(\?:|(?!\(\?|\[\^?\])[^\\])*\$")
_SCALARS = [{"type": name} for name in ("string", "number", "boolean", "null")]
# Gemini treats `items: {}` as missing.
_ANY_ITEM = {
    "anyOf": [*_SCALARS, {"type": "object"}, {"type": "array", "items": {"anyOf": _SCALARS}}]
}


def normalize_schema(schema: Schema) -> Schema:
    """Return a schema whose root is a plain object. `schema` is not modified."""
    normalizer = _Normalizer(schema)
    root = normalizer.normalize_subschema(normalizer.flatten_root(schema, ()))
    definitions = dict(sorted(normalizer.definitions.items()))
    return {"$defs": definitions} | root if definitions else root


class _Normalizer:
    def __init__(self, root: Schema) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names_by_reference: dict[str, str] = {}
        resource = Resource.from_contents(root, default_specification=DRAFT202012)
        self._resolver = Registry().resolver_with_root(resource)

    def flatten_root(self, schema: Any, references: tuple[str, ...]) -> Schema:
        """Merge the root's `$ref` and combinators. `references` are those being expanded."""
        root = dict(schema) if isinstance(schema, dict) else {}
        groups = [(keyword, root.pop(keyword)) for keyword in _COMBINATORS if keyword in root]
        if (reference := root.pop("$ref", None)) and reference not in references:
            groups.append(("allOf", [self._resolve_reference(reference)]))
            references = (*references, reference)
        root |= {"type": "object", "properties": root.get("properties", {})}
        for keyword, subschemas in groups:
            branches = [self.flatten_root(subschema, references) for subschema in subschemas]
            _merge_branches(root, keyword, branches)
        return {key: value for key, value in root.items() if key not in _NON_ROOT_KEYWORDS}

    def normalize_subschema(self, original: Any) -> Schema:
        if not isinstance(original, dict):
            return {"not": {}} if original is False else {}
        schema = {key: value for key, value in original.items() if key not in _OMITTED_KEYWORDS}
        if "$ref" in schema:
            schema |= self._relocate_reference(schema.pop("$ref"))
        _rewrite_tuple(schema)
        rewrite_patterns(schema)
        _rewrite_exclusive_bounds(schema)
        for keyword, value in schema.items():
            if keyword in _SUBSCHEMA_KEYWORDS and isinstance(value, dict):
                schema[keyword] = self.normalize_subschema(value)
            elif keyword in _COMBINATORS:
                schema[keyword] = list(map(self.normalize_subschema, value))
            elif keyword in _SUBSCHEMA_MAP_KEYWORDS:
                schema[keyword] = {key: self.normalize_subschema(value[key]) for key in value}
        if "properties" in schema:
            # Gemini rejects a required property that has no definition.
            for name in schema.get("required", ()):
                schema["properties"].setdefault(name, {})
        if "array" in schema.get("type", ()) and schema.get("items") in (None, {}, True, False):
            schema["items"] = _ANY_ITEM
        return schema

    def _relocate_reference(self, reference: str) -> Schema:
        """Return a reference into `$defs`, or no constraint if the target is another document."""
        if reference not in self._names_by_reference:
            if (target := self._resolve_reference(reference)) is None:
                return {}
            match = _DEFINITION_REFERENCE.fullmatch(reference)
            name = match[1] if match else "Definition"
            while name in self._names_by_reference.values():
                name += "_"
            self._names_by_reference[reference] = name
            self.definitions[name] = self.normalize_subschema(target)
        return {"$ref": f"#/$defs/{self._names_by_reference[reference]}"}

    def _resolve_reference(self, reference: str) -> Any:
        try:
            return self._resolver.lookup(reference).contents
        except (Unresolvable, TypeError, ValueError):  # A pointer can lead through a scalar.
            return None


def _merge_branches(root: Schema, keyword: str, branches: list[Schema]) -> None:
    properties = root["properties"] = dict(root["properties"])
    for name in dict.fromkeys(name for branch in branches for name in branch["properties"]):
        variants = [
            branch["properties"][name] for branch in branches if name in branch["properties"]
        ]
        if not properties.get(name):
            properties[name] = _combine_schemas(
                variants, "allOf" if keyword == "allOf" else "anyOf"
            )
    required_lists = [branch.get("required", []) for branch in branches]
    required = [name for names in required_lists for name in names]
    if keyword == "allOf":
        for branch in branches:
            _append_description(root, branch.get("description", ""))
    else:
        required = [name for name in required if all(name in names for names in required_lists)]
        if len(set(map(frozenset, required_lists))) > 1:
            options = " or ".join(json.dumps(names, ensure_ascii=False) for names in required_lists)
            _append_description(root, f"Requires the properties {options}.")
    if required:
        root["required"] = list(dict.fromkeys([*root.get("required", ()), *required]))


def _rewrite_tuple(schema: Schema) -> None:
    """Before draft 2020-12, a list in `items` had the meaning of `prefixItems`."""
    keyword = "items" if isinstance(schema.get("items"), list) else "prefixItems"
    if positions := schema.pop(keyword, None):
        remainder = [schema["items"]] if isinstance(schema.get("items"), dict) else []
        schema["items"] = _combine_schemas([*positions, *remainder], "anyOf")
        if schema["items"] != positions[0]:
            order = json.dumps(positions, ensure_ascii=False)
            _append_description(schema, f"The items, in order: {order}")


def rewrite_patterns(schema: Schema) -> None:
    if "pattern" in schema and not _is_portable_pattern(schema["pattern"]):
        _append_description(schema, f"Must match the regular expression {schema.pop('pattern')}")
    patterns = schema.get("patternProperties", {})
    if not all(map(_is_portable_pattern, patterns)):
        del schema["patternProperties"]
        value_schemas = [*patterns.values(), *filter(None, [schema.get("additionalProperties")])]
        schema["additionalProperties"] = _combine_schemas(value_schemas, "anyOf")
        _append_description(schema, f"Keys match the regular expression {' or '.join(patterns)}")


def _rewrite_exclusive_bounds(schema: Schema) -> None:
    """Draft 4 has a flag where later drafts, which Anthropic requires, have the bound."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _is_portable_pattern(pattern: str) -> bool:
    try:
        return bool(_PORTABLE_PATTERN.fullmatch(pattern) and re.compile(pattern))
    except (re.error, OverflowError):
        return False


def _combine_schemas(schemas: list[Any], keyword: str) -> Any:
    distinct = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
    return distinct[0] if len(distinct) == 1 else {keyword: distinct}


def _append_description(schema: Schema, text: str) -> None:
    if text:
        schema["description"] = f"{schema.get('description', '')}\n{text}".lstrip()
