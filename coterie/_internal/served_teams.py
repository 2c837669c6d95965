"""Tells the CLI which teams a discovered server has loaded, since its API gives only names."""

import json
from collections.abc import Mapping

from coterie._internal.atomic_files import write_private_file
from coterie._internal.data_directory import DataDirectory
from coterie._internal.names import normalize_name
from coterie._internal.server_discovery import read_server_address


def publish_served_teams(data_directory: DataDirectory, snapshots: Mapping[str, str]) -> None:
    """Call before `publish_server_address`. `snapshots` is keyed by team name."""
    if not read_server_address(data_directory):
        write_private_file(data_directory.served_teams_file, json.dumps(snapshots).encode())


def read_served_team_snapshot(data_directory: DataDirectory, name: str) -> str | None:
    try:
        snapshots: dict[str, str] = json.loads(data_directory.served_teams_file.read_bytes())
    except (OSError, ValueError):
        return None
    return snapshots.get(normalize_name(name))
