"""Connects a command to a running orchestrator, or starts a temporary one."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from coterie._internal import server_discovery
from coterie._internal.data_directory import DataDirectory
from coterie._internal.names import normalize_name
from coterie.cli import team_selection
from coterie.cli.output.terminal import build_line, print_stderr
from coterie.cli.temporary_stack import ClientFactory, open_temporary_stack
from coterie.cli.user_environment import load_environment
from coterie.errors import Forbidden, InvalidInput

if TYPE_CHECKING:
    from coterie.client import Client
    from coterie.team import Team
    from coterie.v1.run_pb2 import Run


def find_server_address() -> str | None:
    """Return `COTERIE_SERVER`, or else the address of the server that uses `COTERIE_HOME`."""
    return _get_configured_server() or server_discovery.read_server_address(
        DataDirectory.from_environment(load_environment())
    )


@contextlib.contextmanager
def connect_for_journal() -> Iterator["Client"]:
    """Yield a client of an orchestrator that has the journal, but may serve no team."""
    with _open_journal_server() as (create_client, _):
        yield create_client()


@contextlib.contextmanager
def connect_for_team(
    team_reference: str, validate_team: Callable[["Team"], None], *, detach: bool
) -> Iterator[tuple["Client", str]]:
    """Yield a client of an orchestrator that serves the team, and the team's name.

    A temporary stack calls `validate_team` before it starts any agent.
    """

    def serves_other_team() -> bool:
        is_path = _is_existing_path(team_reference)
        return is_path and team_selection.is_unserved_directory(team_reference)

    if address := find_server_address():
        with _create_client(address) as client:
            if _select_server(client, team_reference, serves_other_team):
                yield client, team_reference
                return
    _reject_detach(detach, team_reference)
    with open_temporary_stack([team_reference], validate_team) as (stack, create_client):
        yield create_client(), stack.teams[0].name


@contextlib.contextmanager
def connect_for_run(
    run_id: str,
    team_override: str | None,
    needs_agents: Callable[["Run"], bool],
    *,
    detach: bool,
    is_fork: bool = False,
) -> Iterator[tuple["Client", "Run", str]]:
    """Yield a client that can continue the run, the run's current state, and the team's name.

    `team_override` is the value of `--team`. The client has not read the run, so its `answer`
    does not name a question that the user has not seen.
    """
    if team_override and _get_configured_server() and not is_fork:
        raise InvalidInput("--team cannot be used with COTERIE_SERVER, which has its own agents")
    with _open_journal_server() as (create_client, create_snapshot_client):
        client = create_client()
        run = client.get(run_id)
        team_reference = team_override or run.team
        read_run_team = functools.cache(
            lambda: team_selection.read_run_team(create_snapshot_client(), run_id)
        )

        def serves_other_team() -> bool:
            is_any_team_allowed = team_override and is_fork
            # For a caller who cannot read the run's team, the server compares the teams.
            with contextlib.suppress(Forbidden):
                return not is_any_team_allowed and team_selection.serves_other_team(read_run_team())
            return False

        # `coterie up` reads team files only at startup, so it does not have later edits.
        loads_team_file = (
            team_override and _is_existing_path(team_override) and not _get_configured_server()
        )
        if not needs_agents(run) or (
            find_server_address()
            and not loads_team_file
            and _select_server(client, team_reference, serves_other_team)
        ):
            yield create_client(), run, team_reference
            return
        _reject_detach(detach, team_reference)
        team = team_selection.select_team(read_run_team(), team_override, is_fork=is_fork)
    with open_temporary_stack([team]) as (_, create_client):
        yield create_client(), run, team.name


@contextlib.contextmanager
def connect_for_approver(
    run_id: str, team_override: str | None, needs_agents: Callable[["Run"], bool], *, detach: bool
) -> Iterator["Client"]:
    """Yield a client with which to answer in a run that the caller cannot read.

    A temporary stack then executes the run until it ends or waits.
    """
    if address := find_server_address():
        with _create_client(address) as client:
            yield client
        return
    with open_temporary_stack([]) as (stack, create_client):
        if not needs_agents(stack.client().get(run_id)):
            yield create_client()
            return
        run_team = team_selection.read_run_team(stack.client(), run_id)
    _reject_detach(detach, run_team.name)
    team = team_selection.select_team(run_team, team_override, is_fork=False)
    with open_temporary_stack([team]) as (stack, create_client):
        yield create_client()
        stack.client().wait(run_id)


@contextlib.contextmanager
def _open_journal_server() -> Iterator[tuple[ClientFactory, ClientFactory]]:
    """Yield factories of the caller's clients, and of clients that read a run's team snapshot.

    A temporary stack needs the snapshot to start agents, and only an admin can read it.
    """
    with contextlib.ExitStack() as exit_stack:
        if address := find_server_address():

            def create_server_client() -> "Client":
                return exit_stack.enter_context(_create_client(address))

            yield create_server_client, create_server_client
        else:
            stack, create_client = exit_stack.enter_context(open_temporary_stack([]))
            yield create_client, stack.client


def _is_existing_path(team_reference: str) -> bool:
    # `Path.exists` raises if the name is too long, as when a task is passed as TEAM.
    return os.path.lexists(team_reference)


def _get_configured_server() -> str | None:
    return load_environment().get("COTERIE_SERVER")


def _create_client(address: str) -> "Client":
    from coterie.client import Client

    return Client(address)


def _select_server(
    client: "Client", team_reference: str, serves_other_team: Callable[[], bool]
) -> bool:
    """Return whether to use this server for the team. Print a notice if it was discovered."""
    if _get_configured_server():
        # A team name cannot contain "." or "/".
        if _is_existing_path(team_reference) and not {".", "/"}.isdisjoint(team_reference):
            raise InvalidInput(
                f"{team_reference} is a file, but COTERIE_SERVER is set: name a team that it "
                "serves (`coterie agents` lists them), or unset it"
            )
        return True
    is_listed = any(team.name == normalize_name(team_reference) for team in client.teams())
    # The server lists only the token's teams, and explains why it refuses another.
    if not (is_listed or team_selection.read_served_team(team_reference)):
        return False
    if serves_other_team():
        notice = f"The orchestrator at {client.address} serves another team named {team_reference}."
        print_stderr(build_line(notice, "dim"))
        return False
    notice = f"Using the orchestrator at {client.address}, which serves {team_reference}."
    print_stderr(build_line(notice, "dim"))
    return True


def _reject_detach(detach: bool, team_reference: str) -> None:
    if detach:
        raise InvalidInput(
            f"--detach needs a server for {team_reference}: start `coterie up TEAM` and use the "
            "team's name, or set COTERIE_SERVER"
        )
