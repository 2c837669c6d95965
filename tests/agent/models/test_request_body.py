import json

import pytest

from coterie.v1.run_pb2 import Event, ModelReplied
from tests.agent.models.sample_data import ADD_TOOL, LEDGER_SCHEMA


def get_response_format_types(server):
    return [request.body.get("response_format", {}).get("type") for request in server.requests]


async def test_only_configured_settings_are_sent(server, create_client):
    server.always(reply="ok")
    await create_client().send_prompt(tokens_left=500_000)
    await create_client(temperature=0, seed=0, extra_body={"top_k": 5}).send_prompt()
    default_body, custom_body = (request.body for request in server.requests)
    assert set(default_body) == {"model", "messages", "stream", "stream_options"}
    assert custom_body == default_body | {"temperature": 0, "seed": 0, "top_k": 5}


@pytest.mark.parametrize(
    ("provider", "max_tokens_field", "format_type"),
    [
        ("openai", "max_completion_tokens", "json_schema"),
        ("azure", "max_completion_tokens", "json_schema"),
        ("ollama", "max_tokens", "json_schema"),
        ("vllm", "max_tokens", "json_schema"),
        ("llama.cpp", "max_tokens", "json_schema"),
        ("gemini", "max_tokens", "json_schema"),
        ("dashscope", "max_tokens", "json_schema"),
        ("deepseek", "max_tokens", "json_object"),
    ],
)
async def test_each_provider_profile_selects_its_initial_request_fields(
    server, create_client, provider, max_tokens_field, format_type
):
    server.expect(reply="{}")
    await create_client(provider=provider, max_tokens=50).send_prompt(reply_schema=LEDGER_SCHEMA)
    assert {key: value for key, value in server.requests[0].body.items() if "max" in key} == {
        max_tokens_field: 50
    }
    assert get_response_format_types(server) == [format_type]


async def test_a_rejected_reply_is_sent_back_with_the_reason_and_the_schema(server, create_client):
    server.expect(LEDGER_SCHEMA, reply="{}")
    history = [Event(model_replied=ModelReplied(text="Sure!", rejection="no JSON object"))]
    await create_client().send_prompt(reply_schema=LEDGER_SCHEMA, history=history)
    assistant_message, user_message = server.requests[0].messages[-2:]
    assert assistant_message == {"role": "assistant", "content": "Sure!"}
    assert user_message["role"] == "user"
    assert "no JSON object" in user_message["content"]


async def test_openai_gets_the_strict_form_of_a_schema_that_has_one(server, create_client):
    server.always(reply="{}")
    client = create_client(provider="openai")
    await client.send_prompt(reply_schema=LEDGER_SCHEMA, tools=[ADD_TOOL])
    await client.send_prompt(reply_schema='{"type": "object", "additionalProperties": true}')
    strict, non_strict = (
        request.body["response_format"]["json_schema"] for request in server.requests
    )
    step_schema = strict["schema"]["$defs"]["SampleStep"]
    assert (strict["strict"], non_strict.get("strict")) == (True, None)
    assert (step_schema["required"], step_schema["additionalProperties"]) == (
        ["agent", "needs"],
        False,
    )
    assert "default" not in json.dumps(strict)


async def test_a_grammar_requires_every_field_in_order(server, create_client):
    server.always(reply="{}")
    await create_client().send_prompt(reply_schema=LEDGER_SCHEMA)
    json_schema = server.requests[0].body["response_format"]["json_schema"]
    assert json_schema["schema"]["$defs"]["SampleStep"]["required"] == ["agent", "needs"]
    assert "strict" not in json_schema


async def test_a_grammar_is_requested_only_after_the_tool_round_limit(server, create_client):
    server.always(reply="{}")
    client = create_client()
    await client.send_prompt(reply_schema=LEDGER_SCHEMA, tools=[ADD_TOOL])
    await client.send_prompt(reply_schema=LEDGER_SCHEMA, tools=[ADD_TOOL], may_call_tools=False)
    assert [request.may_call_tools for request in server.requests] == [True, False]
    assert get_response_format_types(server) == [None, "json_schema"]
    assert LEDGER_SCHEMA in server.requests[0].system
