"""Finds settings that are well-formed, but would have no effect where they are written.

Only `load_team` applies these rules, so that a stored run's team snapshot always opens.
"""

from collections.abc import Iterator

from coterie.team.agents import Agent
from coterie.team.model_fallbacks import iter_fallback_errors
from coterie.team.patterns import ReviewLoop
from coterie.team.spec import Team
from coterie.team.tools import Tool

# `coterie` cannot import the agent's catalog. A test keeps the two equal.
BUILTIN_NAMES = frozenset(
    {"ask_user", "chart", "chart_generator", "data_fetcher", "do_math", "echo", "http_get"}
    | {"lookup_fact", "report_constraint", "run_tests", "sum", "total_budget", "weather"}
    | {"web_search"}
)
_SAFETY_SETTINGS = ("approval", "timeout_seconds")


def iter_ignored_settings(team: Team) -> Iterator[str]:
    """Yield an error message for each such setting, with its path and the fix."""
    pattern = team.pattern
    if isinstance(pattern, ReviewLoop) and pattern.sign_off and not pattern.analyst:
        yield (
            "pattern.sign_off has no effect, because a person signs off the analyst's "
            "requirements; set `analyst`, or remove `sign_off`"
        )
    yield from iter_fallback_errors(team.model)
    for name, agent in team.agents.items():
        yield from (f"agents.{name}.{message}" for message in _iter_agent_errors(agent))


def _iter_agent_errors(agent: Agent) -> Iterator[str]:
    if agent.handler:
        yield from _iter_remote_errors(agent, "handler", agent.handler)
    else:
        yield from iter_fallback_errors(agent.model)
    for index, tool in enumerate(agent.tools):
        path = f"tools.{index}"
        if agent.handler:
            reason = "an agent with a handler calls no tools; set it on `handler`"
            yield from _describe_settings(path, tool, (*_SAFETY_SETTINGS, "approvers"), reason)
        elif tool.name == "ask_user":
            reason = "ask_user only asks its question, and waits without a timeout; remove it"
            setting_names = (*_SAFETY_SETTINGS, "approvers", "config")
            yield from _describe_settings(path, tool, setting_names, reason)
        else:
            yield from _iter_remote_errors(agent, path, tool)
    for server_name, server in agent.mcp.items():
        reason = "an MCP server does not receive it; use the server's `command`, `env` or `url`"
        for index, tool in enumerate(server.tools):
            path = f"mcp.{server_name}.tools.{index}"
            yield from _describe_settings(path, tool, ("config",), reason)


def _iter_remote_errors(agent: Agent, path: str, tool: Tool) -> Iterator[str]:
    """`coterie agent` applies the settings on any host, but only to functions that it can load."""
    if agent.address and ":" not in tool.name and tool.name not in BUILTIN_NAMES:
        reason = (
            f"the agent at {agent.address} implements {tool.name!r} itself; remove it, and "
            "enforce it in that agent, which requests approval with `Pause.needs_approval`"
        )
        yield from _describe_settings(path, tool, _SAFETY_SETTINGS, reason)


def _describe_settings(
    path: str, tool: Tool, setting_names: tuple[str, ...], reason: str
) -> Iterator[str]:
    for name in setting_names:
        if getattr(tool, name):
            yield f"{path}.{name} has no effect, because {reason}"
