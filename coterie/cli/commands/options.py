"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_TEAM_HELP = "A shipped team's name, a team file, or a directory that contains team.yaml."

TeamReference = Annotated[str, Argument(metavar="TEAM", help=_TEAM_HELP)]
TeamReferences = Annotated[list[str], Argument(metavar="TEAM", help=_TEAM_HELP)]
RunId = Annotated[str, Argument(metavar="RUN", help="A run id, as listed by `coterie runs`.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Do not show progress.")]
Detach = Annotated[bool, Option("--detach", help="Print the run id and exit. Requires a server.")]
OutputDirectory = Annotated[
    Path | None, Option("--out", metavar="DIR", help="Write the run's files to this directory.")
]
Force = Annotated[bool, Option("--force", help="Allow --out to overwrite existing files.")]
TeamOverride = Annotated[
    str | None,
    Option("--team", metavar="TEAM", help="Use the agents in this team's current definition."),
]
RequestId = Annotated[
    str,
    Option("--request-id", metavar="ID", help="Idempotency key: a retry returns the same run."),
]
