"""The notes that a review loop records, apart from the reviewer's verdict."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel

from coterie_orchestrator.patterns.artifacts.fenced_blocks import wrap_in_fence


class RequirementsNote(BaseModel):
    """The `requirements` note: the analyst's reply."""

    text: str


class FilesNote(BaseModel):
    """The `files` note: the author's files after a revision."""

    names: list[str]


class TestResult(BaseModel):
    """The `tests` note: the tester's output."""

    status: Literal["passed", "failed", "untested"]
    summary: str
    output: str = ""

    @classmethod
    def from_handler_output(cls, output: Mapping[str, Any]) -> Self:
        status = output.get("status")
        if status not in ("passed", "failed", "untested"):
            summary = "The tester's status was not passed, failed or untested."
            return cls(status="untested", summary=summary)
        return cls(
            status=status,
            summary=str(output.get("summary", "")),
            output=str(output.get("output", "")),
        )

    @property
    def fenced_output(self) -> str:
        return wrap_in_fence(self.output)
