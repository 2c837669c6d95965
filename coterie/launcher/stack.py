"""Runs an orchestrator and its teams' agents on this machine, each in its own process."""

import contextlib
import dataclasses
import functools
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from coterie._internal import confinement_levels, liveness, shutdown
from coterie._internal.data_directory import DataDirectory
from coterie._internal.service_settings import AgentSettings, OrchestratorSettings, ServiceSettings
from coterie.errors import CoterieError
from coterie.launcher import confinement, environment
from coterie.launcher.spawning import ForkServer, Spawner, create_module_spawner
from coterie.launcher.supervision import SupervisedProcess, stop_processes

if TYPE_CHECKING:
    from coterie.client import Client
    from coterie.team import Team

_SERVER_RECONNECT_SECONDS = 60


class Stack:
    """A context manager that starts an orchestrator and agents, and stops them on exit.

    No process outlives the `with` block or the program. An agent that exits or becomes
    unresponsive is restarted. On exit, a side effect in flight has 25 s to finish.

    Args:
        teams: Each a `Team`, a path to a team file or its directory, or a shipped team's name.
        environ: Replaces the process's environment and `.env`.
        grpc: The gRPC listen address. Port 0 selects a free port.
        http: The listen address of the HTTP API and the console, or `None` for neither.
        server_mode: Whether the orchestrator resumes unfinished runs, is discoverable by the CLI,
            and is restarted if it exits.
        on_teams_loaded: Called with the teams before any agent starts. It may raise to abort.
        allow_agent_failures: Whether an agent that cannot start is recorded in `startup_errors`
            instead of raising.

    Attributes:
        address: The gRPC address, with the bound port once the stack has started.
        http_address: The HTTP address, likewise.
        teams: The loaded teams.
        startup_errors: Error messages, keyed by `team/agent`.

    Raises:
        CoterieError: On entry, if a team is invalid or a service cannot start.
    """

    def __init__(
        self,
        teams: Iterable["Team | str | Path"] = (),
        *,
        environ: Mapping[str, str] | None = None,
        grpc: str = "127.0.0.1:0",
        http: str | None = None,
        server_mode: bool = False,
        on_teams_loaded: Callable[[Sequence["Team"]], None] | None = None,
        allow_agent_failures: bool = False,
    ) -> None:
        self._team_references = list(teams)
        self._environ = environment.load_user_environment() if environ is None else dict(environ)
        self._server_mode = server_mode
        self._on_teams_loaded = on_teams_loaded
        self._allow_agent_failures = allow_agent_failures
        self._liveness_timeout = liveness.get_liveness_timeout(self._environ)
        self._exit_stack = contextlib.ExitStack()
        self._fork_server: ForkServer | None = None
        self._processes: dict[str, SupervisedProcess] = {}
        self.data_directory = DataDirectory.from_environment(self._environ)
        self.address = grpc
        self.http_address = http
        self.teams: list[Team] = []
        self.startup_errors: dict[str, str] = {}

    def __enter__(self) -> Self:
        try:
            self._start_services()
        except BaseException:
            self._exit_stack.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def token(self) -> str:
        """The admin token."""
        return self.data_directory.token_file.read_text().strip()

    @property
    def pids(self) -> dict[str, int]:
        """Process ids, keyed by `orchestrator`, `model` or `team/agent`, of the ready services."""
        return {name: pid for name, process in self._processes.items() if (pid := process.pid)}

    def client(self) -> "Client":
        """Return a client with the admin token. It is closed when the stack exits."""
        from coterie.client import Client

        client = Client(
            self.address,
            self.token,
            reconnect_seconds=_SERVER_RECONNECT_SECONDS if self._server_mode else 0,
            tls=self._environ.get("COTERIE_TLS") or "off",
        )
        return self._exit_stack.enter_context(client)

    def _start_services(self) -> None:
        socket_directory = None
        # Only agents need the directory, which cannot be created on a full disk.
        if self._team_references:
            temporary_directory = confinement.create_socket_directory(self.data_directory)
            socket_directory = Path(self._exit_stack.enter_context(temporary_directory))
        self._exit_stack.callback(self._stop_services)
        # Spawned first, so that its slow imports overlap with loading the team files.
        orchestrator_environ = environment.build_orchestrator_environment(self._environ)
        orchestrator = self._spawn_process(
            "orchestrator", create_module_spawner("coterie_orchestrator", orchestrator_environ)
        )
        agent_addresses = self._spawn_agents(socket_directory) if socket_directory else {}
        settings = OrchestratorSettings(
            team_snapshots=[team.snapshot for team in self.teams],
            agent_addresses=agent_addresses,
            grpc_address=self.address,
            http_address=self.http_address,
            server_mode=self._server_mode,
        )
        orchestrator.send_settings(settings)
        levels = [self._wait_for_agent(self._processes[name]) for name in agent_addresses]
        if confinement_levels.NONE in levels:
            print(f"warning: {confinement_levels.UNCONFINED_WARNING}", file=sys.stderr)
        bound = orchestrator.wait_until_ready()
        self.address, self.http_address = bound.address, bound.http_address
        if self._server_mode:
            same_ports = dataclasses.replace(
                settings, grpc_address=bound.address, http_address=bound.http_address
            )
            orchestrator.start_supervising(settings=same_ports)

    def _spawn_agents(self, socket_directory: Path) -> dict[str, str]:
        """Load the teams and fork their agents. Return the addresses, keyed by `team/agent`."""
        base_environ = environment.build_base_environment(self._environ)
        fork_server = self._fork_server = ForkServer(base_environ)
        self._load_teams()
        common_settings = confinement.build_confinement_settings(
            self.teams, self._environ, socket_directory
        )
        addresses: dict[str, str] = {}
        for index, (team, agent_name, agent_environ) in enumerate(self._prepare_local_agents()):
            qualified_name = f"{team.name}/{agent_name}"
            (private_directory := socket_directory / str(index)).mkdir()
            addresses[qualified_name] = address = f"unix:{private_directory}/socket"
            settings = AgentSettings(
                team_snapshot=team.snapshot,
                agent_name=agent_name,
                grpc_address=address,
                private_directory=str(private_directory),
                **common_settings,
            )
            uses_anthropic = any(
                route.is_anthropic for route in team.agents[agent_name].list_routes(agent_environ)
            )
            spawner = functools.partial(fork_server.spawn_agent, uses_anthropic=uses_anthropic)
            agent = self._spawn_process(qualified_name, spawner)
            agent.send_settings(settings, agent_environ)
        return addresses

    def _wait_for_agent(self, agent: SupervisedProcess) -> str | None:
        """Return the level of its confinement."""
        try:
            report = agent.wait_until_ready()
        except CoterieError as error:
            if not self._allow_agent_failures:
                raise
            self.startup_errors[agent.name] = str(error)
            return None
        agent.start_supervising(liveness_timeout=self._liveness_timeout)
        return report.confinement

    def _load_teams(self) -> None:
        from coterie.team import Team, load_team

        self.teams = [
            reference if isinstance(reference, Team) else load_team(reference)
            for reference in self._team_references
        ]
        if self._on_teams_loaded:
            self._on_teams_loaded(self.teams)

    def _prepare_local_agents(self) -> list[tuple["Team", str, dict[str, str]]]:
        """Return each agent to start, with its environment. Start the local model if needed."""
        from coterie.launcher.model_endpoints import uses_local_model

        agents = [
            (team, name, environment.build_agent_environment(team, name, self._environ))
            for team in self.teams
            for name, agent in team.agents.items()
            if not agent.address
        ]
        local_model_environs = [
            agent_environ
            for team, name, agent_environ in agents
            if uses_local_model(team, name, agent_environ)
        ]
        endpoint_variables = self._start_local_model() if local_model_environs else {}
        for agent_environ in local_model_environs:
            agent_environ.pop("COTERIE_MODEL", None)
            agent_environ.update(endpoint_variables)
        return agents

    def _start_local_model(self) -> dict[str, str]:
        """Return the environment variables that point an agent at the model."""
        api_key = secrets.token_urlsafe()
        model_environ = environment.build_model_environment(self._environ)
        model_environ["COTERIE_MODEL_KEY"] = api_key
        model_name = self._environ.get("COTERIE_MODEL")
        arguments = [f"--model={model_name}"] if model_name else []

        def create_spawner(address: str) -> Spawner:
            listen_option = f"--listen={address}"
            return create_module_spawner("coterie_model", model_environ, *arguments, listen_option)

        model = self._spawn_process("model", create_spawner("127.0.0.1:0"))
        model.send_settings(ServiceSettings())
        base_url = model.wait_until_ready().address
        model.start_supervising(spawner=create_spawner(urlsplit(base_url).netloc))
        return {"OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": api_key}

    def _spawn_process(self, name: str, spawner: Spawner) -> SupervisedProcess:
        process = self._processes[name] = SupervisedProcess(name, spawner)
        return process

    def _stop_services(self) -> None:
        processes = list(self._processes.values())
        try:
            # The orchestrator stops first, and journals the results of side effects in flight.
            # The agents then have nothing to drain, since no further result can be journaled.
            stop_processes(processes[:1], shutdown.STOP_TIMEOUT_SECONDS)
            stop_processes(processes[1:], shutdown.EXIT_TIMEOUT_SECONDS)
        finally:
            # A second signal interrupts the wait.
            stop_processes(processes, 0)
            if self._fork_server:
                self._fork_server.close()
