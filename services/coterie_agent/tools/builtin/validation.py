"""Validates a built-in's config and inputs. Raises `ToolError` with the invalid field's path."""

from collections.abc import Mapping
from typing import Any

from coterie._internal.config.validation import ModelT, validate_model
from coterie.errors import InvalidInput
from coterie.tools import ToolContext, ToolError


def validate_fields(model: type[ModelT], fields: Mapping[str, Any], source: str) -> ModelT:
    try:
        return validate_model(model, dict(fields), source)
    except InvalidInput as error:
        raise ToolError(str(error)) from None


def validate_empty_config(context: ToolContext) -> None:
    if context.config:
        raise ToolError(
            f"config: this built-in has no config fields; remove {', '.join(context.config)}"
        )
