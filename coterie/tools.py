"""The API for writing tools and handlers."""

import mimetypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from coterie._internal import limits
from coterie.v1.run_pb2 import Constraint, File

__all__ = ["ToolContext", "ToolError", "make_file", "tool"]

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


@dataclass(frozen=True)
class ToolTraits:
    """How a tool may be executed. `tool` describes the fields."""

    repeatable: bool = False
    approval: bool = False
    timeout_seconds: float | None = None
    concurrent: bool = False


def tool(
    *,
    repeatable: bool = False,
    approval: bool = False,
    concurrent: bool = False,
    timeout_seconds: float | None = None,
) -> Callable[[FunctionT], FunctionT]:
    """Declare how a tool or handler may be executed.

    An undecorated function is assumed to have side effects. Settings in the team file override
    these.

    Args:
        repeatable: Whether the function is idempotent, so that it can be retried after a failure
            or a crash without asking a person.
        approval: Whether a person must approve each call.
        concurrent: Whether a call with side effects may execute at the same time as adjacent
            concurrent calls in one reply. By default, they execute in order.
        timeout_seconds: The time limit of one call. By default, 120 for a tool and none for a
            handler.

    Returns:
        A decorator that returns the function itself, which can still be called directly.
    """

    def attach_traits(function: FunctionT) -> FunctionT:
        traits = ToolTraits(repeatable, approval, timeout_seconds, concurrent)
        vars(function)["coterie_traits"] = traits
        return function

    return attach_traits


class ToolError(Exception):
    """An expected failure of a tool or handler, reported with its message alone.

    Args:
        message: The text that the model receives, or the failure message of a handler's turn.
        retryable: Whether the failure is transient. A `repeatable` handler that raises such an
            error is retried, up to its `max_retries`.
    """

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class InvalidFileError(ToolError):
    """Raised by `ToolContext.add_file`, so it does not mean that the tool had no effect."""


@dataclass
class ToolContext:
    """Passed to any parameter that is annotated with this type, and hidden from the model."""

    run_id: str = ""
    """The id of the run that makes the call."""
    idempotency_key: str = ""
    """The same for every attempt at one call, and different for every other call."""
    folder: Path = Path()
    """The directory of the team file."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """The tool's `config` in the team file."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The graph node's `params`."""
    files: list[File] = field(default_factory=list)
    """The files that this call has added."""
    constraints: list[Constraint] = field(default_factory=list)
    """The constraints that this call has reported."""

    def add_file(self, name: str, content: str | bytes) -> None:
        """Add a file to the run, replacing any earlier file of the same name.

        Args:
            name: A relative path with forward slashes, such as `src/app.py`.
            content: The file's content. A string is encoded as UTF-8.

        Raises:
            ToolError: `name` is not a safe relative path, or `content` exceeds 16 MiB.
        """
        try:
            self.files.append(make_file(name, content))
        except ValueError as error:
            raise InvalidFileError(str(error)) from None

    def report_constraint(self, name: str, *, broken: bool, detail: str = "") -> None:
        """Report whether a condition on the answer holds. A Magentic team replans if it does not.

        Args:
            name: Identifies the constraint. The same agent's next report of it replaces this one.
            broken: Whether the constraint is violated.
            detail: An explanation for the manager and the user.
        """
        self.constraints.append(Constraint(name=name, broken=broken, detail=detail))


def validate_file_name(name: str) -> None:
    """Raise `ValueError` if `name` could resolve outside the directory that it is written to."""
    parts = name.split("/")
    if (
        not name.isprintable()
        or len(name.encode()) > 255
        or any(character in name for character in "\\:")
        or any(part.lower() in ("", ".", "..", ".git") for part in parts)
    ):
        raise ValueError(f"{name[:300]!r} is not a plain relative file name, such as src/app.py")


def make_file(name: str, content: str | bytes) -> File:
    """Create a file for `Outcome.files`, with a media type inferred from its name.

    Args:
        name: A relative path with forward slashes, such as `src/app.py`.
        content: The file's content. A string is encoded as UTF-8.

    Returns:
        The file, with its size and content.

    Raises:
        ValueError: `name` is not a safe relative path, or `content` exceeds 16 MiB.
    """
    validate_file_name(name)
    data = content.encode() if isinstance(content, str) else content
    if len(data) > limits.MAX_FILE_BYTES:
        raise ValueError(f"{name} has {len(data)} bytes; the limit is {limits.MAX_FILE_BYTES}")
    default_media_type = "text/plain" if isinstance(content, str) else "application/octet-stream"
    media_type = mimetypes.guess_type(name)[0] or default_media_type
    return File(name=name, media_type=media_type, size=len(data), content=data)
