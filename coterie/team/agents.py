"""The model of an agent's entry in a team file."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from coterie._internal.config.validation import StrictModel
from coterie.team.credentials import SEARCH_KEY
from coterie.team.fields import (
    DISTINCT_NAMES,
    SECRET_NAME_PATTERN,
    Name,
    SecretName,
    VariableName,
    VariableValue,
)
from coterie.team.model_routes import ModelRoute, list_model_routes
from coterie.team.models import Model
from coterie.team.sandbox import Sandbox
from coterie.team.tools import McpServer, Tool, assign_tool_names


class Agent(StrictModel):
    """One agent: a model with instructions and tools, or a handler."""

    description: str = ""
    """Describes the agent to a manager or planner."""
    instructions: str | dict[str, str] = ""
    """The system prompt: text, `{file: PATH}`, or a mapping from language code to either."""
    model: Model = Field(default_factory=Model)
    handler: Tool | None = None
    """A function from inputs to outputs, which runs instead of a model."""
    tools: list[Tool] = Field(default_factory=list)
    mcp: Annotated[dict[Name, McpServer], DISTINCT_NAMES] = Field(default_factory=dict)
    secrets: list[SecretName] = Field(default_factory=list)
    """The names of the secrets to set in the agent's environment. It receives no others."""
    env: dict[VariableName, VariableValue] = Field(default_factory=dict)
    """Plain settings for the agent's environment, which are never masked. A value can refer to a
    variable as `${NAME}`."""
    sandbox: Sandbox | None = None
    """Restricts the agent further than the default confinement does."""
    address: str | None = None
    """The `host:port` of a remote agent."""
    tool_rounds: PositiveInt = 10
    """The maximum number of replies with tool calls in one turn."""
    timeout_seconds: PositiveFloat | None = None
    """The timeout of one attempt at a turn. Defaults to the run's remaining time."""
    max_retries: NonNegativeInt | None = None
    """Defaults to 5 if the model is unavailable, and to 0 for other failures."""

    @model_validator(mode="after")
    def _validate_handler_and_tools(self) -> Self:
        if self.handler and (self.instructions or self.mcp):
            raise ValueError(
                "an agent with a handler has no model, so it cannot set instructions or mcp"
            )
        names = self.tool_names
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"duplicate tool name {name!r}")
        return self

    @property
    def tool_names(self) -> list[str]:
        """The names of the agent's tools, including MCP tools."""
        return [tool.name for tool in assign_tool_names(self.tools, self.mcp)]

    @property
    def required_secrets(self) -> list[str]:
        """The names of the secrets that the agent cannot start without."""
        names: list[str | None] = [*self.secrets]
        for server in self.mcp.values():
            names += [*server.secrets, server.token_secret]
        for tool in self._list_search_tools():
            # The tool reports an invalid name when the agent starts.
            name = tool.config.get("api_key_secret")
            if isinstance(name, str) and re.fullmatch(SECRET_NAME_PATTERN, name):
                names.append(name)
        names += [name for route in self.list_routes({}) for name in route.required_secrets]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def secret_names(self) -> list[str]:
        """The result of `list_secret_names` if no variable changes a default endpoint."""
        return self.list_secret_names({})

    def list_secret_names(self, environ: Mapping[str, str]) -> list[str]:
        """List the required secrets, and the default keys that the agent receives if they are set.

        Args:
            environ: The variables that select the default endpoints, such as `OPENAI_BASE_URL`
                and the default keys.

        Returns:
            The names. A default key is included only if the agent uses that key's endpoint.
        """
        names = self.required_secrets
        for tool in self._list_search_tools():
            url = str(tool.config.get("url") or "")
            if not tool.config.get("api_key_secret") and SEARCH_KEY.applies_to(url, environ):
                names.append(SEARCH_KEY.secret_name)
        names += [route.key_name for route in self.list_routes(environ) if route.key_name]
        return list(dict.fromkeys(names))

    def list_routes(self, environ: Mapping[str, str]) -> list[ModelRoute]:
        """Resolve the endpoint and the API key of each of the agent's models.

        Args:
            environ: The variables that select the default endpoints.

        Returns:
            The routes of the primary model and of its fallbacks, or none for a handler.
        """
        return [] if self.handler else list_model_routes(self.model, environ)

    def _list_search_tools(self) -> list[Tool]:
        return [tool for tool in self.tools if tool.name == "web_search"]

    def get_instructions(self, language: str) -> str | None:
        """Select the instructions for a language.

        Args:
            language: A lowercase language code. `zh-cn` falls back to `zh`, and an empty string
                selects the first language.

        Returns:
            The instructions, or `None` if they are keyed by language and lack this one.
        """
        if isinstance(self.instructions, str):
            return self.instructions
        if not language:
            return next(iter(self.instructions.values()), "")
        return self.instructions.get(language) or self.instructions.get(language.split("-")[0])


def describe_unknown_agent(name: str, agent_names: Iterable[str]) -> str:
    return f"unknown agent {name!r}; available agents: {', '.join(agent_names)}"
