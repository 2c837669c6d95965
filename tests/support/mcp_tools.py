"""Loads an agent's tools and calls them in the test's own process."""

import json

from coterie.team.agents import Agent
from coterie.tools import ToolContext
from coterie_agent.tools.mcp import add_mcp_tools
from coterie_agent.tools.registry import ToolRegistry


async def load_registry(team_directory, **agent_fields):
    agent = Agent(**agent_fields)
    registry = ToolRegistry(agent, team_directory, "team")
    await add_mcp_tools(registry, agent.mcp, "team")
    return registry


async def call_tool(registry, name, /, **arguments):
    return await registry.find_tool(name).bind(json.dumps(arguments))(ToolContext())
