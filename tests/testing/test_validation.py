import httpx2
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from coterie.testing import Request
from coterie.testing._apis import anthropic, responses
from tests.testing.sdk_clients import PARAMETERS, STRICT_SCHEMA, build_user_message

HISTORY = [build_user_message("hi")]
ANTHROPIC_HEADERS = {"anthropic-version": "2023-06-01"}
CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
TOOL_USE = {"type": "tool_use", "id": "a", "name": "add", "input": {}}
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "a"}
TEXT = {"type": "text", "text": "hi"}


def wrap_property(schema, **root_keywords):
    return STRICT_SCHEMA | {"properties": {"a": schema}} | root_keywords


def build_tool_round(*result_blocks):
    return {
        "messages": [
            *HISTORY,
            {"role": "assistant", "content": [TOOL_USE]},
            build_user_message(list(result_blocks)),
        ],
        "tools": [{"name": "add", "input_schema": PARAMETERS}],
    }


def find_error(api, fields, headers=ANTHROPIC_HEADERS):
    body = {"input": HISTORY} if api == "responses" else {"messages": HISTORY, "max_tokens": 9}
    body |= {"model": "m", "stream": True, **fields}
    body = {name: value for name, value in body.items() if value is not None}
    return Request(body, headers, api).find_validation_error()


@pytest.mark.parametrize("name", ["", "a.b", "查询", "a" * 129, "add\n"])
def test_an_illegal_tool_name_is_rejected(client, assert_rejected, name):
    assert_rejected("match pattern", HISTORY, tools=[client.build_tool(name)])
    history = [*HISTORY, *client.build_calls("a", name=name), client.build_result("a")]
    assert_rejected("match pattern", history, tools=[client.build_tool()])


def test_invalid_tools_are_rejected(client, assert_rejected):
    assert_rejected("duplicate|unique", HISTORY, tools=[client.build_tool()] * 2)
    assert_rejected("only allowed with 'tools'", HISTORY, tool_choice=client.no_tool_choice)
    for parameters, expected_error in (
        ({"type": "string"}, 'type: "object"'),
        ({}, 'type: "object"'),
        (wrap_property({"anyOf": [{"type": ["array", "null"]}]}), "missing items"),
    ):
        assert_rejected(expected_error, HISTORY, tools=[client.build_tool("add", parameters)])
    assert_rejected("additionalProperties", HISTORY, tools=[client.build_tool(strict=True)])


def test_each_call_needs_a_legal_id_and_one_result(client, assert_rejected):
    calls, result = client.build_calls, client.build_result
    illegal_id = "add:0" if client.api == "anthropic" else "a" * 65
    for expected_error, items in (
        ("match pattern", [*calls(""), result("")]),
        ("match pattern", [*calls(illegal_id), result(illegal_id)]),
        ("Duplicate", [*calls("a", "a"), result("a"), result("a")]),
        ("lost", [*calls("a", "lost"), result("a")]),
        ("late", [*calls("late"), *HISTORY, result("late")]),
        ("orphan", [result("orphan")]),
        ("twice", [*calls("twice"), result("twice"), result("twice")]),
    ):
        assert_rejected(expected_error, HISTORY + items, tools=[client.build_tool()])
    assert_rejected("'tools' must be defined", [*HISTORY, *calls("a"), result("a")])


def test_an_unsupported_image_is_rejected(client, assert_rejected):
    assert_rejected("image/bmp", [build_user_message([client.build_image("image/bmp", b"1")])])


@pytest.mark.parametrize(
    ("schema", "openai_error", "anthropic_error"),
    [
        (wrap_property({"type": "object"}), "additionalProperties", "additionalProperties"),
        (wrap_property({"oneOf": [{"type": "string"}]}), "oneOf", "oneOf"),
        (wrap_property({}), "'type' key", "type is missing"),
        (wrap_property({"$ref": "#/$defs/B"}), "not found", "non-existent"),
        (wrap_property({"type": "string", "format": "path"}), "format", "format"),
        (wrap_property({"type": "string"}, required=[]), "'required'", None),
        ({"anyOf": [STRICT_SCHEMA]}, 'type: "object"', None),
        (wrap_property({"type": "integer", "minimum": 1}), None, "minimum"),
        (wrap_property({"type": "array", "items": STRICT_SCHEMA, "minItems": 2}), None, "minItems"),
        (wrap_property({"anyOf": [{"$ref": "#"}, {"type": "null"}]}), None, "Circular"),
        (wrap_property({"$ref": "#", "title": "A"}), "cannot have keywords", "Circular"),
        (wrap_property({"$ref": "#/$defs/B"}, **{"$defs": {"B": STRICT_SCHEMA}}), None, None),
        (STRICT_SCHEMA | {"properties": {"not": STRICT_SCHEMA}, "required": ["not"]}, None, None),
    ],
)
def test_each_provider_accepts_its_own_schema_subset(
    model, client, assert_rejected, schema, openai_error, anthropic_error
):
    options = client.build_schema_options(schema)
    if expected_error := anthropic_error if client.api == "anthropic" else openai_error:
        assert_rejected(expected_error, HISTORY, **options)
    else:
        model.expect(reply="ok")
        assert client.complete(HISTORY, **options).text == "ok"


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"stream": None}, "stream: true"),
        ({"max_output_tokens": 20}, "Unrecognized request argument supplied: max_output_tokens"),
        ({"tools": []}, "empty array"),
        (
            {"tools": [{"type": "function", "name": "add"}]},
            "Missing required parameter: 'function'",
        ),
        ({"messages": [{"role": "assistant"}]}, "expected a string, got null"),
        ({"messages": [build_user_message([{"type": "input_text"}])]}, "'input_text' is not"),
        ({"messages": ["hi"]}, "Invalid type or value"),
    ],
)
def test_chat_completions_rules(fields, expected_error):
    assert expected_error in find_error("chat_completions", fields)


def test_chat_completions_accepts_the_extra_fields_of_compatible_servers():
    assert find_error("chat_completions", {"top_k": 1, "thinking": {"type": "enabled"}}) is None


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"reasoning_effort": "high"}, "Unknown parameter: 'reasoning_effort'"),
        ({"stream_options": {"include_usage": True}}, "'stream_options.include_usage'"),
        ({"tools": [{"type": "function", "function": {}}]}, "'tools[0].function'"),
        ({"max_output_tokens": 15}, "Expected a value >= 16"),
        ({"previous_response_id": "resp_1"}, "not found"),
        ({"input": [{"role": "tool", "content": "3"}]}, "'input[0].role'"),
        ({"input": [HISTORY[0] | {"name": "Ada"}]}, "Unknown parameter: 'input[0].name'"),
        ({"input": [HISTORY[0] | {"id": "1"}]}, "begins with 'msg'"),
        ({"input": [build_user_message([TEXT])]}, "Invalid value: 'text'"),
        ({"input": [build_user_message([{"type": "input_file", "file_data": ""}])]}, "filename"),
        ({"input": [build_user_message([{"type": "input_image", "image_url": "AA"}])]}, "data URL"),
    ],
)
def test_responses_rules(fields, expected_error):
    assert expected_error in find_error("responses", fields)


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"max_tokens": None}, "max_tokens: Field required"),
        ({"response_format": {}}, "response_format: Extra inputs"),
        ({"messages": [{"role": "system", "content": "hi"}]}, "Unexpected role"),
        ({"messages": [build_user_message("")]}, "non-empty content"),
        ({"messages": [build_user_message([TEXT | {"text": ""}])]}, "must be non-empty"),
        ({"messages": [build_user_message(" \n")]}, "non-whitespace"),
        ({"messages": [build_user_message([{"type": "image_url"}])]}, "Input tag 'image_url'"),
        ({"system": [TEXT | {"text": " "}]}, "non-whitespace"),
        ({"system": [TEXT | CACHE_CONTROL] * 4, **CACHE_CONTROL}, "Found 5"),
        ({"tools": [{"name": "a", "input_schema": PARAMETERS | {"anyOf": []}}]}, "top level"),
        (build_tool_round(TEXT, TOOL_RESULT), "immediately after: a"),
        (build_tool_round(TOOL_RESULT | {"content": [TEXT | {"text": ""}]}), "must be non-empty"),
        (build_tool_round(TOOL_RESULT | {"is_error": True}), "cannot be empty"),
    ],
)
def test_anthropic_rules(fields, expected_error):
    assert expected_error in find_error("anthropic", fields)


def test_anthropic_requires_its_version_header_and_unique_call_ids():
    fields = build_tool_round(TOOL_RESULT, TEXT) | {"system": [TEXT | CACHE_CONTROL] * 4}
    assert find_error("anthropic", fields) is None
    assert "anthropic-version" in find_error("anthropic", fields, headers={})
    assert "unique" in find_error("anthropic", fields | {"messages": fields["messages"] * 2})


def test_the_request_fields_are_those_of_the_sdks():
    assert ResponseCreateParamsStreaming.__annotations__.keys() == responses.REQUEST_FIELDS
    header_parameters = {"user_profile_id", "workspace_id"}
    sdk_fields = MessageCreateParamsStreaming.__annotations__.keys() - header_parameters
    assert sdk_fields == anthropic.REQUEST_FIELDS


@pytest.mark.parametrize("content", [b"{", b"[]"])
def test_a_body_that_is_not_a_json_object_is_rejected(model, content):
    assert httpx2.post(f"{model.url}/responses", content=content).status_code == 400
    with pytest.raises(AssertionError, match="malformed request"):
        model.verify()
