import asyncio

import pytest

from coterie._internal import limits
from coterie.testing import Broken, Call, Chunks, Held, Say, chunk
from coterie.v1 import run_pb2
from tests.agent.models.sample_data import for_each_api


@pytest.mark.parametrize(
    "reply",
    [
        Broken("Half a rep"),
        Chunks(chunk(content="Half a rep"), b"data: {oops\n\n"),
        Chunks(chunk(content="Half a rep"), {"error": {"message": "overloaded"}}),
        Chunks(chunk(content="Half a rep"), b'error: {"message": "out of memory"}\n\n'),
        Chunks(chunk(content="Half a rep"), b'event: error\ndata: {"message": "no"}\n\n'),
        Chunks(chunk(content="Half a rep"), {"choices": [{"error": {"code": 502}}]}),
        Say("Half a rep", finish_reason="interrupted"),
        Say("Half a rep", finish_reason="insufficient_system_resource"),
    ],
)
async def test_an_interrupted_stream_is_retryable_and_reports_usage(server, create_client, reply):
    server.expect(reply=reply)
    failure = await create_client().get_failure()
    assert (failure.kind, failure.retryable) == (run_pb2.FAILURE_KIND_MODEL_UNAVAILABLE, True)
    assert failure.call.usage.output_tokens == 3


@for_each_api
@pytest.mark.parametrize("reason", ["length", "content_filter"])
async def test_a_reply_that_was_cut_off_is_never_complete(server, create_client, reason):
    server.expect(reply=Say("{}", [Call("add")], finish_reason=reason, output_tokens=7))
    failure = await create_client().get_failure()
    assert (failure.kind, failure.retryable) == (run_pb2.FAILURE_KIND_CUT_OFF, False)
    assert failure.call.usage.output_tokens == 7


@pytest.mark.parametrize(
    ("config", "tokens_left", "cause"),
    [({"max_tokens": 10}, None, "max_tokens"), ({}, 26, "the run's budget")],
)
async def test_the_connection_is_closed_if_the_server_ignores_max_tokens(
    server, create_client, config, tokens_left, cause
):
    server.expect(reply=(held := Held(first="word " * 300)))
    failure = await create_client(**config).get_failure(tokens_left=tokens_left)
    assert failure.kind == run_pb2.FAILURE_KIND_CUT_OFF
    assert cause in failure.message
    assert server.requests[0].body["max_tokens"] == 10
    assert await asyncio.to_thread(held.hung_up.wait, 30)


@for_each_api
async def test_a_reply_whose_usage_exceeds_max_tokens_is_cut_off(server, create_client):
    server.expect(reply=Say("short", output_tokens=200))
    assert (await create_client(max_tokens=100).get_failure()).kind == run_pb2.FAILURE_KIND_CUT_OFF


@for_each_api
async def test_a_large_reply_is_accepted_up_to_the_size_limit(server, create_client):
    server.expect(reply="x" * 5 * limits.MIB)
    server.expect(reply="x" * (limits.MAX_REPLY_BYTES + 1))
    client = create_client()
    assert len((await client.get_reply()).text) == 5 * limits.MIB
    assert (await client.get_failure()).kind == run_pb2.FAILURE_KIND_TOO_LARGE
