"""What every adapter must do, against a server that is as strict as each provider."""

import json
import re

import genai_prices
import pytest

from coterie._internal import limits
from coterie.testing import Broken, Call, HttpError, Say
from coterie.v1 import run_pb2 as pb
from coterie_agent.models import ToolSchema
from coterie_agent.models.messages import FilePart
from tests.agent.models.sample_data import (
    ADD_TOOL,
    APIS,
    LEDGER_SCHEMA,
    build_history,
    for_each_api,
)

pytestmark = for_each_api

IMAGE = FilePart("photo.png", "image/png", b"\x89PNG" + bytes(3_000_000))
PDF = FilePart("invoice.pdf", "application/pdf", b"%PDF-1.7")
THOUGHTFUL_CALL = Say("Adding.", [Call("add", a=1), Call("add", a=2)], reasoning="I should add.")


@pytest.fixture
def provider(api):
    return "anthropic" if api == "anthropic" else "openai"


def has_reasoning(request):
    return "I should add." in json.dumps(request.body)


async def test_text_is_streamed_without_reasoning(server, create_client, api):
    server.expect("Be brief.", "Hi", reply=Say("Hello there", reasoning="They greet me."))
    client = create_client()
    reply = await client.get_reply("Hi", system_prompt="Be brief.")
    assert reply.text == "".join(client.deltas) == "Hello there"
    assert (reply.call.model, reply.call.api, server.requests[0].api) == ("scripted", api, api)


async def test_calls_are_sent_back_with_their_reasoning_and_results(server, create_client):
    server.expect(reply=THOUGHTFUL_CALL, times=2)
    server.expect(reply="Done.")
    history = []
    for _ in range(2):
        reply = await create_client().get_reply(tools=[ADD_TOOL], history=history)
        assert [json.loads(call.arguments) for call in reply.tool_calls] == [{"a": 1}, {"a": 2}]
        history += build_history(reply, "one", " ")
    history[-1].tool_finished.failed = True
    await create_client().send_prompt(tools=[ADD_TOOL], history=history)
    assert server.requests[-1].tool_results == ["one", "(empty)", "Error: one", "(empty)"]
    assert json.dumps(server.requests[-1].body).count("I should add.") == 2


@pytest.mark.parametrize("next_api", APIS)
async def test_reasoning_goes_only_to_the_api_and_model_that_issued_it(
    server, create_client, api, next_api
):
    server.expect(reply=THOUGHTFUL_CALL)
    server.expect("Adding.", "one", reply="Done.", times=2)
    history = build_history(await create_client().get_reply(tools=[ADD_TOOL]), "one", "two")
    await create_client(api=next_api).send_prompt(tools=[ADD_TOOL], history=history)
    await create_client(api=next_api, name="other").send_prompt(tools=[ADD_TOOL], history=history)
    assert list(map(has_reasoning, server.requests[1:])) == [next_api == api, False]


async def test_a_turn_continues_after_its_prefix_changes(server, create_client):
    server.expect(reply=THOUGHTFUL_CALL, times=2)
    server.expect(reply="Done.", times=4)
    client, history = create_client(), []
    for _ in range(2):
        reply = await client.get_reply(tools=[ADD_TOOL], history=history)
        history += build_history(reply, "x" * 9000, "two")
    await client.send_prompt(tools=[ADD_TOOL], history=history, system_prompt="Edited.")
    await client.send_prompt(tools=[ToolSchema("add", "New.", {"type": "object"})], history=history)
    await client.send_prompt(history=history)
    small_client = create_client(context_tokens=2000)
    assert (await small_client.send_prompt(tools=[ADD_TOOL], history=history)).truncation


async def test_reasoning_that_the_server_cannot_verify_is_omitted_once(server, create_client):
    server.expect(reply=THOUGHTFUL_CALL)
    server.expect(reply=HttpError(400, "Invalid `signature` in `thinking` block"))
    server.expect(reply="Done.", times=2)
    client = create_client()
    history = build_history(await client.get_reply(tools=[ADD_TOOL]), "one", "two")
    for _ in range(2):
        await client.send_prompt(tools=[ADD_TOOL], history=history)
    assert list(map(has_reasoning, server.requests[1:])) == [True, False, True]


async def test_tools_stay_defined_after_the_round_limit(server, create_client):
    server.expect(reply=THOUGHTFUL_CALL)
    server.expect("no more tools", reply="Done.")
    client = create_client()
    history = build_history(await client.get_reply(tools=[ADD_TOOL]), "one", "two")
    await client.send_prompt(tools=[ADD_TOOL], history=history, may_call_tools=False)
    request = server.requests[-1]
    assert (request.tool_names, request.may_call_tools) == (["add"], False)
    assert has_reasoning(request)


async def test_every_tool_gets_a_distinct_legal_name(server, create_client):
    names = ["查询库存", "查询价格", "x" * 70, "x" * 71, "a.b", "a_b", "c.d"]
    tools = [ToolSchema(name, "", ADD_TOOL.parameters) for name in names]
    server.expect(reply=lambda request: [Call(name) for name in request.tool_names])
    server.expect(reply="Done.")
    client = create_client()
    reply = await client.get_reply(tools=tools)
    assert [call.name for call in reply.tool_calls] == names
    await client.send_prompt(tools=tools, history=build_history(reply, *names))
    wire_names = server.requests[1].tool_names
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in wire_names)
    calls = server.requests[1].messages[1]["tool_calls"]
    assert [call["function"]["name"] for call in calls] == wire_names


async def test_too_many_calls_fail_without_a_retry(server, create_client):
    server.expect(reply=[Call("add")] * (limits.MAX_REPLY_TOOL_CALLS + 1))
    failure = await create_client().get_failure(tools=[ADD_TOOL])
    assert (failure.kind, failure.retryable) == (pb.FAILURE_KIND_TOO_LARGE, False)


async def test_a_schema_is_enforced_beside_tools(server, create_client, provider):
    server.expect(reply="{}")
    await create_client(provider=provider).send_prompt(reply_schema=LEDGER_SCHEMA, tools=[ADD_TOOL])
    assert server.requests[0].schema["required"] == ["satisfied", "next", "reason"]
    assert LEDGER_SCHEMA not in server.requests[0].text


@pytest.mark.parametrize(
    "field_schema",
    [
        {"type": "integer", "minimum": 1},
        {"type": "object", "additionalProperties": {"type": "string"}},
        {"type": ["object", "null"], "properties": {"b": {"type": "string"}}},
        {"oneOf": [{"type": "string"}, {"type": "integer"}]},
        {"type": "array", "items": {"$ref": "#"}},
        {"type": "array", "items": {"type": "string"}, "minItems": 2},
        {"type": "string", "format": "uri"},
        {"type": "string", "pattern": r"^\p{L}+$"},
        {},
    ],
)
async def test_any_schema_reaches_the_model_in_a_form_that_is_accepted(
    server, create_client, provider, field_schema
):
    server.expect(reply="{}")
    schema = json.dumps({"type": "object", "properties": {"a": field_schema}})
    await create_client(provider=provider).send_prompt(reply_schema=schema)
    (request,) = server.requests
    assert "a" in request.schema.get("properties", {}) or schema in request.system


async def test_images_and_pdfs_are_sent_as_parts(server, create_client):
    server.expect(reply=[Call("add"), Call("add")])
    server.expect(reply="Done.")
    client = create_client()
    request_fields = {"tools": [ADD_TOOL], "prompt_files": [IMAGE, PDF], "tokens_left": 20_000}
    reply = await client.get_reply(**request_fields)
    await client.send_prompt(
        **request_fields,
        history=build_history(reply, "one", "two"),
        result_files={reply.tool_calls[0].id: [PDF, IMAGE]},
    )
    expected_files = [(file.media_type, file.content) for file in (IMAGE, PDF, PDF, IMAGE)]
    assert server.requests[1].files == expected_files


async def test_a_file_of_another_type_is_refused(create_client):
    failure = await create_client().get_failure(prompt_files=[FilePart("a.bmp", "image/bmp", b"")])
    assert "'a.bmp', whose type is image/bmp" in failure.message


async def test_usage_is_counted_and_priced_with_cache_and_reasoning(server, create_client, api):
    counts = {"cached_tokens": 300, "cache_write_tokens": 600, "reasoning_tokens": 40}
    server.always(reply=Say("ok", input_tokens=1000, output_tokens=50, **counts))
    name = "claude-sonnet-5-6" if api == "anthropic" else "gpt-6-luna"
    usage = (await create_client(name=name).get_reply()).call.usage
    library_usage = genai_prices.Usage(
        input_tokens=1000, output_tokens=50, cache_read_tokens=300, cache_write_tokens=600
    )
    cost = float(genai_prices.calc_price(library_usage, name).total_price)
    assert usage == pb.Usage(
        model_calls=1, input_tokens=1000, output_tokens=50, cost=cost, **counts
    )
    prices = {"input": 1, "output": 10, "cached_input": 0.5, "cache_write": 2}
    usage = (await create_client(prices=prices).get_reply()).call.usage
    assert usage.cost == pytest.approx((100 + 500 + 150 + 1200) / 1e6)


async def test_a_broken_stream_is_retryable_and_counted(server, create_client):
    server.expect(reply=Broken("Half a rep"))
    failure = await create_client().get_failure()
    assert (failure.kind, failure.retryable) == (pb.FAILURE_KIND_MODEL_UNAVAILABLE, True)
    assert (failure.call.usage.output_tokens, failure.call.usage.lost_calls) == (3, 1)


async def test_the_budget_caps_the_reply(server, create_client):
    server.expect(reply=Say("word", finish_reason="length", output_tokens=900))
    failure = await create_client().get_failure(tokens_left=1000)
    (cap,) = (value for name, value in server.requests[0].body.items() if "max_" in name)
    assert (900 < cap < 1000, failure.limit) == (True, pb.STOP_REASON_TOKEN_LIMIT)
