import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coterie.testing import Call, Chunks, chunk
from coterie.v1.run_pb2 import FAILURE_KIND_CUT_OFF, Exchange
from coterie_agent.models.adapters.chat_completions.stream_parser import ChatStreamParser
from coterie_agent.models.errors import ProviderHttpError
from coterie_agent.models.stream_parser import MalformedStreamError
from tests.agent.models.sample_data import ADD_TOOL, build_history, build_tool_round


def build_call_chunk(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


TWO_CALL_STREAMS = {
    "fragments by index": [
        build_call_chunk("f", "", id="a", index=0),
        build_call_chunk("f", '{"d"', id="b", index=1),
        build_call_chunk(None, '{"d":1}', index=0),
        build_call_chunk(None, ":2}", index=1),
    ],
    "one index": [
        build_call_chunk("f", '{"d":1}', id="a", index=0),
        build_call_chunk("f", '{"d":2}', id="b", index=0),
    ],
    "no index": [
        build_call_chunk("f", '{"d"', id="a"),
        build_call_chunk(None, ":1}"),
        build_call_chunk("f", '{"d":2}', id="b"),
    ],
    "no index or id": [
        build_call_chunk("f", '{"d":1}', id=""),
        build_call_chunk("f", '{"d":2}', id=""),
    ],
    "one id": [
        build_call_chunk("f", '{"d":1}', id="a", index=0),
        build_call_chunk("f", '{"d":2}', id="a", index=1),
    ],
    "interleaved by id": [
        build_call_chunk("f", '{"d"', id="a"),
        build_call_chunk("f", '{"d"', id="b"),
        build_call_chunk(None, ":1}", id="a"),
        build_call_chunk(None, ":2}", id="b"),
    ],
    "name in each fragment": [
        build_call_chunk("f", '{"d"', id="a", index=0),
        build_call_chunk("f", ":1}", id="a", index=0),
        build_call_chunk("f", {"d": 2}, id="b", index=1),
    ],
    "whole arguments twice": [
        build_call_chunk("f", '{"d":1}', id="a", index=0),
        build_call_chunk("f", '{"d":1}', id="a", index=0),
        build_call_chunk("f", '{"d":2}', id="b", index=1),
        build_call_chunk(None, '{"d":2}', index=1),
    ],
    "fragments, then the whole": [
        build_call_chunk("f", '{"d"', id="a", index=0),
        build_call_chunk(None, ":1}", index=0),
        build_call_chunk("f", '{"d":1}', id="a", index=0),
        build_call_chunk("f", '{"d', id="b", index=1),
        build_call_chunk(None, '{"d":2}', index=1),
    ],
    "an empty object first": [
        build_call_chunk("f", "{}", id="a", index=0),
        build_call_chunk("f", '{"d":1}', id="a", index=0),
        build_call_chunk("f", "{}", id="b", index=1),
        build_call_chunk(None, '{"d":2}', index=1),
    ],
    "legacy function_call": [
        chunk(function_call={"name": "f", "arguments": '{"d":1}'}),
        chunk(function_call={"name": "f", "arguments": '{"d":2}'}),
    ],
    "new id on each fragment": [
        build_call_chunk("f", '{"d"', id="a", index=0),
        build_call_chunk(None, ":1}", id="x", index=0),
        build_call_chunk("f", '{"d":2}', id="b", index=1),
    ],
}


@pytest.mark.parametrize("chunks", TWO_CALL_STREAMS.values(), ids=TWO_CALL_STREAMS)
async def test_tool_calls_are_separated_in_every_streaming_format(server, create_client, chunks):
    server.expect(reply=Chunks(*chunks, chunk("stop")))
    calls = (await create_client().get_reply()).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("f", '{"d":1}'), ("f", '{"d":2}')]
    assert len({call.id for call in calls} - {""}) == 2


async def test_a_call_id_that_the_turn_already_used_is_replaced(server, create_client):
    server.always(
        reply=Chunks(build_call_chunk("f", "", id="call_0", index=0), chunk("tool_calls"))
    )
    client = create_client()
    first = await client.get_reply()
    second = await client.get_reply(tools=[ADD_TOOL], history=build_history(first, "1"))
    assert (first.tool_calls[0].id, first.tool_calls[0].arguments) == ("call_0", "{}")
    assert second.tool_calls[0].id not in ("", "call_0")


async def test_a_malformed_call_is_stored_verbatim_but_sent_back_well_formed(server, create_client):
    server.expect(reply=[Call("no such.tool", '{"d":1}{"d":2}'), Call("add", a=1)])
    server.expect(reply="sorry")
    client = create_client()
    reply = await client.get_reply(tools=[ADD_TOOL])
    assert reply.tool_calls[0].arguments == '{"d":1}{"d":2}'
    await client.send_prompt(tools=[ADD_TOOL], history=build_history(reply, "first", "second"))
    sent_function = server.requests[1].messages[1]["tool_calls"][0]["function"]
    assert sent_function["name"] == "no_such_tool"
    assert json.loads(sent_function["arguments"]) == {"invalid_arguments": '{"d":1}{"d":2}'}
    assert server.requests[1].tool_results == ["first", "second"]


async def test_signatures_and_reasoning_are_sent_back_with_their_call(server, create_client):
    signature = {"google": {"thought_signature": "c2ln"}}
    server.expect(
        reply=Chunks(
            chunk(reasoning_content="Let me "),
            chunk(reasoning_content="add."),
            build_call_chunk("add", "{}", id="a"),
            chunk(tool_calls=[{"extra_content": signature}]),
            chunk("stop"),
        )
    )
    server.expect(reply="2")
    reply = await create_client().get_reply(tools=[ADD_TOOL])
    assert reply.text == ""
    await create_client().send_prompt(tools=[ADD_TOOL], history=build_history(reply, "2"))
    sent_message = server.requests[1].messages[1]
    assert sent_message["reasoning_content"] == "Let me add."
    assert [call["extra_content"] for call in sent_message["tool_calls"]] == [signature]


async def test_fragments_of_a_name_and_of_nested_arguments_are_joined(server, create_client):
    chunks = [
        build_call_chunk("ad", id="a", index=0),
        build_call_chunk("d", '{"a":', index=0),
        build_call_chunk(None, '{"a":1}', index=0),
        build_call_chunk(None, "}", index=0),
    ]
    server.expect(reply=Chunks(*chunks, chunk("tool_calls")))
    (call,) = (await create_client().get_reply()).tool_calls
    assert (call.name, call.arguments) == ("add", '{"a":{"a":1}}')


async def test_identical_calls_with_their_own_ids_stay_separate(server, create_client):
    server.expect(reply=[Call("add", a=1), Call("add", a=1)])
    assert len((await create_client().get_reply()).tool_calls) == 2


async def test_a_reply_without_a_finish_reason_is_complete_at_done(server, create_client):
    server.expect(reply=Chunks(chunk(content="Whole.")))
    assert (await create_client().get_reply()).text == "Whole."


@pytest.mark.parametrize(
    "last_chunk",
    [
        chunk("content_filter: RECITATION"),
        chunk("BLOCKLIST"),
        chunk("SPII"),
        chunk("IMAGE_SAFETY"),
        chunk("guardrail_intervened"),
        chunk("sensitive"),
        {"choices": [{"finish_reason": "stop", "native_finish_reason": "RECITATION"}]},
    ],
)
async def test_a_filtered_reply_is_cut_off(server, create_client, last_chunk):
    server.expect(reply=Chunks(chunk(content="It was the best"), last_chunk))
    server.expect(reply=Chunks(chunk("stop", content="It was the best"), last_chunk))
    client = create_client()
    assert [(await client.get_failure()).kind for _ in range(2)] == [FAILURE_KIND_CUT_OFF] * 2


@pytest.mark.parametrize("reason", ["tool_calls", "function_call_filter: MALFORMED_FUNCTION_CALL"])
async def test_a_call_that_the_server_lost_is_not_an_answer(server, create_client, reason):
    server.expect(reply=Chunks(chunk(reason, content="Let me add those.")))
    assert "valid tool call" in (await create_client().get_reply(tools=[ADD_TOOL])).rejection


async def test_fragments_of_reasoning_details_are_merged_by_index(server, create_client):
    def build_detail(**fields):
        return chunk(reasoning_details=[{"type": "reasoning.text", "index": 0} | fields])

    encrypted = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    chunks = [
        build_detail(text="Let me ", signature=""),
        build_detail(text="add."),
        build_detail(signature="sig"),
        build_detail(index=1, text="Then."),
        chunk(reasoning_details=[encrypted, encrypted]),
    ]
    server.expect(reply=Chunks(*chunks, build_call_chunk("add", "{}", id="a")))
    reply = await create_client().get_reply(tools=[ADD_TOOL])
    assert json.loads(reply.provider_fields)["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Let me add.", "signature": "sig"},
        {"type": "reasoning.text", "index": 1, "text": "Then."},
        encrypted,
        encrypted,
    ]


async def test_deepseek_gets_reasoning_content_in_every_assistant_message(server, create_client):
    server.expect(reply="ok")
    await create_client(provider="deepseek").send_prompt(
        tools=[ADD_TOOL],
        earlier_exchanges=[Exchange(task="Hi", answer="Hello")],
        history=build_tool_round(0, "1"),
    )
    replies = [message for message in server.requests[0].messages if message["role"] == "assistant"]
    assert [message["reasoning_content"] for message in replies] == ["", ""]


async def test_gemini_is_told_not_to_verify_the_calls_of_another_model(server, create_client):
    server.expect(reply="ok")
    history = build_tool_round(0, "1")
    history[0].model_replied.provider_tag = "responses/other"
    await create_client(provider="gemini").send_prompt(tools=[ADD_TOOL], history=history)
    (call,) = server.requests[0].messages[1]["tool_calls"]
    assert call["extra_content"]["google"]["thought_signature"].startswith("skip_")


async def test_chunks_with_only_filter_results_are_skipped(server, create_client):
    server.expect(
        reply=Chunks(
            {"id": "", "model": "", "choices": [], "prompt_filter_results": [{}]},
            b": keep-alive\r\n\r\n",
            {"id": "r1", "model": "m-1", **chunk(content="Hi", reasoning="hm")},
            {"choices": [{"delta": None, "finish_reason": "stop"}]},
            {"choices": [{"finish_reason": None, "content_filter_results": {}}]},
        )
    )
    completion = await create_client().send_prompt()
    assert (completion.reply.text, completion.response_id) == ("Hi", "r1")
    assert (completion.reply.call.model, completion.reply.call.finish_reason) == ("m-1", "stop")


@given(st.text(), st.text(), st.integers(1, 9), st.integers(1, 99), st.sampled_from(["\n", "\r\n"]))
def test_the_text_does_not_depend_on_chunk_boundaries(
    reasoning, text, chunk_length, read_size, line_ending
):
    raw_text = f"<think>{reasoning}</think>A{text}"
    chunks = [
        chunk(content=raw_text[offset : offset + chunk_length])
        for offset in range(0, len(raw_text), chunk_length)
    ]
    data = "".join(
        f"data:{json.dumps(event, ensure_ascii=False)}{line_ending}{line_ending}"
        for event in chunks
    ).encode()
    deltas = []
    parser = ChatStreamParser({}, deltas.append)
    for offset in range(0, len(data), read_size):
        parser.feed_bytes(data[offset : offset + read_size])
    parser.feed_eof()
    assert parser.text == "".join(deltas) == f"A{text}"


DELTA_KEYS = [
    "content",
    "tool_calls",
    "function",
    "name",
    "arguments",
    "index",
    "extra_content",
    "id",
]


arbitrary_json = st.recursive(
    st.none() | st.integers(0, 2) | st.text("a{}", max_size=2),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(st.sampled_from(DELTA_KEYS), children)
    ),
    max_leaves=6,
)


@given(st.lists(arbitrary_json, max_size=3))
def test_any_delta_is_parsed_or_reported_as_malformed(deltas):
    parser = ChatStreamParser({}, len)
    try:
        for delta in deltas:
            parser.feed_bytes(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n".encode())
    except (MalformedStreamError, ProviderHttpError):
        return
    assert len(parser.text) <= parser.output_bytes
    assert isinstance(parser.provider_fields, dict)
