"""The constrained string types that several sections of a team file share."""

import json
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    WithJsonSchema,
)

from coterie._internal.names import MAX_NAME_LENGTH, NAME_RULE, is_valid_name, normalize_name

_NAME_SCHEMA_PATTERN = rf"^(?![_-])([A-Za-z0-9_-]|[^\x00-\xa0]){{1,{MAX_NAME_LENGTH}}}$"


@dataclass(frozen=True)
class _RegexConstraint:
    """Constrains a string to `pattern`. Errors show `description` instead of the regex."""

    pattern: str
    description: str

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return AfterValidator(self._validate_text).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        return handler(schema) | {"pattern": f"^{self.pattern}$"}

    def _validate_text(self, text: str) -> str:
        # The message omits `text`, which may be a secret's value pasted instead of its name.
        if not re.fullmatch(self.pattern, text):
            raise ValueError(f"should be {self.description}")
        return text


def _validate_name(name: str) -> str:
    if not is_valid_name(name):
        raise ValueError(f"should be {NAME_RULE}")
    return name


def _reject_equivalent_keys(mapping: Any) -> Any:
    """Otherwise, normalizing the keys would discard one of the two entries."""
    keys_by_name: dict[str, Any] = {}
    for key in mapping if isinstance(mapping, dict) else ():
        if isinstance(key, str) and keys_by_name.setdefault(normalize_name(key), key) != key:
            raise ValueError(f"duplicate name {key!r}, in two Unicode normalization forms")
    return mapping


NameReference = Annotated[str, AfterValidator(normalize_name)]
Name = Annotated[
    NameReference,
    AfterValidator(_validate_name),
    # JSON Schema validators share no syntax for Unicode categories, so this checks only ASCII.
    WithJsonSchema({"type": "string", "pattern": _NAME_SCHEMA_PATTERN}),
]
DISTINCT_NAMES = BeforeValidator(_reject_equivalent_keys)
RoleName = Annotated[
    str,
    _RegexConstraint(
        r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", "1 to 40 ASCII letters, digits, '-' and '_'"
    ),
]
SECRET_NAME_PATTERN = r"(?!COTERIE_)[A-Za-z_][A-Za-z0-9_]{0,99}"
SecretName = Annotated[
    str,
    _RegexConstraint(
        SECRET_NAME_PATTERN,
        "the name of a secret, such as CRM_TOKEN: not its value, and not a COTERIE_ setting",
    ),
]
Url = Annotated[
    str,
    _RegexConstraint(r"https?://[^\s/@?#]+(/[^\s]*)?", "an http(s) URL with no user or password"),
]
VariableName = Annotated[
    str, _RegexConstraint(r"[A-Za-z_][A-Za-z0-9_]*", "the name of a variable, such as REGION")
]


def _format_scalar(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, bool | int | float) else value


VariableValue = Annotated[
    str, BeforeValidator(_format_scalar, json_schema_input_type=str | float | bool)
]


def expand_name_shorthand(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value
