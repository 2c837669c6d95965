"""The top-level model of a team file, and its run limits."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, model_validator

from coterie._internal import limits
from coterie._internal.config.validation import StrictModel
from coterie._internal.names import normalize_name
from coterie.errors import InvalidInput
from coterie.team.agents import Agent, describe_unknown_agent
from coterie.team.fields import DISTINCT_NAMES, Name
from coterie.team.models import Model
from coterie.team.patterns import GraphPattern, Pattern


class Limits(StrictModel):
    """The budget of one run. A request can lower it."""

    seconds: float = Field(600, gt=0, le=30 * 86_400)
    """The maximum running time, excluding waits and downtime."""
    turns: int = Field(100, gt=0, le=1_000_000)
    """The maximum number of turns by agents that have a model."""
    tokens: int = Field(1_000_000, gt=0, le=1_000_000_000)
    cost: PositiveFloat | None = None
    """The maximum cost in US dollars."""


class Team(StrictModel):
    """A set of agents, and the pattern that orchestrates them."""

    internal_fields = ("path", "module_digests", "replaced_path")
    name: Name
    """Defaults to the file name without its extension."""
    description: str = ""
    model: Model = Field(default_factory=Model)
    """Defaults for every agent's model."""
    agents: Annotated[
        dict[Name, Agent], Field(min_length=1, max_length=limits.MAX_TEAM_AGENTS), DISTINCT_NAMES
    ]
    pattern: Pattern
    limits: Limits = Field(default_factory=Limits)
    path: Path
    """The path of the team file. `load_team` sets it."""
    module_digests: dict[str, str] = Field(default_factory=dict)
    """A digest of each module that the team file names, by path. `load_team` sets it."""
    replaced_path: Path | None = None
    """The path of another team file whose runs this team may execute. `--team` sets it."""

    @model_validator(mode="after")
    def _validate_agent_names(self) -> Self:
        names_by_normalized_name: dict[str, str] = {}
        for name in self.agents:
            first_name = names_by_normalized_name.setdefault(name.lower().replace("_", "-"), name)
            if first_name != name:
                raise ValueError(
                    f"agents: {first_name!r} and {name!r} differ only in case, or in '-' and '_'"
                )
        if isinstance(self.pattern, GraphPattern):
            self.pattern.validate_nodes(self.agents)
            return self
        seen_assignments = set()
        for role, name in self.pattern.iter_role_assignments():
            if name not in self.agents:
                raise ValueError(f"pattern.{role}: {describe_unknown_agent(name, self.agents)}")
            if (role, name) in seen_assignments:
                raise ValueError(f"pattern.{role}: duplicate agent {name!r}")
            seen_assignments.add((role, name))
        return self

    @property
    def directory(self) -> Path:
        """The directory against which the team's paths and modules are resolved."""
        return self.path.parent

    @cached_property
    def snapshot(self) -> str:
        """The team serialized as JSON, which `Team.model_validate_json` parses."""
        return self.model_dump_json(exclude_unset=True)

    def get_agent(self, name: str) -> Agent:
        """Look up an agent.

        Args:
            name: A key of `agents`.

        Returns:
            The agent's entry in the team file.

        Raises:
            InvalidInput: The team has no agent with this name.
        """
        if (name := normalize_name(name)) not in self.agents:
            raise InvalidInput(f"team {self.name}: {describe_unknown_agent(name, self.agents)}")
        return self.agents[name]
