"""The typed replies of a Magentic manager.

The JSON Schemas and validation messages of these models are sent to the manager, and replay
compares the schemas. A class docstring would become part of a schema, so the classes have none.
"""

from functools import lru_cache
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, create_model, model_validator

from coterie_orchestrator.patterns.reply_validation import ListWithoutPlaceholders

_MAX_ASSIGNMENTS = 20


class Assignment(BaseModel):
    member: str
    task: str
    needs: list[str] = Field(default_factory=list)
    """The members whose reports this member receives. If empty, it receives all reports."""

    @model_validator(mode="after")
    def _require_task(self) -> Self:
        if not self.task.strip():
            raise ValueError("task is empty; say what the member is to do")
        return self

    @property
    def deduplication_key(self) -> tuple[str, str]:
        """Equal for assignments that differ only in case, whitespace or final punctuation."""
        return self.member, " ".join(self.task.casefold().split()).rstrip(".!")


class Ledger(BaseModel):
    given: ListWithoutPlaceholders = Field(default_factory=list)
    look_up: ListWithoutPlaceholders = Field(default_factory=list)
    derive: ListWithoutPlaceholders = Field(default_factory=list)
    guessed: ListWithoutPlaceholders = Field(default_factory=list)
    plan: ListWithoutPlaceholders
    assignments: list[Assignment]

    @model_validator(mode="after")
    def _require_assignments(self) -> Self:
        if not self.assignments:
            raise ValueError("assignments is empty; give at least one member a task")
        return self

    @property
    def facts(self) -> dict[str, Any]:
        return self.model_dump(exclude={"plan", "assignments"})


class Judgement(BaseModel):
    # `reason` is first, so that the model generates its reasoning before its decision.
    reason: str = ""
    done: bool
    progress: bool
    looping: bool
    assignments: list[Assignment] = Field(default_factory=list)

    @model_validator(mode="after")
    def _require_assignments_to_continue(self) -> Self:
        if not (self.done or self.assignments) and self.progress and not self.looping:
            raise ValueError("done is false, so assignments must give a member a task")
        return self


ManagerReplyT = TypeVar("ManagerReplyT", Ledger, Judgement)


@lru_cache(maxsize=256)
def build_reply_model(
    base_model: type[ManagerReplyT], members: tuple[str, ...]
) -> type[ManagerReplyT]:
    """Return a subclass of `base_model` whose assignments can name only `members`."""
    member_type: Any = Literal[members]
    needs_field: Any = (list[member_type], Field(default_factory=list))
    assignment_model = create_model(
        "Assignment", __base__=Assignment, member=(member_type, ...), needs=needs_field
    )
    field_info: Any = Field(default_factory=list, max_length=_MAX_ASSIGNMENTS)
    assignments_field: Any = (list[assignment_model], field_info)
    return create_model(base_model.__name__, __base__=base_model, assignments=assignments_field)
