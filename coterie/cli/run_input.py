"""Reads a run's task, graph and limits, and validates what needs no running service."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from coterie._internal import limits
from coterie.errors import InvalidInput

if TYPE_CHECKING:
    from coterie.team import Team


_MAX_LIMIT_VALUE = 2**31 - 1
_INVALID_STDIN_MESSAGE = "standard input is not UTF-8 text; save the task as UTF-8"


class RunInput:
    def __init__(self, task: str, graph_file: Path | None) -> None:
        self.task = task
        self.graph = ""
        self._graph_file = graph_file
        if graph_file:
            from coterie._internal.config.parsing import read_document

            self.graph = json.dumps(read_document(graph_file), ensure_ascii=False)

    def validate_for_team(self, team: "Team") -> None:
        from coterie.team.run_input import EmptyTaskError, validate_run_input

        try:
            validate_run_input(team, self.task, self.graph, graph_source=str(self._graph_file))
        except EmptyTaskError as error:
            raise InvalidInput(f"{error}; pass it after TEAM, or - for standard input") from None


def read_task(task_argument: str) -> str:
    """Return `task_argument`, or the text on standard input if it is `-`."""
    if task_argument != "-":
        return task_argument
    data = sys.stdin.buffer.read(limits.MAX_TASK_BYTES + 1)
    if len(data) > limits.MAX_TASK_BYTES:
        raise InvalidInput(f"the task is larger than {limits.MAX_TASK_BYTES // limits.MIB} MiB")
    # UTF-16 without a byte order mark can be valid UTF-8, but contains NUL bytes.
    if b"\0" in data:
        raise InvalidInput(_INVALID_STDIN_MESSAGE)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(_INVALID_STDIN_MESSAGE) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").strip("\n").rstrip()


def collect_limits(**option_values: float | None) -> dict[str, float]:
    """Return the limits that are set. Zero is rejected: a request reads it as the team's limit."""
    requested_limits = {name: value for name, value in option_values.items() if value is not None}
    for name, value in requested_limits.items():
        if not 0 < value <= _MAX_LIMIT_VALUE:
            raise InvalidInput(f"--{name} must be greater than 0 and less than 2^31; got {value}")
    return requested_limits


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def is_plausible_answer(text: str, choices: Sequence[str]) -> bool:
    """Whether the orchestrator might accept `text`. It does the actual validation."""
    answer = text.strip().lower()
    return answer in (*choices, "yes", "y", "no", "n") if choices else bool(answer)
