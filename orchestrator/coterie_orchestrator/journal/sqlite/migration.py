"""Brings a SQLite file to the current format, in one transaction."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from coterie_orchestrator.journal.migrations import (
    FORMAT_VERSION,
    apply_migrations,
    check_format_version,
)


def read_format_version(connection: sqlite3.Connection, path: Path) -> int:
    """Return 0 for an empty database. Raises `JournalError` for a later format."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    check_format_version(version, str(path))
    return version


def migrate_connection(connection: sqlite3.Connection, version: int) -> None:
    # `Connection.executescript` would commit the transaction.
    def execute_script(script: str) -> None:
        for statement in _split_statements(script):
            connection.execute(statement)

    connection.execute("BEGIN IMMEDIATE")
    with connection:
        apply_migrations(
            version,
            __package__,
            execute_script,
            lambda statement, *parameters: connection.execute(statement, parameters).fetchall(),
        )
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _split_statements(script: str) -> Iterator[str]:
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
