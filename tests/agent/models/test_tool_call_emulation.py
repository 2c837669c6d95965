import json

import pytest
from jsonschema import Draft202012Validator

from coterie.testing import Call, HttpError
from coterie_agent.models import ToolSchema
from tests.agent.models.sample_data import ADD_TOOL, LEDGER_SCHEMA, build_history
from tests.support.fake_services import FakeResponse, FakeSite


@pytest.mark.parametrize(
    "error",
    [
        HttpError(400, "registry.ollama.ai/library/gemma:2b does not support tools"),
        HttpError(400, '"auto" tool choice requires --enable-auto-tool-choice to be set'),
        HttpError(500, "tools param requires --jinja flag"),
        HttpError(400, "Tools are not supported by this model"),
    ],
)
async def test_tool_calls_are_emulated_if_the_server_rejects_tools(server, create_client, error):
    server.expect(reply=error)
    server.expect("add", reply={"tool": "add", "arguments": {"a": 41}})
    server.expect("42", reply={"answer": "It is 42."})
    client = create_client()
    reply = await client.get_reply(tools=[ADD_TOOL])
    parsed_calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
    assert parsed_calls == [("add", {"a": 41})]
    assert client.deltas == []
    reply = await client.get_reply(tools=[ADD_TOOL], history=build_history(reply, "42"))
    assert [reply.text] == client.deltas == ["It is 42."]
    assert not any(request.tool_names or request.tool_results for request in server.requests[1:])


async def test_the_emulation_schema_allows_calls_and_typed_answers(server, create_client):
    answer = {"satisfied": True, "next": {"agent": "Writer"}}
    server.always(reply={"answer": answer})
    # This `SampleStep` definition collides with the one in the reply schema.
    parameters = {
        "properties": {"s": {"$ref": "#/$defs/SampleStep"}},
        "$defs": {"SampleStep": {"const": 1}},
    }
    request_fields = {"tools": [ToolSchema("walk", "", parameters)], "reply_schema": LEDGER_SCHEMA}
    client = create_client(tool_calls="schema")
    assert json.loads((await client.get_reply(**request_fields)).text) == answer
    await client.send_prompt(**request_fields, may_call_tools=False)
    is_valid, is_valid_without_tools = (
        Draft202012Validator(request.schema).is_valid for request in server.requests
    )
    call = {"tool": "walk", "arguments": {"s": 1}}
    assert is_valid(call)
    assert not is_valid_without_tools(call)
    assert is_valid_without_tools({"answer": answer})
    assert not is_valid({"tool": "walk", "arguments": {"s": {"agent": "Writer"}}})


async def test_native_tool_calls_need_no_emulation(server, create_client):
    server.expect(reply=Call("add", a=1))
    assert (await create_client().get_reply(tools=[ADD_TOOL])).tool_calls[0].name == "add"
    assert server.requests[0].body["tools"][0]["function"]["parameters"] == ADD_TOOL.parameters


@pytest.mark.parametrize(
    ("props", "is_native"),
    [
        (FakeResponse({"chat_template_caps": {"supports_tools": False}}), False),
        (FakeResponse({"chat_template_caps": {"supports_tools": True}}), True),
        (FakeResponse("Not found", 404), True),
    ],
)
async def test_tools_that_llama_server_would_ignore_are_emulated(create_client, props, is_native):
    chunk = {"choices": [{"delta": {"content": '{"answer": "Hi"}'}, "finish_reason": "stop"}]}
    stream = FakeResponse(f"data: {json.dumps(chunk)}\n\n", headers={"Server": "llama.cpp"})
    with FakeSite({"/v1/chat/completions": stream, "/props": props}) as site:
        client = create_client(base_url=f"{site.url}/v1", name="small")
        await client.get_reply(tools=[ADD_TOOL])
        reply = await client.get_reply(tools=[ADD_TOOL])
    last_body = json.loads([request for request in site.requests if request.body][-1].body)
    assert ("tools" in last_body, "response_format" in last_body) == (is_native, not is_native)
    assert (reply.text == "Hi") != is_native
