"""Reply field types and error classification that several patterns share."""

from typing import Annotated

from pydantic import AfterValidator

from coterie.pattern import TurnError
from coterie.v1.run_pb2 import FAILURE_KIND_BAD_REPLY, FAILURE_KIND_CUT_OFF

_PLACEHOLDERS = {"", "-", "none", "nothing", "n/a", "null"}


def _remove_placeholders(items: list[str]) -> list[str]:
    return [item for item in items if item.strip(" .").lower() not in _PLACEHOLDERS]


ListWithoutPlaceholders = Annotated[list[str], AfterValidator(_remove_placeholders)]
"""A list of strings that drops placeholder items, so `["None"]` is parsed as `[]`."""


def is_unusable_reply(error: TurnError) -> bool:
    """Whether the model's reply was invalid or truncated. Other failures should end the run."""
    return error.kind in (FAILURE_KIND_BAD_REPLY, FAILURE_KIND_CUT_OFF)
