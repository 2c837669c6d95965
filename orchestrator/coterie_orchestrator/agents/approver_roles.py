"""The roles that a team's `approvers` settings name."""

from collections.abc import Iterator

from coterie.team import Team
from coterie.team.tools import assign_tool_names, index_tools


class ApproverRoles:
    """A tool's role is that of the first of `teams` that sets one."""

    def __init__(self, *teams: Team) -> None:
        self._roles = {
            (agent_name, tool_name): role
            for team in reversed(teams)
            for agent_name, tool_name, role in _iter_roles(team)
            if role
        }

    def find_role(self, agent_name: str, tool_name: str) -> str:
        """`tool_name` is a `ToolCall.name`. Return an empty string if the tool has no role."""
        return self._roles.get((agent_name, None)) or self._roles.get((agent_name, tool_name), "")


def _iter_roles(team: Team) -> Iterator[tuple[str, str | None, str | None]]:
    for agent_name, agent in team.agents.items():
        if agent.handler:
            # Every call of this agent is the handler's, whatever name it reports.
            yield agent_name, None, agent.handler.approvers
        for name, tool in index_tools(assign_tool_names(agent.tools, agent.mcp)).items():
            yield agent_name, name, tool.entry.approvers
