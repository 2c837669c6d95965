import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from coterie_agent.schema_normalization import normalize_schema
from coterie_agent.schema_validation import declare_dialect
from tests.support.mcp_tools import load_registry

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def normalize_property(schema):
    return normalize_schema({"properties": {"v": schema}})["properties"]["v"]


def iter_objects(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from iter_objects(item)


def assert_portable(schema):
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object" and "properties" in schema
    assert not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not", "$ref"}
    for subschema in iter_objects(schema):
        assert "array" not in subschema.get("type", "") or subschema["items"]
        if "$ref" in subschema:
            assert subschema["$ref"].removeprefix("#/$defs/") in schema["$defs"]


async def test_a_function_with_a_bare_list_and_a_tuple_has_items(tmp_path):
    source = "def plot(rows: list, point: tuple[str, int], rest: tuple | None = None): ..."
    (tmp_path / "plot_tools.py").write_text(source)
    registry = await load_registry(tmp_path, tools=["plot_tools:plot"])
    parameters = registry.schemas[0].parameters
    assert_portable(parameters)
    assert parameters["properties"]["point"]["items"] == {"anyOf": [STRING, INTEGER]}
    arguments = {"rows": [1, "a", None, [2], {"b": 3}], "point": ["x", 1]}
    Draft202012Validator(parameters).validate(arguments)
    assert not registry.validate_call("plot", json.dumps(arguments))
    assert "point" in registry.validate_call("plot", '{"rows": [], "point": ["x", "y"]}')


def test_a_portable_schema_is_unchanged():
    properties = {
        "pattern": {"type": "string", "pattern": r"^(?:\d+\.)?[a-z]{2}$"},
        "items": {"type": "array", "items": {"$ref": "#/$defs/Item"}},
        "options": {"default": {"type": "array", "pattern": "x"}},
    }
    schema = {"$defs": {"Item": STRING}, "type": "object", "properties": properties}
    assert json.dumps(normalize_schema(schema)) == json.dumps(schema)


@pytest.mark.parametrize("pattern", [r"^\p{L}$", "^(?!a).$", "^(?<n>a)$", r"^(a)\1$", "a", "^($"])
def test_a_pattern_that_a_provider_rejects_moves_to_the_description(pattern):
    schema = normalize_property({"description": "A name.", "pattern": pattern})
    assert schema == {"description": f"A name.\nMust match the regular expression {pattern}"}


def test_root_alternatives_are_merged_into_one_object():
    def build_branch(kind, name):
        return {"properties": {"kind": {"const": kind}, name: STRING}, "required": ["kind", name]}

    branches = [{"$ref": "#/definitions/ById"}, build_branch("b", "url")]
    schema = {"oneOf": branches, "definitions": {"ById": build_branch("a", "id")}}
    assert normalize_schema(schema) == {
        "type": "object",
        "properties": {
            "kind": {"anyOf": [{"const": "a"}, {"const": "b"}]},
            "id": STRING,
            "url": STRING,
        },
        "required": ["kind"],
        "description": 'Requires the properties ["kind", "id"] or ["kind", "url"].',
    }


def test_a_draft_4_schema_is_detected_and_converted():
    bounded = {"type": "number", "minimum": 0, "exclusiveMinimum": True}
    schema = declare_dialect({"properties": {"v": {"type": "array", "items": [bounded]}}})
    items = normalize_schema(schema)["properties"]["v"]["items"]
    assert items == {"type": "number", "exclusiveMinimum": 0}


def test_an_invalid_definition_is_rejected_under_every_draft():
    with pytest.raises(ValueError, match="'text' is not valid"):
        declare_dialect({"$defs": {"Name": {"type": "text"}}})


REFERENCES = ["#", "#/anyOf/0", "#/$defs/a", "#/properties/a/items", "#name", "other.json"]
LEAF_KEYWORDS = {
    "type": st.sampled_from(["array", "object", ["array", "null"]]),
    "pattern": st.sampled_from(["^a$", r"\p{L}"]),
    "$ref": st.sampled_from(REFERENCES),
    "required": st.just(["a"]),
}


def build_parent_schemas(children):
    lists = st.lists(children, min_size=1, max_size=2)
    maps = st.dictionaries(st.sampled_from(["a", r"\p{L}"]), children)
    keywords = dict.fromkeys(["anyOf", "allOf", "oneOf", "prefixItems"], lists)
    keywords |= dict.fromkeys(["properties", "patternProperties", "$defs"], maps)
    keywords |= {"items": children, "additionalProperties": children}
    return st.fixed_dictionaries({}, optional=LEAF_KEYWORDS | keywords)


LEAVES = st.booleans() | st.fixed_dictionaries({}, optional=LEAF_KEYWORDS)


@settings(max_examples=40)
@given(build_parent_schemas(LEAVES | build_parent_schemas(LEAVES)))
def test_any_schema_becomes_portable_and_is_not_modified(schema):
    original = copy.deepcopy(schema)
    assert_portable(normalize_schema(schema))
    assert schema == original
