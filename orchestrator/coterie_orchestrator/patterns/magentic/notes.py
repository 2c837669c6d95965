"""The notes that a Magentic run records."""

from pydantic import BaseModel


class LedgerFacts(BaseModel):
    given: list[str]
    look_up: list[str]
    derive: list[str]
    guessed: list[str]


class LedgerNote(BaseModel):
    """The `ledger` note: the first plan."""

    facts: LedgerFacts
    plan: list[str]


class ReplanNote(LedgerNote):
    """The `replan` note: a later plan, and why the previous one was replaced."""

    reason: str


class JudgementNoteAssignment(BaseModel):
    member: str
    task: str


class JudgementNote(BaseModel):
    """The `judgement` note: the manager's assessment of a round, and the resulting stall count."""

    reason: str
    done: bool
    progress: bool
    looping: bool
    assignments: list[JudgementNoteAssignment]
    stalls: int


class StallNote(BaseModel):
    """The `stall` note: why a round counts as a stall."""

    reason: str
