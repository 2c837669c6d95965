"""The services of a deployment, and the names that the generated files use for them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from coterie._internal.names import build_ascii_name
from coterie.errors import InvalidInput
from coterie.team import SHIPPED_TEAMS_DIRECTORY, Agent, Team
from coterie.team.credentials import ANTHROPIC_KEY, OPENAI_KEY
from coterie.team.variables import list_referenced_variables

CONTAINER_TEAMS_DIRECTORY = "/teams"
_MAX_HOSTNAME_LENGTH = 63
_CONTAINER_VARIABLES = re.compile(r"HOME|HOSTNAME|PATH|PYTHONPATH|TMPDIR|OTEL_\w+")
_RESERVED_PREFIXES = ("temporal-", "orchestrator-")


@dataclass(frozen=True)
class PlannedTeam:
    spec: Team

    @property
    def slug(self) -> str:
        return _build_slug(self.spec.name)

    @property
    def is_shipped(self) -> bool:
        return self.spec.path.is_relative_to(SHIPPED_TEAMS_DIRECTORY)

    @property
    def container_reference(self) -> str:
        """The TEAM argument of a command inside a container."""
        if self.is_shipped:
            return self.spec.name
        return f"{CONTAINER_TEAMS_DIRECTORY}/{self.slug}/team.json"

    @property
    def has_requirements(self) -> bool:
        return not self.is_shipped and (self.spec.directory / "requirements.txt").is_file()


@dataclass(frozen=True)
class PlannedAgent:
    team: PlannedTeam
    name: str
    spec: Agent

    @property
    def qualified_name(self) -> str:
        return f"{self.team.spec.name}/{self.name}"

    @property
    def service_name(self) -> str:
        return f"{self.team.slug}-{_build_slug(self.name)}"

    @property
    def secret_names(self) -> list[str]:
        """Compose cannot select a key by the absence of another, so `coterie agent` does that."""
        anthropic_names = self.spec.list_secret_names({ANTHROPIC_KEY.secret_name: "set"})
        return list(dict.fromkeys([*self.spec.secret_names, *anthropic_names]))

    @property
    def gateway_secret_names(self) -> list[str]:
        """The secrets that the agent uses only if OPENAI_BASE_URL is set."""
        names = self.spec.list_secret_names({OPENAI_KEY.url_variable: "https://gateway.invalid"})
        return [name for name in names if name not in self.secret_names]

    @property
    def variable_names(self) -> list[str]:
        """The variables that the agent's entry refers to, and that its container does not set."""
        names = list_referenced_variables(self.spec)
        return [name for name in names if not _CONTAINER_VARIABLES.fullmatch(name)]

    @property
    def needs_namespaces(self) -> bool:
        return self.runs_tests or bool(self.spec.sandbox and not self.spec.sandbox.network)

    @property
    def runs_tests(self) -> bool:
        return self.spec.handler is not None and self.spec.handler.name == "run_tests"


class DeploymentPlan:
    """Every agent gets keys. Only `local_agents`, which have no `address`, get containers."""

    def __init__(self, teams: Sequence[Team], *, cluster: bool = False) -> None:
        self.cluster = cluster
        self.teams = [PlannedTeam(team) for team in teams]
        self.agents = [
            PlannedAgent(team, name, spec)
            for team in self.teams
            for name, spec in team.spec.agents.items()
        ]
        self.local_agents = [agent for agent in self.agents if not agent.spec.address]
        _check_unique_names([(team.slug, str(team.spec.path)) for team in self.teams])
        _check_unique_names([(agent.service_name, agent.qualified_name) for agent in self.agents])
        for agent in self.agents:
            name = agent.service_name
            if len(name) > _MAX_HOSTNAME_LENGTH or name.startswith(_RESERVED_PREFIXES):
                raise InvalidInput(
                    f"{agent.qualified_name} maps to the service name {name}, which is reserved "
                    f"or longer than {_MAX_HOSTNAME_LENGTH} characters; rename the team or agent"
                )

    @property
    def package_extras(self) -> list[str]:
        models = [
            route.settings for agent in self.local_agents for route in agent.spec.list_routes({})
        ]
        requirements = {
            # Without `api`, the variables in the container can select it.
            "anthropic": any(model.api in (None, "anthropic") for model in models),
            "azure": any(model.azure for model in models),
            "cluster": self.cluster,
            "mcp": any(agent.spec.mcp for agent in self.local_agents),
        }
        return [extra for extra, is_required in requirements.items() if is_required]


def _build_slug(name: str) -> str:
    """Return `name` in a form that is valid for a host, a volume and an image."""
    return build_ascii_name(name).lower().replace("_", "-").rstrip("-")


def _check_unique_names(names_and_owners: list[tuple[str, str]]) -> None:
    owner_by_name: dict[str, str] = {}
    for name, owner in names_and_owners:
        if name in owner_by_name:
            raise InvalidInput(
                f"{owner_by_name[name]} and {owner} both map to the name {name}; rename one"
            )
        owner_by_name[name] = owner
