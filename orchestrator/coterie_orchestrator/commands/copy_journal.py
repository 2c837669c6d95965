"""The entry point of `coterie copy-journal`."""

import asyncio
import os
import sys
from pathlib import Path

from coterie._internal import control_socket
from coterie._internal.data_directory import DataDirectory
from coterie.errors import InvalidInput
from coterie_orchestrator import cluster


def main(journal_file: str) -> None:
    """An empty `journal_file` selects the journal in COTERIE_HOME."""
    if not (database_url := os.environ.get(cluster.DATABASE_URL_VARIABLE)):
        raise InvalidInput(f"set {cluster.DATABASE_URL_VARIABLE} to the URL of the target database")
    path = Path(journal_file) if journal_file else DataDirectory.from_environment().journal_file
    cluster.require_cluster_extra()
    # Imported after the check, because it imports psycopg.
    from coterie_orchestrator.journal.postgres.copy_from_sqlite import copy_journal

    row_counts = asyncio.run(copy_journal(path, database_url))
    summary = ", ".join(f"{table}: {row_count:,}" for table, row_count in row_counts.items())
    print(f"Copied and verified. {summary.capitalize()}.")


if __name__ == "__main__":
    with control_socket.exit_on_error():
        main(*sys.argv[1:])
