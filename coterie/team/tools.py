"""The models of an agent's tools, handler and MCP servers in a team file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pydantic import (
    Field,
    JsonValue,
    PositiveFloat,
    model_validator,
)

from coterie._internal.config.validation import StrictModel
from coterie._internal.tool_names import sanitize_tool_name
from coterie.team.fields import RoleName, SecretName, Url, VariableValue, expand_name_shorthand


class Tool(StrictModel):
    """A tool or a handler. A string is shorthand for `{name: ...}`."""

    name: str
    """A built-in's name, or `module:function` in a module beside the team file."""
    config: dict[str, JsonValue] = Field(default_factory=dict)
    repeatable: bool | None = None
    """Whether the tool is idempotent. Defaults to the setting in the function's decorator."""
    approval: bool | None = None
    """Whether a person must approve each call."""
    approvers: RoleName | None = None
    """The role whose holders approve each call. The run's owner cannot. Implies `approval`."""
    concurrent: bool | None = None
    """Whether adjacent calls with side effects in one reply may execute at the same time."""
    timeout_seconds: PositiveFloat | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return expand_name_shorthand(value)

    @model_validator(mode="after")
    def _validate_approvers(self) -> Self:
        if self.approvers and self.approval is False:
            raise ValueError("approvers implies approval; remove `approval: false`")
        return self

    @property
    def short_name(self) -> str:
        """The name without its module, as models and graphs refer to the tool."""
        return self.name.rpartition(":")[2]


class McpServer(StrictModel):
    """An MCP server, started by `command` or reached at `url`."""

    command: list[str] | None = Field(None, min_length=1)
    url: Url | None = None
    tools: list[Tool] = Field(min_length=1)
    """The allowlist of this server's tools that the agent can call."""
    secrets: list[SecretName] = Field(default_factory=list)
    """The names of the secrets to set in the command's environment. It receives no others."""
    env: dict[str, VariableValue] = Field(default_factory=dict)
    """Non-secret environment variables for the command."""
    token_secret: SecretName | None = None
    """The name of the secret that is sent to the URL as a bearer token."""
    accept_elicitation_defaults: bool = False
    """Whether to submit a form that the server sends during a call, with the form's default values
    and without asking a person."""

    @model_validator(mode="after")
    def _validate_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("set exactly one of command and url")
        if self.url and (self.secrets or self.env):
            raise ValueError("secrets and env require command; with url, use token_secret")
        if self.command and self.token_secret:
            raise ValueError("token_secret requires url; with command, use secrets")
        return self


@dataclass(frozen=True)
class NamedTool:
    """An entry of an agent's `tools`, or of the `tools` of the MCP server `server_name`."""

    name: str
    """Identifies the tool in the registry, the journal, approvals, traces and graphs."""
    entry: Tool
    server_name: str | None = None


def assign_tool_names(tools: Sequence[Tool], servers: Mapping[str, McpServer]) -> list[NamedTool]:
    """Name an agent's tools. An MCP tool whose name another tool has becomes `SERVER_TOOL`.

    Names repeat only if `tools`, or one server's list, has a duplicate.
    """
    named_tools = [NamedTool(tool.short_name, tool) for tool in tools]
    name_counts = Counter(tool.name for tool in named_tools)
    for server in servers.values():
        name_counts.update({tool.name for tool in server.tools})
    used_names = set(name_counts)
    for server_name, server in servers.items():
        qualified_names: dict[str, str] = {}
        for tool in server.tools:
            if name_counts[tool.name] > 1 and tool.name not in qualified_names:
                name = tool.name
                while name in used_names:
                    name = f"{server_name}_{name}"
                used_names.add(name)
                qualified_names[tool.name] = name
            name = qualified_names.get(tool.name, tool.name)
            named_tools.append(NamedTool(name, tool, server_name))
    return named_tools


def index_tools(named_tools: Sequence[NamedTool]) -> dict[str, NamedTool]:
    """Map each name that a stored call or a graph node can have to its tool.

    Version 0.1.0 named the MCP tool `m:a.b` as `a.b` in a graph, and as `a_b` in the journal.
    """
    aliases = [
        (alias, tool)
        for tool in named_tools
        if tool.server_name
        for alias in {tool.entry.short_name, sanitize_tool_name(tool.entry.short_name)}
    ]
    alias_counts = Counter(alias for alias, _ in aliases)
    tools_by_alias = {alias: tool for alias, tool in aliases if alias_counts[alias] == 1}
    return tools_by_alias | {tool.name: tool for tool in named_tools}
