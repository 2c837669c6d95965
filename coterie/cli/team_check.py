"""Starts teams' agents to collect all of their errors, without loading the local model."""

import socket
from collections.abc import Mapping, Sequence

from coterie._internal.addresses import format_host_port
from coterie.errors import InvalidInput
from coterie.launcher import Stack, environment
from coterie.launcher.model_endpoints import uses_local_model
from coterie.team import Agent, Team, load_team
from coterie.v1.orchestrator_pb2 import TeamInfo

_LOCAL_MODEL_PLACEHOLDER = "the local model (not checked)"


def probe_teams(team_references: Sequence[str], environ: Mapping[str, str]) -> list[TeamInfo]:
    teams = [load_team(reference) for reference in team_references]
    # A port that is bound but not listening is the address of every service that is not started.
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        patcher = _TeamPatcher(environ, format_host_port(*bound_socket.getsockname()))
        with Stack(
            map(patcher.patch_team, teams), environ=environ, allow_agent_failures=True
        ) as stack:
            team_infos = stack.client().teams(probe=True)
    errors = patcher.errors | stack.startup_errors
    for team in team_infos:
        for agent in team.agents:
            qualified_name = f"{team.name}/{agent.name}"
            if qualified_name in errors:
                agent.healthy, agent.problem = False, errors[qualified_name]
            elif agent.model == _LOCAL_MODEL_PLACEHOLDER:
                # The placeholder's probe always fails, and the fallbacks' errors follow its error.
                _, separator, remainder = agent.problem.partition("\nfallbacks.")
                agent.healthy, agent.problem = not separator, (separator + remainder).lstrip()
    return team_infos


class _TeamPatcher:
    """Points misconfigured agents and the local model at `unreachable_address`.

    The stack then starts neither. `errors` has the configuration errors, keyed by `team/agent`.
    """

    def __init__(self, environ: Mapping[str, str], unreachable_address: str) -> None:
        self._environ, self._unreachable_address = environ, unreachable_address
        self.errors: dict[str, str] = {}

    def patch_team(self, team: Team) -> Team:
        agents = {name: self._patch_agent(team, name) for name in team.agents}
        return team.model_copy(update={"agents": agents})

    def _patch_agent(self, team: Team, name: str) -> Agent:
        agent = team.agents[name]
        if agent.address:
            return agent
        try:
            agent_environ = environment.build_agent_environment(team, name, self._environ)
            if not uses_local_model(team, name, agent_environ):
                return agent
        except InvalidInput as error:
            self.errors[f"{team.name}/{name}"] = str(error)
            return agent.model_copy(update={"address": self._unreachable_address})
        placeholder = {
            "name": _LOCAL_MODEL_PLACEHOLDER,
            "base_url": f"http://{self._unreachable_address}/v1",
        }
        return agent.model_copy(update={"model": agent.model.model_copy(update=placeholder)})
