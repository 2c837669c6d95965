"""Loads the tools and the handler in an agent's config. The agent can execute no others."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError

from coterie import team
from coterie._internal.user_modules import load_function
from coterie.errors import InvalidInput
from coterie.team.tools import assign_tool_names, index_tools
from coterie.tools import ToolContext, ToolError, ToolTraits, tool
from coterie_agent.models import ToolSchema
from coterie_agent.schema_normalization import normalize_schema
from coterie_agent.tools.builtin.catalog import BUILTINS, BuiltinKind, get_related_tool
from coterie_agent.tools.digests import ToolVersion
from coterie_agent.tools.function_adapter import BoundCall, HandlerAdapter, ToolAdapter

ASK_USER = "ask_user"
_DEFAULT_TOOL_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class RegisteredTool:
    name: str
    traits: ToolTraits
    config: Mapping[str, Any]
    bind: Callable[[str], BoundCall]
    """Validates the JSON arguments. Raises `ValueError` with a message for the model."""
    asks_user: bool = False
    is_handler: bool = False
    is_remote: bool = False
    version: ToolVersion | None = None
    """Set if the tool needs approval."""


@tool(repeatable=True)
def _ask_user(question: str) -> None:
    """Ask the user something that only they can tell you, and get their answer."""


class ToolRegistry:
    def __init__(self, agent: team.Agent, team_directory: Path, config_path: str) -> None:
        """`config_path` locates `agent` in the team file, as a prefix for error messages."""
        self.agent, self.team_directory = agent, team_directory
        self.tools: dict[str, RegisteredTool] = {}
        self.schemas: list[ToolSchema] = []
        self.handler: RegisteredTool | None = None
        self.named_tools = assign_tool_names(agent.tools, agent.mcp)
        self._tool_index = index_tools(self.named_tools)
        field = "tools"
        try:
            for entry in agent.tools:
                self._add_function_tool(entry)
            if agent.handler:
                field = "handler"
                self.handler = self._load_handler(agent.handler)
        except (InvalidInput, ToolError) as error:
            raise InvalidInput(f"{config_path}.{field}: {error}") from None

    def add_tool(self, tool: RegisteredTool, description: str, parameters: dict[str, Any]) -> None:
        self.tools[tool.name] = tool
        self.schemas.append(ToolSchema(tool.name, description, normalize_schema(parameters)))

    def find_tool(self, name: str) -> RegisteredTool | None:
        return self.handler or self.tools.get(self.resolve_alias(name))

    def resolve_alias(self, name: str) -> str:
        named_tool = self._tool_index.get(name)
        return named_tool.name if named_tool else name

    def validate_call(self, name: str, arguments: str) -> str:
        """Return the reason that the call would fail before its tool runs, or an empty string."""
        if not (registered_tool := self.find_tool(name)):
            return f"the agent no longer has a tool {name!r}"
        try:
            registered_tool.bind(arguments)
        except ValueError as error:
            return str(error) or "the arguments are invalid"
        return ""

    def _add_function_tool(self, entry: team.Tool) -> None:
        asks_user = entry.name == ASK_USER
        config = {**_get_default_config(entry.name), **entry.config}
        function = _ask_user if asks_user else self._load_function(entry.name, "tool", config)
        try:
            adapter = ToolAdapter(function)
        except (TypeError, NameError, PydanticUserError) as error:
            reason = str(error).partition(". ")[0]
            raise InvalidInput(f"{entry.name} cannot be a tool: {reason}") from None
        traits = resolve_traits(entry, _get_declared_traits(function))
        version = self._load_version(entry, function, traits, config, adapter.parameters)
        registered_tool = RegisteredTool(
            entry.short_name, traits, config, adapter.bind, asks_user, version=version
        )
        self.add_tool(registered_tool, inspect.getdoc(function) or "", adapter.parameters)

    def _load_handler(self, entry: team.Tool) -> RegisteredTool:
        related_tool = self.tools.get(get_related_tool(entry.name))
        inherited_config = related_tool.config if related_tool else {}
        config = {**_get_default_config(entry.name), **inherited_config, **entry.config}
        function = self._load_function(entry.name, "handler", config)
        try:
            adapter = HandlerAdapter(function)
        except (TypeError, NameError) as error:
            raise InvalidInput(f"{entry.name} cannot be a handler: {error}") from None
        traits = resolve_traits(entry, _get_declared_traits(function), default_timeout_seconds=None)
        return RegisteredTool(
            entry.short_name,
            traits,
            config,
            lambda inputs: adapter.bind(json.loads(inputs)),
            is_handler=True,
            version=self._load_version(entry, function, traits, config, None),
        )

    def _load_version(
        self,
        entry: team.Tool,
        function: Callable[..., Any],
        traits: ToolTraits,
        config: Mapping[str, Any],
        schema: Any,
    ) -> ToolVersion | None:
        if not traits.approval:
            return None
        # The module that the team file names can differ from the one that defines the function.
        module_path = self.team_directory.joinpath(*entry.name.partition(":")[0].split("."))
        source_files = [module_path.with_suffix(".py"), module_path / "__init__.py"]
        if defining_file := getattr(inspect.getmodule(function), "__file__", None):
            source_files.append(Path(defining_file))
        settings = [entry.name, config, *filter(None, [self.agent.env])]
        return ToolVersion(settings, schema, source_files, self.team_directory)

    def _load_function(
        self, name: str, kind: BuiltinKind, config: Mapping[str, Any]
    ) -> Callable[..., Any]:
        """Import the function, after validating `config` if `name` is a built-in."""
        if ":" in name:
            return load_function(self.team_directory, name)
        builtin = BUILTINS.get(name)
        if not builtin or builtin.kind != kind:
            names = [candidate.name for candidate in BUILTINS.values() if candidate.kind == kind]
            if kind == "tool":
                names.append(ASK_USER)
            raise InvalidInput(
                f"{name!r} is neither module:function nor a built-in {kind} ({', '.join(names)})"
            )
        builtin.validate_config(ToolContext(folder=self.team_directory, config=config))
        return builtin.load_function()


def resolve_traits(
    entry: team.Tool,
    declared_traits: ToolTraits,
    default_timeout_seconds: float | None = _DEFAULT_TOOL_TIMEOUT_SECONDS,
) -> ToolTraits:
    """Settings in the team file override those of the `@tool` decorator."""
    overrides = entry.model_dump(
        include={"repeatable", "approval", "concurrent"}, exclude_none=True
    )
    if entry.approvers:
        overrides["approval"] = True
    timeout_seconds = (
        entry.timeout_seconds or declared_traits.timeout_seconds or default_timeout_seconds
    )
    return dataclasses.replace(declared_traits, timeout_seconds=timeout_seconds, **overrides)


def _get_default_config(name: str) -> Mapping[str, Any]:
    return BUILTINS[name].default_config if name in BUILTINS else {}


def _get_declared_traits(function: Callable[..., Any]) -> ToolTraits:
    return getattr(function, "coterie_traits", ToolTraits())
