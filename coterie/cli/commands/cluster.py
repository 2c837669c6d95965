"""`coterie copy-journal`: migrates a single machine's journal to a cluster."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from coterie.cli.user_environment import load_environment
from coterie.launcher import environment
from coterie.launcher.spawning import exec_module


def copy_journal(
    journal_file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="The SQLite journal. Defaults to the one in COTERIE_HOME."),
    ] = None,
) -> None:
    """Copy a SQLite journal to a cluster's database.

    The destination is COTERIE_DATABASE_URL. Tokens are copied too.
    """
    environ = environment.build_orchestrator_environment(load_environment())
    exec_module("coterie_orchestrator.commands.copy_journal", environ, str(journal_file or ""))
