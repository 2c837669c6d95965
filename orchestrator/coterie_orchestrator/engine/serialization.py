"""JSON text for the string fields of events and turn requests."""

from typing import Any

import pydantic_core


def serialize_json(value: Any) -> str:
    return pydantic_core.to_json(value).decode()
