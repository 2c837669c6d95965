"""Discovers an MCP server's tools, registers them with the agent, and forwards calls to them."""

import functools
import json
import os
from pathlib import Path

from mcp import types
from pydantic import ValidationError

from coterie._internal.config.validation import format_validation_error
from coterie.errors import InvalidInput
from coterie.team.tools import McpServer
from coterie.tools import ToolContext, ToolError, ToolTraits
from coterie_agent.schema_validation import declare_dialect
from coterie_agent.structured_output import parse_arguments
from coterie_agent.tools.digests import ToolVersion
from coterie_agent.tools.errors import OutcomeUnknownError, UnusableResultError
from coterie_agent.tools.function_adapter import BoundCall
from coterie_agent.tools.mcp.client import McpClient
from coterie_agent.tools.mcp.results import convert_result
from coterie_agent.tools.registry import RegisteredTool, ToolRegistry, resolve_traits

# Another file that a command names, such as a database, may change with every call.
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".jar")


class McpServerTools:
    def __init__(self, name: str, config: McpServer, team_directory: Path) -> None:
        self._name = name
        self._config = config
        self._team_directory = team_directory
        self._client = McpClient(name, config, team_directory)
        self._discovered_tools: dict[str, types.Tool] = {}

    async def discover_tools(self, config_path: str) -> None:
        try:
            self._discovered_tools = await self._client.list_tools()
        except ToolError as error:
            raise InvalidInput(f"{config_path}.mcp.{self._name}: {error}") from None

    def register_tools(self, registry: ToolRegistry, config_path: str) -> None:
        config_path = f"{config_path}.mcp.{self._name}.tools"
        for named_tool in registry.named_tools:
            if named_tool.server_name != self._name:
                continue
            name, entry = named_tool.name, named_tool.entry
            if not (discovered_tool := self._discovered_tools.get(entry.name)):
                names = ", ".join(self._discovered_tools) or "none"
                raise InvalidInput(
                    f"{config_path}: unknown tool {entry.name!r}; available tools: {names}"
                )
            try:
                schema = declare_dialect(discovered_tool.input_schema)
            except ValueError as error:
                raise InvalidInput(
                    f"{config_path}: {entry.name} has an invalid input schema: {error}"
                ) from None
            # The hint is not trusted to make a call repeatable, since a false one would repeat it.
            annotations = discovered_tool.annotations
            is_read_only = bool(annotations and annotations.read_only_hint)
            traits = resolve_traits(entry, ToolTraits(concurrent=is_read_only))
            version = self._load_version(discovered_tool) if traits.approval else None
            bind = functools.partial(self._bind_arguments, entry.name, json.dumps(schema), traits)
            registry.add_tool(
                RegisteredTool(name, traits, {}, bind, is_remote=True, version=version),
                discovered_tool.description or "",
                schema,
            )

    def _load_version(self, tool: types.Tool) -> ToolVersion:
        """The source is the programs in the team's directory that the server's command names."""
        config, directory = self._config, self._team_directory
        paths = [
            directory / argument
            for index, argument in enumerate(config.command or ())
            if not index or argument.endswith(_SCRIPT_SUFFIXES)
        ]
        # The digest is journaled, and rotating a secret does not change the tool.
        secrets = [os.environ[name] for name in config.secrets]
        env = {
            name: text
            for name, text in config.env.items()
            if not any(secret in text for secret in secrets)
        }
        config = config.model_copy(update={"env": env})
        return ToolVersion(
            config.model_dump(mode="json", exclude={"tools"}, exclude_defaults=True),
            [tool.description, tool.input_schema],
            [path for path in paths if path.is_relative_to(directory)],
            directory,
        )

    def _bind_arguments(
        self, name: str, schema: str, traits: ToolTraits, arguments_json: str
    ) -> BoundCall:
        arguments = parse_arguments(arguments_json, schema)

        async def call_tool(context: ToolContext) -> str:
            try:
                result = await self._client.call_tool(name, arguments, context.idempotency_key)
            except OutcomeUnknownError as error:
                if traits.repeatable:
                    raise ToolError(str(error)) from None
                raise
            except ValidationError as error:
                reason = format_validation_error(error)
                raise UnusableResultError(f"is not a valid MCP result: {reason}") from None
            return convert_result(result, context)

        return call_tool
