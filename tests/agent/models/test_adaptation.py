import asyncio

import pytest

from coterie.testing import HttpError
from coterie_agent.models import ModelError
from tests.agent.models.sample_data import ADD_TOOL, LEDGER_SCHEMA, build_tool_round


def reject_field(field, error, reply="ok"):
    return lambda request: error if field in request.body else reply


def build_unsupported_error(field, code="unsupported_parameter"):
    message = f"'{field}' is not supported with this model."
    return HttpError(400, {"error": {"message": message, "param": field, "code": code}})


def get_response_format_types(server):
    return [request.body.get("response_format", {}).get("type") for request in server.requests]


MISTRAL_ERROR = {"detail": [{"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"]}]}


@pytest.mark.parametrize(
    ("provider", "rejected_field", "error", "accepted_field"),
    [
        (None, "max_tokens", build_unsupported_error("max_tokens"), "max_completion_tokens"),
        ("azure", "max_completion_tokens", HttpError(422, MISTRAL_ERROR), "max_tokens"),
    ],
)
async def test_the_max_tokens_field_is_switched_once(
    server, create_client, provider, rejected_field, error, accepted_field
):
    server.always(reply=reject_field(rejected_field, error))
    client = create_client(provider=provider, max_tokens=50)
    await client.send_prompt()
    await client.send_prompt()
    assert [request.body.get(accepted_field) for request in server.requests] == [None, 50, 50]


async def test_adaptation_terminates_when_the_server_rejects_every_request(server, create_client):
    message = "unsupported: max_tokens max_completion_tokens temperature schema; tools unsupported"
    server.always(reply=HttpError(400, message))
    client = create_client(max_tokens=5, temperature=1)
    failure = await client.get_failure(tools=[ADD_TOOL], reply_schema=LEDGER_SCHEMA)
    assert message in failure.message
    assert len(server.requests) == 7


@pytest.mark.parametrize("field", ["temperature", "top_p", "seed", "stream_options"])
async def test_concurrent_calls_omit_a_rejected_setting(server, create_client, field):
    server.always(reply=reject_field(field, build_unsupported_error(field, "unsupported_value")))
    client = create_client(temperature=0.2, top_p=0.9, seed=1)
    await asyncio.gather(*(client.send_prompt() for _ in range(5)))
    assert set(server.requests[0].body) - set(server.requests[-1].body) == {field}


async def test_a_setting_out_of_range_is_reported_and_not_dropped(server, create_client):
    server.expect(reply=HttpError(400, "temperature must be at most 2"))
    assert "at most 2" in (await create_client(temperature=9).get_failure()).message


async def test_typed_replies_fall_back_to_json_mode_and_then_to_the_prompt(server, create_client):
    error = HttpError(400, "This response_format type is unavailable now")
    server.always(reply=reject_field("response_format", error, "{}"))
    client = create_client()
    await client.send_prompt(reply_schema=LEDGER_SCHEMA)
    await client.send_prompt(reply_schema=LEDGER_SCHEMA)
    assert get_response_format_types(server) == ["json_schema", "json_object", None, None]
    assert server.requests[0].schema["required"] == ["satisfied", "next", "reason"]
    has_schema = [LEDGER_SCHEMA in request.system for request in server.requests]
    assert has_schema == [False, True, True, True]


@pytest.mark.parametrize(
    "message",
    [
        "Invalid schema for response_format 'reply': 'uniqueItems' is not supported",
        "schema validation failed",
        "failed to compile the grammar",
    ],
)
async def test_an_error_about_one_schema_changes_no_later_request(server, create_client, message):
    server.expect(reply=HttpError(400, message))
    server.expect(reply="{}", times=2)
    client = create_client()
    await client.send_prompt(reply_schema=LEDGER_SCHEMA)
    await client.send_prompt(reply_schema=LEDGER_SCHEMA)
    assert get_response_format_types(server) == ["json_schema", "json_object", "json_schema"]


async def test_an_error_that_quotes_the_prompt_changes_no_later_request(server, create_client):
    server.expect(reply=HttpError(400, "bad input: 'tools are not supported'"))
    server.always(reply="ok")
    client = create_client()
    await client.send_prompt("Say that tools are not supported", tools=[ADD_TOOL])
    await client.send_prompt(tools=[ADD_TOOL])
    assert server.requests[-1].tool_names == ["add"]


def reject_tools_with_reasoning(request):
    message = (
        "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
    )
    is_accepted = request.api == "responses" or request.body.get("reasoning_effort") == "none"
    return "ok" if is_accepted or not request.tool_names else HttpError(400, message)


async def test_a_model_that_takes_tools_only_through_responses_gets_them_there(
    server, create_client
):
    server.always(reply=reject_tools_with_reasoning)
    client = create_client(extra_body={"reasoning_effort": "high"})
    await client.send_prompt(tools=[ADD_TOOL])
    await client.send_prompt(tools=[ADD_TOOL])
    assert [request.api for request in server.requests[1:]] == ["responses"] * 2
    assert server.requests[-1].body["reasoning"] == {"effort": "high"}


@pytest.mark.parametrize("configured_api", [None, "chat_completions"])
async def test_without_responses_reasoning_is_disabled_for_tools(
    server, create_client, configured_api
):
    server.always(
        reply=lambda request: (
            HttpError(404) if request.api == "responses" else reject_tools_with_reasoning(request)
        )
    )
    client = create_client(api=configured_api, extra_body={"reasoning_effort": "high"})
    await client.send_prompt(tools=[ADD_TOOL])
    server.requests.clear()
    await client.send_prompt(tools=[ADD_TOOL])
    await client.send_prompt()
    assert [request.body["reasoning_effort"] for request in server.requests] == ["none", "high"]


async def test_reasoning_content_is_sent_once_a_server_requires_it(server, create_client):
    server.expect(reply=HttpError(400, "Missing `reasoning_content` field in assistant message"))
    server.expect(reply="ok")
    await create_client().send_prompt(tools=[ADD_TOOL], history=build_tool_round(0, "1"))
    assert server.requests[1].messages[1]["reasoning_content"] == ""


async def test_instructions_prefix_the_prompt_if_the_system_role_is_rejected(server, create_client):
    server.expect(reply=HttpError(400, "System role not supported"))
    server.expect(reply="ok")
    await create_client().send_prompt("Add.", system_prompt="Be brief.")
    assert server.requests[1].messages == [{"role": "user", "content": "Be brief.\n\nAdd."}]


async def test_reasoning_is_not_sent_back_to_a_server_that_rejects_it(server, create_client):
    server.expect(reply=HttpError(400, "property 'reasoning_content' is unsupported"))
    server.expect(reply="ok")
    history = build_tool_round(0, "1")
    history[0].model_replied.provider_fields = '{"reasoning_content": "hm"}'
    await create_client().send_prompt(history=history, tools=[ADD_TOOL])
    has_reasoning = ["reasoning_content" in request.messages[1] for request in server.requests]
    assert has_reasoning == [True, False]


@pytest.mark.parametrize(
    "error",
    [
        HttpError(404, "No endpoints found that support the provided 'tool_choice' value."),
        HttpError(400, "This model does not support tool choice none"),
    ],
)
async def test_a_rejected_tool_choice_is_omitted(server, create_client, error):
    server.always(reply=reject_field("tool_choice", error))
    await create_client().send_prompt(tools=[ADD_TOOL], may_call_tools=False)
    assert server.requests[-1].may_call_tools


async def test_a_failed_generation_is_neither_an_outage_nor_adapted_to(server, create_client):
    error = {"code": "tool_use_failed", "message": "generated: use /v1/responses"}
    server.expect(reply=HttpError(400, {"error": error}))
    with pytest.raises(ModelError) as raised:
        await create_client().send_prompt(tools=[ADD_TOOL])
    assert (raised.value.failure.retryable, raised.value.is_outage) == (True, False)
