"""Validates values against JSON Schemas, whose patterns may use syntax that `re` lacks."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import regress
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

_Errors = Iterator[ValidationError]


def build_validator(schema: dict[str, Any]) -> Validator:
    validator_class = _extend_validator(validator_for(schema, default=Draft202012Validator))
    # A `$ref` to a root with `$schema` would switch back to the class that is not extended.
    schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    # An explicit empty registry stops the validator from fetching remote `$ref` targets.
    return validator_class(schema, registry=Registry())


def declare_dialect(schema: dict[str, Any]) -> dict[str, Any]:
    """Set `$schema` to the declared draft, or else to the newest under which `schema` is valid.

    Raises:
        ValueError: `schema` is not a valid JSON Schema.
    """
    # Older drafts do not know `$defs`, but a `$ref` can still point into it.
    subschemas = {"allOf": [schema, {"definitions": schema.get("$defs", {})}]}
    messages = []
    for default in (Draft202012Validator, Draft7Validator, Draft4Validator):
        meta_schema = validator_for(schema, default=default).META_SCHEMA
        error = next(validator_for(meta_schema)(meta_schema).iter_errors(subschemas), None)
        if not error:
            return schema | {"$schema": meta_schema["$schema"]}
        messages.append(error.message)
    raise ValueError(messages[0])


@functools.lru_cache(maxsize=512)
def _compile_pattern(pattern: str) -> Callable[[str], object]:
    """JSON Schema specifies ECMA-262, but pydantic emits patterns for Python's or Rust's engine."""
    with contextlib.suppress(re.error, OverflowError):
        return re.compile(pattern).search
    with contextlib.suppress(regress.RegressError):
        return regress.Regex(pattern, "u").find
    with contextlib.suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    # The schema's author has an engine for this syntax, and validates the value again.
    return lambda _: True


def _matches_pattern(pattern: str, text: str) -> bool:
    # The native engines reject a lone surrogate.
    return bool(_compile_pattern(pattern)(text.encode(errors="replace").decode()))


@functools.cache
def _extend_validator(base_class: type[Validator]) -> type[Validator]:
    """Replace each keyword whose implementation passes a pattern to `re`."""
    base_keywords = base_class.VALIDATORS

    def check_pattern(_: Any, pattern: str, value: Any, schema: Any) -> _Errors:
        if isinstance(value, str) and not _matches_pattern(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def check_pattern_properties(validator: Any, schemas: Any, value: Any, _: Any) -> _Errors:
        for pattern, subschema in schemas.items() if isinstance(value, dict) else ():
            for name in filter(functools.partial(_matches_pattern, pattern), value):
                yield from validator.descend(value[name], subschema, path=name, schema_path=pattern)

    def check_additional(validator: Any, subschema: Any, value: Any, schema: Any) -> _Errors:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            names = [name for name in value if any(_matches_pattern(p, name) for p in patterns)]
            schema = {"properties": dict.fromkeys([*schema.get("properties", ()), *names])}
        yield from base_keywords["additionalProperties"](validator, subschema, value, schema)

    def check_unevaluated(*arguments: Any) -> _Errors:
        # Its traversal of subschemas is not replaceable, so it is skipped for such a pattern.
        with contextlib.suppress(re.error):
            yield from base_keywords["unevaluatedProperties"](*arguments)

    keywords = {
        "pattern": check_pattern,
        "patternProperties": check_pattern_properties,
        "additionalProperties": check_additional,
        "unevaluatedProperties": check_unevaluated,
    }
    extended_class: type[Validator] = extend(  # type: ignore[no-untyped-call]
        base_class, {name: check for name, check in keywords.items() if name in base_keywords}
    )
    return extended_class
