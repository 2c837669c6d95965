"""Presents an agent's tools under names that the provider accepts, and translates calls back."""

import json
import re
from collections.abc import Mapping, Sequence

from coterie._internal.tool_names import build_wire_names, sanitize_tool_name
from coterie_agent.models.request import ToolSchema
from coterie_agent.models.tool_call_repair import (
    is_json_object,
    repair_arguments,
    resolve_tool_name,
)


class WireTools:
    def __init__(
        self,
        tools: Sequence[ToolSchema],
        parameter_name_pattern: re.Pattern[str] | None = None,
        *,
        is_emulated: bool = False,
    ) -> None:
        """Parameters are renamed to match `parameter_name_pattern`. Emulation renames nothing."""
        self._tools = {tool.name: tool for tool in tools}
        self._wire_names = {name: name for name in self._tools}
        self._parameter_names: dict[str, dict[str, str]] = {}
        if is_emulated or not tools:
            return
        self._wire_names = build_wire_names(self._tools)
        for tool in tools:
            names = tool.parameters.get("properties", {})
            if parameter_name_pattern and not all(map(parameter_name_pattern.fullmatch, names)):
                self._parameter_names[tool.name] = build_wire_names(names)

    def list_schemas(self) -> list[ToolSchema]:
        return list(map(self._encode_schema, self._tools.values()))

    def list_parameter_names(self) -> dict[str, frozenset[str]]:
        """Return each tool's parameters, under both of its names."""
        return {
            alias: frozenset(self._tools[name].parameters.get("properties", ()))
            for name, wire_name in self._wire_names.items()
            for alias in (name, wire_name)
        }

    def encode_call(self, name: str, arguments: str) -> tuple[str, str]:
        """Servers validate previous calls too, so a malformed one would fail later requests."""
        if not is_json_object(arguments):
            arguments = json.dumps({"invalid_arguments": arguments}, ensure_ascii=False)
        arguments = _rename_keys(arguments, self._parameter_names.get(name, {}))
        return self._wire_names.get(name) or sanitize_tool_name(name), arguments

    def decode_call(self, name: str, arguments: str) -> tuple[str, str]:
        name = resolve_tool_name(name, self._wire_names)
        arguments = repair_arguments(
            arguments, self._tools[name].parameters if name in self._tools else {}
        )
        original_names = {wire: key for key, wire in self._parameter_names.get(name, {}).items()}
        return name, _rename_keys(arguments, original_names)

    def _encode_schema(self, tool: ToolSchema) -> ToolSchema:
        wire_name, parameters = self._wire_names[tool.name], tool.parameters
        if names := self._parameter_names.get(tool.name):
            properties = parameters["properties"]
            parameters = parameters | {
                "properties": {names[key]: properties[key] | {"title": key} for key in properties},
                "required": [names[key] for key in parameters.get("required", ())],
            }
        # The agent's instructions refer to the tool by its own name, which may be unrecognizable.
        is_similar = len(wire_name) == len(tool.name) and tool.name.isascii()
        prefix = "" if is_similar else f"({tool.name}) "
        return ToolSchema(wire_name, prefix + tool.description, parameters)


def _rename_keys(arguments: str, new_names: Mapping[str, str]) -> str:
    if not (new_names and is_json_object(arguments)):
        return arguments
    values = {new_names.get(key, key): value for key, value in json.loads(arguments).items()}
    return json.dumps(values, ensure_ascii=False)
