"""Hashes a team's modules, which tell a moved project from another with the same team file."""

import contextlib
import hashlib

from coterie.team.patterns import Custom
from coterie.team.spec import Team


def compute_module_digests(team: Team) -> dict[str, str]:
    """Hash each module in the team's directory that the team file names, by relative path."""
    references = [team.pattern.function] if isinstance(team.pattern, Custom) else []
    for agent in team.agents.values():
        references += (tool.name for tool in (*agent.tools, agent.handler) if tool)
    stems = {name.partition(":")[0].replace(".", "/") for name in references if ":" in name}
    file_names = {f"{stem}{suffix}" for stem in stems for suffix in (".py", "/__init__.py")}
    digests = {}
    for name in sorted(file_names):
        # The agent reports a module that it cannot import.
        with contextlib.suppress(OSError, ValueError):
            if (path := team.directory / name).is_file():
                digests[name] = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    return digests
