"""Commands that deploy teams in containers or on several hosts: `compose` and `keys`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from coterie.cli.commands import options
from coterie.cli.output.terminal import build_line, print_stderr

_DEFAULT_REPLICA_COUNT = 3


def write_compose_project(
    team_references: options.TeamReferences,
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The output directory.")
    ] = Path("deploy"),
    project_name: Annotated[
        str,
        Option(
            "--name",
            metavar="PROJECT",
            help="Prefix of container and volume names. Derived from DIR by default.",
        ),
    ] = "",
    cluster: Annotated[
        bool, Option("--cluster", help="Use PostgreSQL, Temporal and several orchestrators.")
    ] = False,
    orchestrator_count: Annotated[
        int | None,
        Option(
            "--orchestrators",
            min=1,
            max=32,
            metavar="N",
            help=f"Number of orchestrators (default {_DEFAULT_REPLICA_COUNT}). Implies --cluster.",
        ),
    ] = None,
) -> None:
    """Generate a Docker Compose project that serves teams."""
    from coterie.deploy.compose import ComposeProject
    from coterie.team import load_team

    replica_count = orchestrator_count or (_DEFAULT_REPLICA_COUNT if cluster else 0)
    teams = [load_team(reference) for reference in team_references]
    project = ComposeProject(teams, output_directory, project_name, replica_count)
    project.write_files()
    print_stderr(*(build_line(f"note: {text}", "yellow", wrap=False) for text in project.warnings))
    compose_file = output_directory / "compose.yaml"
    print_stderr(
        build_line(f"Wrote {compose_file}. In that directory, run: docker compose up --build")
    )


def generate_keys(
    team_references: options.TeamReferences,
    output_directory: Annotated[
        Path,
        Option("--out", metavar="DIR", help="The output directory, with one per service inside."),
    ] = Path("keys"),
    hostnames: Annotated[
        list[str] | None,
        Option(
            "--host",
            metavar="NAME",
            help="A hostname or IP address for the orchestrator's certificate. Repeatable.",
        ),
    ] = None,
    rotate: Annotated[
        bool, Option("--rotate", help="Replace the CA, the certificates and the signing key.")
    ] = False,
    new_token: Annotated[
        bool, Option("--new-token", help="Replace the admin token, effective at the next restart.")
    ] = False,
    cluster: Annotated[
        bool, Option("--cluster", help="Also generate keys for PostgreSQL and Temporal.")
    ] = False,
) -> None:
    """Generate missing keys and certificates, or rotate them."""
    from coterie.deploy.keys import KeyGenerator
    from coterie.deploy.plan import DeploymentPlan
    from coterie.team import load_team

    plan = DeploymentPlan([load_team(reference) for reference in team_references], cluster=cluster)
    generator = KeyGenerator(output_directory, plan, hostnames or ())
    generator.generate_keys(rotate=rotate, new_token=new_token)
    print_stderr(build_line(f"The keys are in {output_directory}."))
    if rotate:
        reminder = (
            f"Copy {output_directory / 'client'} to callers again, "
            "and each remote agent's directory to its host."
        )
        print_stderr(build_line(reminder))
