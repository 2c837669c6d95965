"""Validates parsed documents with pydantic, and formats the errors with each field's path."""

import difflib
import itertools
from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from coterie.errors import InvalidInput

ModelT = TypeVar("ModelT", bound=BaseModel)

_MAX_REPORTED_ERRORS = 5
_EXPECTED_MAPPING = "should be a mapping of fields"
_MESSAGES_BY_ERROR_TYPE = {
    "model_type": _EXPECTED_MAPPING,
    "model_attributes_type": _EXPECTED_MAPPING,
    "dict_type": _EXPECTED_MAPPING,
    "list_type": "should be a list, such as [a, b]",
    "string_type": "should be a string; put a number or boolean in quotes",
    "int_parsing": "should be an integer",
    "float_parsing": "should be a number",
    "union_tag_not_found": "needs a {discriminator}",
    "union_tag_invalid": "{discriminator} should be one of {expected_tags}",
}


class StrictModel(BaseModel):
    """A frozen model that rejects unknown fields, and treats a null field as unset."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        defer_build=True,
        allow_inf_nan=False,
    )
    internal_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that the loader sets. Error messages never suggest them."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data.keys() - cls.model_fields.keys():
            field_names = [name for name in cls.model_fields if name not in cls.internal_fields]
            matches = difflib.get_close_matches(str(key).lower(), field_names, 1)
            hint = f"did you mean {matches[0]!r}?" if matches else f"use {', '.join(field_names)}"
            raise ValueError(f"unknown field {key!r}; {hint}")
        # YAML parses a key with no value as null.
        return {key: value for key, value in data.items() if value is not None}


def validate_model(model: type[ModelT], value: Any, source: str) -> ModelT:
    """Validate `value` from a user's document. `source` is the prefix of the error message."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        messages_by_path: dict[str, str] = {}
        for details in error.errors(include_url=False)[: 2 * _MAX_REPORTED_ERRORS]:
            template = _MESSAGES_BY_ERROR_TYPE.get(details["type"], "")
            message = template.format(**details.get("ctx", {})) or _get_message(details)
            # The members of a union share one path, and the first member is the most common.
            messages_by_path.setdefault(_get_document_path(details, value), message)
        raise InvalidInput(f"{source}: {_join_errors(messages_by_path.items())}") from None


def format_validation_error(error: ValidationError) -> str:
    """Return the first few errors on one line, each prefixed with the path of its field."""
    return _join_errors(
        (".".join(map(str, details["loc"])), _get_message(details))
        for details in error.errors(include_url=False)
    )


def _get_message(details: ErrorDetails) -> str:
    if details["type"] == "model_type":
        return _EXPECTED_MAPPING
    return details["msg"].removeprefix("Value error, ")


def _join_errors(errors: Iterable[tuple[str, str]]) -> str:
    reported = itertools.islice(errors, _MAX_REPORTED_ERRORS)
    return "; ".join(f"{path}: {message}" if path else message for path, message in reported)


def _get_document_path(details: ErrorDetails, value: Any) -> str:
    """Return the error's path without the segments that pydantic inserts for a union."""
    path = []
    for segment in details["loc"]:
        keys = range(len(value)) if isinstance(value, list) else value
        if isinstance(keys, dict | range) and segment in keys:
            value = value[segment]
        elif not (details["type"] == "missing" and segment == details["loc"][-1]):
            continue
        path.append(str(segment))
    return ".".join(path)
