from tests.support.tool_team_fixtures import client, stack, tool_team

__all__ = ["client", "stack", "tool_team"]
