"""Commands that run services in the foreground: `up`, `agent`, `orchestrator` and `model`."""

import contextlib
import os
import stat
import sys
import time
from typing import Annotated

from typer import Argument, Option

from coterie._internal.addresses import replace_wildcard_host
from coterie._internal.names import normalize_name
from coterie._internal.rpc import tls
from coterie._internal.service_settings import AgentSettings, OrchestratorSettings
from coterie.cli import signals
from coterie.cli.commands import options
from coterie.cli.output.terminal import Line, build_line, print_stderr, print_stdout
from coterie.cli.user_environment import load_environment
from coterie.errors import InvalidInput
from coterie.launcher import Stack, confinement, environment
from coterie.launcher.spawning import exec_module

_DEFAULT_GRPC_ADDRESS = "127.0.0.1:7410"
_DEFAULT_HTTP_ADDRESS = "127.0.0.1:7411"
_DEFAULT_MODEL_ADDRESS = "127.0.0.1:7412"
_DEFAULT_AGENT_ADDRESS = "127.0.0.1:7420"

GrpcAddress = Annotated[str, Option("--grpc", metavar="HOST:PORT", help="The gRPC listen address.")]
HttpAddress = Annotated[
    str,
    Option(
        "--http",
        metavar="HOST:PORT",
        help="The listen address of the HTTP API and the console. '' disables both.",
    ),
]


def serve_teams(
    team_references: options.TeamReferences,
    grpc_address: GrpcAddress = _DEFAULT_GRPC_ADDRESS,
    http_address: HttpAddress = _DEFAULT_HTTP_ADDRESS,
) -> None:
    """Start and supervise an orchestrator and the teams' agents."""
    environ = load_environment()
    stack = Stack(
        team_references,
        environ=environ,
        grpc=grpc_address,
        http=http_address or None,
        server_mode=True,
    )
    with contextlib.suppress(signals.StopSignal), stack:
        fields = {"Teams": ", ".join(team.name for team in stack.teams), "gRPC": stack.address}
        if stack.http_address:
            console_address = replace_wildcard_host(stack.http_address)
            scheme = "http" if tls.get_http_tls_setting(environ) in ("", tls.OFF) else "https"
            fields["HTTP"] = f"{scheme}://{stack.http_address}"
            fields["Console"] = f"{scheme}://{console_address}/"
            # A tool could read a log file.
            if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
                fields["Token"] = f"in {stack.data_directory.token_file}"
            else:
                fields["Console"] += f"#token={stack.token}"
        lines = [
            Line([(value, "")], [(f"{label:9}", "bold")], wrap=False)
            for label, value in fields.items()
        ]
        print_stdout(*lines)
        hint = "Ready. Ctrl-C stops the server; unfinished runs resume at the next start."
        print_stderr(build_line(hint, "dim"))
        while True:
            # A signal delivered to another thread would not interrupt a single long sleep.
            time.sleep(1)


def serve_agent(
    team_reference: options.TeamReference,
    agent_name: Annotated[str, Argument(metavar="NAME", help="The agent's name in the team.")],
    grpc_address: GrpcAddress = _DEFAULT_AGENT_ADDRESS,
) -> None:
    """Serve one agent in the foreground."""
    from coterie.launcher.model_endpoints import uses_local_model
    from coterie.team import load_team

    team, environ = load_team(team_reference), load_environment()
    agent_name = normalize_name(agent_name)
    agent_environ = environment.build_agent_environment(team, agent_name, environ)
    if uses_local_model(team, agent_name, agent_environ):
        raise InvalidInput(
            f"{team.path}: agents.{agent_name} has no model endpoint; set OPENAI_API_KEY or "
            "ANTHROPIC_API_KEY, or set OPENAI_BASE_URL to a server such as `coterie model`"
        )
    settings = AgentSettings(
        team_reference=team_reference,
        agent_name=agent_name,
        grpc_address=grpc_address,
        **confinement.build_confinement_settings([team], environ),
    )
    exec_module("coterie_agent", agent_environ, settings.to_json())


def serve_orchestrator(
    team_references: options.TeamReferences,
    agent_options: Annotated[
        list[str] | None,
        Option("--agent", metavar="TEAM/NAME=HOST:PORT", help="An agent's address. Repeatable."),
    ] = None,
    grpc_address: GrpcAddress = _DEFAULT_GRPC_ADDRESS,
    http_address: HttpAddress = _DEFAULT_HTTP_ADDRESS,
) -> None:
    """Serve only the orchestrator in the foreground."""
    settings = OrchestratorSettings(
        team_references=team_references,
        agent_addresses=dict(map(_parse_agent_option, agent_options or ())),
        grpc_address=grpc_address,
        http_address=http_address or None,
        server_mode=True,
    )
    orchestrator_environ = environment.build_orchestrator_environment(load_environment())
    exec_module("coterie_orchestrator", orchestrator_environ, settings.to_json())


def serve_model(
    model_name: Annotated[
        str | None,
        Option("--model", metavar="NAME", help="A Hugging Face model id, or a local directory."),
    ] = None,
    listen_address: Annotated[
        str, Option("--listen", metavar="HOST:PORT", help="The listen address.")
    ] = _DEFAULT_MODEL_ADDRESS,
) -> None:
    """Serve a local model as an OpenAI-compatible endpoint."""
    environ = load_environment()
    model_environ = environment.build_model_environment(environ) | {
        name: environ[name] for name in ("COTERIE_MODEL", "COTERIE_MODEL_KEY") if name in environ
    }
    model_arguments = [f"--model={model_name}"] if model_name else []
    exec_module("coterie_model", model_environ, *model_arguments, f"--listen={listen_address}")


def _parse_agent_option(raw_value: str) -> tuple[str, str]:
    # The address is any gRPC target, such as `unix:PATH`, so it is not parsed as HOST:PORT.
    qualified_name, _, address = raw_value.partition("=")
    if "/" not in qualified_name or not address:
        raise InvalidInput(
            f"--agent {raw_value}: expected TEAM/NAME=HOST:PORT, "
            "such as solver/planner=127.0.0.1:7420"
        )
    return qualified_name, address
