"""The models of a team file's `pattern` section, one for each kind."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from coterie._internal.config.validation import StrictModel
from coterie.team.fields import NameReference
from coterie.team.graph import Graph


class Roles(StrictModel):
    """Base class of pattern settings. `roles` lists the fields that name agents."""

    roles: ClassVar[tuple[str, ...]] = ()

    def iter_role_assignments(self) -> Iterator[tuple[str, str]]:
        """Yield a `(role, agent name)` pair for each agent that the pattern names."""
        for role in self.roles:
            value = getattr(self, role) or []
            yield from ((role, name) for name in ([value] if isinstance(value, str) else value))


class PlanExecute(Roles):
    """A planner writes steps, executors run them, and a reviewer approves or rejects the answer."""

    roles = ("planner", "executors", "reviewer")
    kind: Literal["plan-execute"]
    planner: NameReference
    executors: list[NameReference] = Field(min_length=1)
    reviewer: NameReference
    iterations: PositiveInt = 3
    check_numbers: bool = False
    """Whether to reject an answer that has a number found in neither the task nor a result."""
    sign_off: bool = False
    """Whether a person must approve each plan."""


class ReviewLoop(Roles):
    """An author revises the work until a reviewer approves."""

    roles = ("analyst", "author", "tester", "reviewer")
    kind: Literal["review-loop"]
    analyst: NameReference | None = None
    author: NameReference
    tester: NameReference | None = None
    reviewer: NameReference
    cycles: PositiveInt = 3
    sign_off: bool = False
    """Whether a person must approve the analyst's requirements. Requires `analyst`."""


class Magentic(Roles):
    """A manager keeps a ledger, assigns tasks, and replans when the team stalls."""

    roles = ("manager", "members", "summarizer")
    kind: Literal["magentic"]
    manager: NameReference
    members: list[NameReference] = Field(min_length=1)
    summarizer: NameReference | None = None
    rounds: PositiveInt = 10
    stalls: PositiveInt = 2
    """The stall count that triggers a replan."""
    replans: NonNegativeInt = 3
    sign_off: bool = False
    """Whether a person must approve each plan."""


class Discussion(Roles):
    """Participants speak in rounds, and a host summarizes the discussion."""

    roles = ("host", "participants")
    kind: Literal["discussion"]
    host: NameReference
    participants: list[NameReference] = Field(min_length=1)
    rounds: PositiveInt = 2
    parallel: bool = False
    """Whether the turns of a round run concurrently."""


class GraphPattern(Graph):
    """A directed acyclic graph of turns. Each node starts when its dependencies have finished."""

    kind: Literal["graph"]
    accept_graphs: bool = False
    """Whether any caller may send a graph to run instead of this one. An admin always may."""


class Custom(Roles):
    """A user-defined pattern function."""

    kind: Literal["custom"]
    function: str = Field(pattern=r"^[\w.]+:\w+$")
    """`module:function` in a module beside the team file. It runs in the orchestrator."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """The function's second argument."""


Pattern = Annotated[
    PlanExecute | ReviewLoop | Magentic | Discussion | GraphPattern | Custom,
    Field(discriminator="kind"),
]
