"""Detects cluster mode from the environment, without importing psycopg or temporalio."""

import importlib.util
import os

from coterie.errors import InvalidInput

DATABASE_URL_VARIABLE = "COTERIE_DATABASE_URL"
TEMPORAL_ADDRESS_VARIABLE = "TEMPORAL_ADDRESS"
_REQUIRED_MODULES = ("psycopg", "psycopg_pool", "temporalio")


def get_database_url(*, server_mode: bool) -> str | None:
    """Return the cluster's database URL, or `None` in single-machine mode.

    Only an orchestrator in server mode may join a cluster. Any other exits with its command.
    """
    database_url = os.environ.get(DATABASE_URL_VARIABLE)
    temporal_address = os.environ.get(TEMPORAL_ADDRESS_VARIABLE)
    if not (database_url or temporal_address):
        return None
    if not (database_url and temporal_address):
        set_variable, unset_variable = (
            (DATABASE_URL_VARIABLE, TEMPORAL_ADDRESS_VARIABLE)
            if database_url
            else (TEMPORAL_ADDRESS_VARIABLE, DATABASE_URL_VARIABLE)
        )
        raise InvalidInput(
            f"{set_variable} is set and {unset_variable} is not; set both for a cluster, "
            "or neither for a single machine"
        )
    if not server_mode:
        # It would be assigned other callers' runs, and its agents exit with the command.
        raise InvalidInput(
            f"{DATABASE_URL_VARIABLE} selects a cluster, whose runs only its replicas can execute: "
            "set COTERIE_SERVER to a replica's address and specify a team that it serves, "
            f"or unset {DATABASE_URL_VARIABLE} and {TEMPORAL_ADDRESS_VARIABLE}"
        )
    require_cluster_extra()
    return database_url


def require_cluster_extra() -> None:
    if not all(map(importlib.util.find_spec, _REQUIRED_MODULES)):
        raise InvalidInput("a cluster needs an extra: pip install 'coterie[cluster]'")
