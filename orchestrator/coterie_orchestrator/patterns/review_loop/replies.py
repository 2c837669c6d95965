"""The typed reply of the reviewer, also recorded as the `verdict` note.

The model's JSON Schema and validation messages are sent to the reviewer, and replay compares the
schema. A class docstring would become part of the schema, so the class has none.
"""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, Field, model_validator

from coterie_orchestrator.patterns.reply_validation import ListWithoutPlaceholders

APPROVAL_MARKER = "%APPR%"


class ReviewVerdict(BaseModel):
    # `reason` is first, so that the model generates its reasoning before its decision.
    reason: str = ""
    missing: ListWithoutPlaceholders = Field(default_factory=list)
    approved: bool

    @model_validator(mode="after")
    def _reject_approval_with_missing_items(self) -> Self:
        if self.approved and self.missing:
            raise ValueError("approved is true but missing lists faults; change one of them")
        return self

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse a free-text review, which approves only if its last line is `APPROVAL_MARKER`."""
        review, _, last_line = text.strip().rpartition("\n")
        if last_line.strip() == APPROVAL_MARKER:
            return cls(reason=review, approved=True)
        if not text.strip() or text.lstrip().startswith(("{", "```json")):
            raise ValueError("reply with one JSON object that has reason, missing and approved")
        return cls(reason=text, approved=False)

    def apply_vetoes(self, veto_reasons: Sequence[str]) -> "ReviewVerdict":
        """Return a rejection that lists `veto_reasons` first, or `self` if there are none."""
        if not veto_reasons:
            return self
        reason = f"Approval is vetoed. The reviewer said: {self.reason}"
        return ReviewVerdict(
            reason=reason if self.approved else self.reason,
            missing=[*veto_reasons, *self.missing],
            approved=False,
        )
