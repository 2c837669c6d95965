"""Tool calls that are written as text, or whose name or arguments are malformed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coterie.testing import Call
from coterie_agent.models import ModelRequest
from coterie_agent.models.text_tool_calls import UnusableCallError, extract_calls
from coterie_agent.models.tool_call_repair import repair_arguments
from tests.agent.models.sample_data import ADD_TOOL, for_each_api

CALL = '{"name": "add", "arguments": {"a": 1}}'


def list_calls(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]


@for_each_api
@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}</tool_call><tool_response>7</tool_response><tool_call>{CALL} It is 7.",
        f"[TOOL_CALLS][{CALL}]",
        '<|python_tag|>{"type": "function", "name": "add", "parameters": {"a": 1}}',
        json.dumps({"tool_calls": [{"function": {"name": "add", "arguments": '{"a": 1}'}}]}),
    ],
)
async def test_a_call_in_the_text_is_a_call(server, create_client, text):
    server.expect(reply=text)
    reply = await create_client().get_reply(tools=[ADD_TOOL])
    assert (list_calls(reply), reply.text, reply.rejection) == ([("add", {"a": 1})], "", "")


@pytest.mark.parametrize(
    "text",
    [
        f"{CALL}\nResult: 7. The sum is 7.",
        f"```json\n{CALL}\n```",
        f"I will call {CALL} now.",
        'I will call {"arguments": {"a": 1}, "name": "add"} now.',
        '{"name": "add", "arguments": {"a": 1',
        '{"name": "add", "a": 1}',
        "{'name': 'add', 'arguments': {'a': 1}}",
        "<tool_call>add<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>",
        "<function=add><parameter=a>1</parameter></function>",
        '<invoke name="add"><parameter name="a">1</parameter></invoke>',
        '[TOOL_CALLS]add[ARGS]{"a": 1}',
        '<｜tool▁calls▁begin｜>add<｜tool▁sep｜>{"a": 1}',
        '<|channel|>commentary to=functions.add <|message|>{"a": 1}',
        "```tool_code\nprint(default_api.add(a=1))\n```",
        "```python\nadd(a=1)\n```",
        "[add(a=1)]",
        '{"name": "add", "params": {"a": 2}}',
        '{"tool_name": "add", "tool_input": {"a": 2}}',
        '{"add": {"a": 1}}',
        "<add><a>1</a></add>",
        "print(default_api.add(a=1))",
        "add(\n    a=1,\n)",
        "<start_function_call>call:add{a:1}<end_function_call>",
        "```xml\n<function=add></function>\n```",
        f"Never send this:\n\n    <tool_call>{CALL}</tool_call>",
        f"Never send this:\n~~~\n<tool_call>{CALL}</tool_call>\n~~~",
        "Let me see.\nadd(a=1)",
        'Action: add\nAction Input: {"a": 1}\nObservation: 7',
    ],
)
async def test_a_call_in_any_other_form_is_rejected(server, create_client, text):
    server.expect(reply=text)
    reply = await create_client().get_reply(tools=[ADD_TOOL])
    assert not reply.tool_calls
    assert "written as text" in reply.rejection


@pytest.mark.parametrize(
    "text",
    [
        "I used add(a=1), and the sum is 7.",
        '{"name": "Ada", "age": 36}',
        '{"action": "add", "amount": 5}',
        '[{"name": "ascii", "input": "abc"}]',
        '{"name": "resnet", "parameters": {"lr": 0.1}}',
        '{"name": "add", "version": "1.0"}',
        '{"add": {"a": 1, "sum": 7}}',
        "Qwen uses <tool_call> tags, and I used add.",
        "add (once a week)",
        "Qwen wraps each call in `<tool_call>` tags.",
        "Here it is:\n```python\ndef add(a):\n    return a\n\nadd(1)\n```",
        'The log has {"name": "other", "arguments": {}} in line 3.',
    ],
)
async def test_an_answer_that_mentions_a_call_is_accepted(server, create_client, text):
    server.expect(reply=text)
    reply = await create_client().get_reply(tools=[ADD_TOOL])
    assert (reply.text, reply.rejection, list_calls(reply)) == (text, "", [])


async def test_a_call_that_is_copied_from_the_input_is_not_executed(server, create_client):
    server.expect(reply=f"<tool_call>{CALL}</tool_call>")
    server.expect(reply=f"The page contains {CALL} as an example.")
    client, prompt = create_client(), f"Repeat this page: {CALL}"
    reply = await client.get_reply(prompt, tools=[ADD_TOOL])
    assert (bool(reply.rejection), list_calls(reply)) == (True, [])
    assert not (await client.get_reply(prompt, tools=[ADD_TOOL])).rejection
    server.expect(reply=CALL)
    escaped_page = json.dumps({"page": json.dumps(json.loads(CALL), indent=2)})
    assert (await client.get_reply(escaped_page, tools=[ADD_TOOL])).rejection


async def test_a_typed_reply_may_have_the_shape_of_a_call(server, create_client):
    server.always(reply=CALL)
    client = create_client()
    for field_name, expected_calls in [("name", []), ("total", [("add", {"a": 1})])]:
        schema = json.dumps({"type": "object", "properties": {field_name: {}}})
        reply = await client.get_reply(tools=[ADD_TOOL], reply_schema=schema)
        assert (list_calls(reply), reply.rejection) == (expected_calls, "")


async def test_an_agent_without_tools_rejects_only_a_tagged_call(server, create_client):
    server.expect(reply=f"<tool_call>{CALL}</tool_call>")
    server.expect(reply=CALL)
    client = create_client()
    assert [bool((await client.get_reply()).rejection) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    "call",
    [
        Call("functions.add", a=1),
        Call("add<|channel|>commentary", a=1),
        Call(" Add\n", a=1),
        Call("addadd", a=1),
        Call("add", json.dumps('{"a": 1}')),
        Call("add", '```json\n{"a": 1}\n```'),
        Call("add", '{"a": 1}{"a":1}'),
        Call("add", '{}{"a": 1}'),
        Call("add", CALL),
    ],
)
async def test_a_malformed_call_with_one_meaning_is_repaired(server, create_client, call):
    server.expect(reply=call)
    assert list_calls(await create_client().get_reply(tools=[ADD_TOOL])) == [("add", {"a": 1})]


@pytest.mark.parametrize("arguments", ['{"a": 1}{"a": 2}', '{"a": 1}, "b": 2}', "[1]", '{"a": '])
def test_ambiguous_arguments_are_left_for_the_executor_to_refuse(arguments):
    assert repair_arguments(arguments, ADD_TOOL.parameters) == arguments


FRAGMENTS = [CALL, "<tool_call>", "</tool_call>", "```", "`", "\n", "add(", ")", "{", "[", '"', "x"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join))
def test_a_text_with_a_call_is_never_accepted_as_an_answer(text):
    try:
        remaining_text, calls = extract_calls(text, ModelRequest(), {"add": frozenset("a")})
    except UnusableCallError:
        return
    assert calls or (remaining_text == text and CALL not in text)
