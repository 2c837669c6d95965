"""Generates the JSON Schema of team files, including the shorthands that `load_team` expands."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from coterie.team.loading import LANGUAGE_CODE_PATTERN
from coterie.team.spec import Team

_TEXT_REF = {"$ref": "#/$defs/Text"}


class _EditorSchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Any:
        field_schema = super().default_schema(schema)
        return {key: value for key, value in field_schema.items() if value is not None}

    def tagged_union_schema(self, schema: Any) -> Any:
        """Use `if`/`then`, so that an editor reports errors only for the selected `kind`."""
        schemas_by_kind = schema["choices"]
        return {
            "type": "object",
            "required": ["kind"],
            "properties": {"kind": {"enum": list(schemas_by_kind)}},
            "allOf": [
                {
                    "if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]},
                    "then": self.generate_inner(kind_schema),
                }
                for kind, kind_schema in schemas_by_kind.items()
            ],
        }


def render_team_schema() -> str:
    schema = Team.model_json_schema(schema_generator=_EditorSchemaGenerator)
    definitions, properties = schema["$defs"], schema["properties"]
    for name in Team.internal_fields:
        del properties[name]
    properties["$schema"] = {"type": "string", "description": "The path or URL of this schema."}
    schema["required"] = ["agents", "pattern"]
    definitions["Text"] = {
        "type": ["string", "object"],
        "required": ["file"],
        "properties": {"file": {"type": "string"}},
        "additionalProperties": False,
    }
    text_by_language = {
        "type": "object",
        "propertyNames": {"pattern": f"^{LANGUAGE_CODE_PATTERN}$"},
        "additionalProperties": _TEXT_REF,
    }
    _replace_type(definitions["Agent"], "instructions", {"anyOf": [_TEXT_REF, text_by_language]})
    for model_name in ("Model", "ModelSettings"):
        _replace_type(definitions[model_name], "tool_examples", _TEXT_REF)
    definitions["Agent"]["type"] = ["object", "null"]
    definitions["Tool"]["type"] = ["string", "object"]
    for model_name, field_name in (("Node", "id"), ("Edge", "source"), ("Edge", "target")):
        _replace_type(definitions[model_name], field_name, {"type": ["string", "number"]})
    for mapping_schema in (properties["agents"], definitions["Agent"]["properties"]["mcp"]):
        mapping_schema["additionalProperties"] = False
    return json.dumps({"$schema": _EditorSchemaGenerator.schema_dialect, **schema}, indent=2) + "\n"


def _replace_type(definition: dict[str, Any], field_name: str, type_schema: dict[str, Any]) -> None:
    """Replace the schema of a field, keeping only its description."""
    field_schema = definition["properties"][field_name]
    description = {key: value for key, value in field_schema.items() if key == "description"}
    definition["properties"][field_name] = description | type_schema
