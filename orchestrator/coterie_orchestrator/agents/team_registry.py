"""The teams that this orchestrator serves."""

import asyncio
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from coterie._internal.names import normalize_name
from coterie.errors import Conflict, InvalidInput, NotFound
from coterie.team import Team
from coterie.team.identity import is_missing_file, is_same_team
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import AgentInfo
from coterie.v1.orchestrator_pb2 import TeamInfo
from coterie_orchestrator.agents.approver_roles import ApproverRoles
from coterie_orchestrator.agents.grpc_client import GrpcAgentClient, create_agent_clients
from coterie_orchestrator.patterns import resolve_pattern


@dataclass(frozen=True)
class ServedTeam:
    team: Team
    agent_clients: Mapping[str, GrpcAgentClient]
    approver_roles: ApproverRoles = field(default_factory=ApproverRoles)


class TeamRegistry:
    def __init__(
        self,
        teams: Iterable[Team],
        addresses: Mapping[str, str],
        keys_directory: Path,
        *,
        is_cluster: bool = False,
    ) -> None:
        self._is_cluster = is_cluster
        self._served_teams: dict[str, ServedTeam] = {}
        addresses = {normalize_name(name): address for name, address in addresses.items()}
        for team in teams:
            if duplicate := self._served_teams.get(team.name):
                raise InvalidInput(
                    f"{duplicate.team.path} and {team.path} have the same team name, {team.name}; "
                    "set a different `name` in one of them"
                )
            # Reports a custom pattern that cannot be imported at startup, not in the first run.
            resolve_pattern(team)
            clients = create_agent_clients(team, addresses, keys_directory)
            for name in team.agents.keys() - clients.keys():
                raise InvalidInput(
                    f"{team.path}: agents.{name} has no address; set its `address`, "
                    f"or pass --agent {team.name}/{name}=HOST:PORT"
                )
            self._served_teams[team.name] = ServedTeam(team, clients, ApproverRoles(team))

    def list_team_names(self) -> list[str]:
        return list(self._served_teams)

    def list_served_teams(self) -> list[ServedTeam]:
        return list(self._served_teams.values())

    def get_served_team(self, name: str) -> ServedTeam:
        if name not in self._served_teams:
            names = ", ".join(self._served_teams) or "none"
            raise NotFound(f"no team called {name[:80]!r} is served here; the teams are: {names}")
        return self._served_teams[name]

    def resolve_run_team(self, started: pb.RunStarted) -> ServedTeam:
        """Return the run's team snapshot, with the clients of the agents that are served now.

        Raises `Conflict` if this orchestrator does not serve the run's team.
        """
        served = self._served_teams.get(started.team)
        if served and served.team.snapshot == started.team_json:
            return served
        team = parse_team_snapshot(started.team_json)
        message = f"the run's team, {team.name} of {team.path}, is not served here"
        if not served:
            raise Conflict(message)
        # Each replica of a cluster may have its own copy of a team.
        if not is_same_team(team, served.team, allow_copies=self._is_cluster):
            raise Conflict(
                f"{message}: the served team of that name is another one, {served.team.path}. "
                "If the run's team was moved there, continue the run with --team, or fork it"
            )
        if is_missing_file(team.path):
            # A custom pattern is imported from the team's directory.
            team = team.model_copy(update={"path": served.team.path})
        return ServedTeam(team, served.agent_clients, ApproverRoles(served.team, team))

    def update_approvers(self, team_name: str, questions: Iterable[pb.Question]) -> None:
        """Apply a role that was added or changed since each question was asked."""
        if served := self._served_teams.get(team_name):
            for question in questions:
                role = served.approver_roles.find_role(question.agent, question.call.name)
                question.approvers = role or question.approvers

    async def describe_teams(self, names: Iterable[str], *, probe: bool) -> list[TeamInfo]:
        return await asyncio.gather(
            *(_describe_team(self._served_teams[name], probe) for name in names)
        )

    async def close(self) -> None:
        for served in self._served_teams.values():
            for client in served.agent_clients.values():
                await client.close()


@functools.lru_cache(maxsize=32)
def parse_team_snapshot(snapshot: str) -> Team:
    return Team.model_validate_json(snapshot)


async def _describe_team(served: ServedTeam, probe: bool) -> TeamInfo:
    team = served.team
    languages = {
        language: None
        for agent in team.agents.values()
        if isinstance(agent.instructions, dict)
        for language in agent.instructions
    }
    return TeamInfo(
        name=team.name,
        description=team.description,
        pattern=team.pattern.kind,
        agents=await asyncio.gather(
            *(_describe_agent(served, name, probe) for name in team.agents)
        ),
        limits=pb.Limits(**team.limits.model_dump()),
        languages=languages,
    )


async def _describe_agent(served: ServedTeam, name: str, probe: bool) -> AgentInfo:
    client, agent_config = served.agent_clients[name], served.team.agents[name]
    try:
        return await client.describe_agent(probe=probe)
    except grpc.aio.AioRpcError as error:
        return AgentInfo(
            name=name,
            description=agent_config.description,
            model=agent_config.model.name or "",
            handler=agent_config.handler.name if agent_config.handler else "",
            tools=agent_config.tool_names,
            secrets=agent_config.secret_names,
            problem=client.translate_rpc_error(error).message,
        )
