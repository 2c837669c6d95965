import json

import pytest

from coterie.testing import Call, Chunks, HttpError, Say
from coterie.v1 import run_pb2 as pb
from coterie_agent.models import ToolSchema
from tests.agent.models.sample_data import ADD_TOOL, LEDGER_SCHEMA, build_history


@pytest.fixture
def api():
    return "anthropic"


def build_stream(*blocks, usage=None):
    return Chunks(
        {"type": "message_start", "message": {"usage": usage}},
        *(
            {"type": "content_block_start", "index": index, "content_block": block}
            for index, block in enumerate(blocks)
        ),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    )


async def test_thinking_and_caching_are_on_unless_extra_body_removes_them(server, create_client):
    server.always(reply="{}")
    await create_client().send_prompt(system_prompt="Rules.")
    extra_body = {"thinking": None, "cache_control": None, "output_config": {"effort": "low"}}
    await create_client(extra_body=extra_body).send_prompt(
        system_prompt="Rules.", reply_schema=LEDGER_SCHEMA
    )
    default_body, custom_body = (request.body for request in server.requests)
    assert default_body["thinking"] == {"type": "adaptive"}
    assert default_body["cache_control"] == default_body["system"][0]["cache_control"]
    assert "thinking" not in custom_body
    assert "cache_control" not in json.dumps(custom_body)
    assert set(custom_body["output_config"]) == {"effort", "format"}


async def test_an_older_model_gets_no_thinking_and_a_lower_limit(server, create_client):
    def reply_as_older_model(request):
        if "thinking" in request.body:
            return HttpError(400, "adaptive thinking is not supported on this model")
        if request.body["max_tokens"] > 8192:
            return HttpError(400, "max_tokens: 32000 > 8192, which is the maximum allowed")
        return "ok"

    server.always(reply=reply_as_older_model)
    client = create_client()
    await client.send_prompt()
    await client.send_prompt()
    limits = [request.body["max_tokens"] for request in server.requests]
    assert limits == [32_000, 32_000, 16_000, 8000, 8000]


async def test_blocks_are_stored_unchanged_and_in_order(server, create_client):
    blocks = [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "Adding."},
        {"type": "thinking", "thinking": "", "signature": "s"},
    ]
    call = {"type": "tool_use", "id": "a", "name": "add", "input": {"a": 1}}
    server.expect(reply=build_stream(*blocks, call))
    reply = await create_client().get_reply(tools=[ADD_TOOL])
    assert json.loads(reply.provider_fields)["blocks"] == [*blocks, {"type": "tool_use"}]
    assert (reply.text, reply.tool_calls[0].arguments) == ("Adding.", '{"a":1}')


async def test_a_cache_write_for_an_hour_has_its_own_price(server, create_client):
    usage = {"cache_creation_input_tokens": 1_000_000}
    server.expect(reply=build_stream(usage=usage))
    usage = usage | {"cache_creation": {"ephemeral_1h_input_tokens": 1_000_000}}
    server.expect(reply=build_stream(usage=usage))
    client = create_client(name="claude-sonnet-5-6")
    costs = [(await client.get_reply()).call.usage.cost for _ in range(2)]
    assert costs[1] / costs[0] == pytest.approx(2 / 1.25)


async def test_no_abnormal_stop_reason_gives_an_answer(server, create_client):
    client = create_client()
    for reason in ("refusal", "model_context_window_exceeded"):
        server.expect(reply=Say("Half", finish_reason=reason))
        assert (await client.get_failure()).kind == pb.FAILURE_KIND_CUT_OFF
    for reason in ("pause_turn", "schema_enforcement_failed"):
        server.expect(reply=Say("Half", finish_reason=reason))
        assert reason in (await client.get_reply()).rejection


async def test_parameters_get_legal_names(server, create_client):
    names = ["$filter", "数量", "a"]
    parameters = {"type": "object", "properties": {name: {} for name in names}, "required": names}
    tools = [ToolSchema("find", "", parameters)]

    def call_with_every_parameter(request):
        wire_names = request.body["tools"][0]["input_schema"]["required"]
        return Call(
            "find", **{name: int(name.isascii() and "$" not in name) for name in wire_names}
        )

    server.always(reply=call_with_every_parameter)
    client = create_client()
    reply = await client.get_reply(tools=tools)
    assert json.loads(reply.tool_calls[0].arguments) == dict.fromkeys(names, 1)
    await client.send_prompt(tools=tools, history=build_history(reply, "ok"))
    assert "$filter" not in json.dumps(server.requests[1].body["messages"])


async def test_a_thinking_budget_stays_below_the_output_limit(server, create_client):
    server.always(reply="ok")
    client = create_client(extra_body={"thinking": {"type": "enabled", "budget_tokens": 10_000}})
    for tokens_left in (None, 6000, 500):
        await client.send_prompt(tokens_left=tokens_left)
    full, reduced, minimal = (request.body for request in server.requests)
    assert full["thinking"]["budget_tokens"] == 10_000
    assert 1024 <= reduced["thinking"]["budget_tokens"] < reduced["max_tokens"]
    assert "thinking" not in minimal
