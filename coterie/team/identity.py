"""Decides whether a loaded team is the one that a run started with.

A name is not enough: unrelated projects share a data directory by default, and every nameless
`team.yaml` is called `team`.
"""

import contextlib
from pathlib import Path

from coterie.team.loading import list_shipped_teams
from coterie.team.spec import Team


def is_same_team(run_team: Team, loaded_team: Team, *, allow_copies: bool = False) -> bool:
    """Return whether the agents of `loaded_team` may execute a run whose snapshot is `run_team`.

    With `allow_copies`, an identical team matches even if the run's own team file still exists.
    """
    if run_team.name != loaded_team.name:
        return False
    if is_same_team_file(run_team.path, loaded_team.path):
        return True
    if run_team.path == loaded_team.replaced_path:
        return loaded_team.agents.keys() >= run_team.agents.keys()
    # A copy beside its original is another project, with its own data and secrets.
    is_relocated = allow_copies or is_missing_file(run_team.path)
    return is_relocated and _has_same_content(run_team, loaded_team)


def is_same_team_file(path: Path, loaded_path: Path) -> bool:
    """Compare the paths of two team files. `path` may be relative, or from another installation."""
    # The last four parts of a shipped team's path are the same in every installation.
    parts = path.parts[-4:] if _is_shipped_team_file(path) else path.parts
    if loaded_path.parts[-len(parts) :] == parts:
        return True
    # Not the files themselves: two projects may link to one file, and have different modules.
    with contextlib.suppress(OSError):
        return path.name == loaded_path.name and path.parent.samefile(loaded_path.parent)
    return False


def _is_shipped_team_file(path: Path) -> bool:
    """Return whether `path` is a shipped team's file in any installation of Coterie."""
    return path.parts[-4:-2] == ("coterie", "teams") and path.parent.name in list_shipped_teams()


def is_missing_file(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        # A file that this user may not read can still be another project's.
        return not isinstance(error, PermissionError)
    return False


def _has_same_content(first: Team, second: Team) -> bool:
    # An orchestrator's host need not have the tools' modules, so only those in both are compared.
    common_modules = first.module_digests.keys() & second.module_digests.keys()
    # Each agent's `model` includes the team's, which `coterie compose` therefore omits.
    ignored_fields = {*Team.internal_fields, "model"}
    return all(
        first.module_digests[name] == second.module_digests[name] for name in common_modules
    ) and first.model_dump(exclude=ignored_fields) == second.model_dump(exclude=ignored_fields)
