import asyncio
import socket
import threading

import aiohttp
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coterie_model.chat_types import (
    ChatApiError,
    ChatRequest,
    CompletionSummary,
    parse_chat_request,
)
from coterie_model.server import ModelServer

API_KEY = "local-key"


class FakeEngine:
    """Echoes the last message word by word, unless it is `overflow`, `die` or `forever`."""

    name = "fake"

    def __init__(self):
        self.requests = []
        self.started, self.closed = threading.Event(), threading.Event()

    def generate_reply(self, request):
        self.requests.append(request)
        text = request.messages[-1].text
        if text == "overflow":
            raise ChatApiError("maximum context length", code="context_length_exceeded")
        if text == "die":
            return
        if text == "forever":
            self.started.set()
            try:
                while not self.closed.wait(0.005):
                    yield "more "
            finally:
                self.closed.set()
        yield from text.split()[: request.max_tokens]
        yield CompletionSummary(
            "length" if len(text.split()) > request.max_tokens else "stop", 11, 2, 5
        )


@pytest.fixture
def engine():
    return FakeEngine()


@pytest.fixture
async def url(engine, request):
    server = ModelServer(engine, API_KEY, keep_alive_seconds=getattr(request, "param", 60))
    yield await server.start(socket.create_server(("127.0.0.1", 0)))
    engine.closed.set()
    await server.stop()


@pytest.fixture
async def client(url):
    async with openai.AsyncOpenAI(base_url=url, api_key=API_KEY, max_retries=0) as client:
        yield client


@pytest.fixture
async def http_session():
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {API_KEY}"}) as session:
        yield session


def build_body(text, **fields):
    return {"model": "any", "messages": [{"role": "user", "content": text}], **fields}


async def test_lists_its_model(client):
    assert [model.id async for model in client.models.list()] == ["fake"]


async def test_non_streamed_reply_is_greedy_and_capped_by_default(client, engine):
    reply = await client.chat.completions.create(**build_body("a b", temperature=None))
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("ab", "stop")
    assert (reply.usage.total_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (13, 5)
    assert (engine.requests[0].temperature, engine.requests[0].max_tokens) == (0, 2048)


async def test_stream_ends_with_its_reason_and_usage(client):
    body = build_body("a b c", max_tokens=2, stream=True, stream_options={"include_usage": True})
    *chunks, last = [chunk async for chunk in await client.chat.completions.create(**body)]
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["", "a", "b", None]
    assert chunks[-1].choices[0].finish_reason == "length"
    assert (last.choices, last.usage.prompt_tokens) == ([], 11)


@pytest.mark.parametrize(
    ("response_format", "schema"),
    [
        ({"type": "text"}, None),
        ({"type": "json_object"}, {"type": "object"}),
        ({"type": "json_schema", "json_schema": {"schema": {"enum": [1]}}}, {"enum": [1]}),
    ],
)
async def test_response_format_becomes_a_schema(client, engine, response_format, schema):
    await client.chat.completions.create(**build_body("a", response_format=response_format))
    assert engine.requests[0].reply_schema == schema


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "status", "expected_error"),
    [
        (build_body("overflow"), 400, "maximum context length"),
        (build_body("a", tools=[{"type": "function"}]), 400, "tools are not supported"),
        (build_body("a", n=2), 400, "n: "),
        (
            build_body("a", response_format={"type": "json_schema"}),
            400,
            "json_schema is required when type is json_schema",
        ),
        (build_body([{"type": "image_url", "image_url": {"url": "x"}}]), 400, "messages.0.content"),
        (build_body("die"), 500, "stopped before its reply ended"),
    ],
)
async def test_errors_have_a_status_and_a_cause(client, body, status, expected_error, stream):
    with pytest.raises(openai.APIStatusError, match=expected_error) as caught:
        await client.chat.completions.create(**body, stream=stream)
    assert caught.value.status_code == status


async def test_wrong_api_key_is_rejected(client):
    with pytest.raises(openai.AuthenticationError, match="COTERIE_MODEL_KEY"):
        await client.with_options(api_key="other").models.list()


@pytest.mark.parametrize(
    ("path", "media_type", "status"),
    [
        ("chat/completions", "application/json", 400),
        ("chat/completions", "text/plain", 415),
        ("embeddings", "application/json", 404),
    ],
)
async def test_other_http_errors_use_the_openai_error_format(
    url, http_session, path, media_type, status
):
    reply = await http_session.post(f"{url}/{path}", data="{", headers={"Content-Type": media_type})
    assert reply.status == status
    assert (await reply.json())["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_client_disconnect_stops_the_engine(url, http_session, engine, stream):
    async def send_request():
        body = build_body("forever", stream=stream)
        async with http_session.post(f"{url}/chat/completions", json=body) as reply:
            await reply.read()

    request_task = asyncio.create_task(send_request())
    assert await asyncio.to_thread(engine.started.wait, 30)
    request_task.cancel()
    assert await asyncio.to_thread(engine.closed.wait, 30)


@pytest.mark.parametrize("url", [0.02], indirect=True)
async def test_queued_stream_is_kept_alive_and_then_receives_its_error(url, http_session, engine):
    first = await http_session.post(
        f"{url}/chat/completions", json=build_body("forever", stream=True)
    )
    queued = await http_session.post(
        f"{url}/chat/completions", json=build_body("overflow", stream=True)
    )
    assert (await queued.content.readuntil(b": waiting\n\n")).endswith(b": waiting\n\n")
    assert (await http_session.get(f"{url}/models")).status == 200
    first.close()
    assert b"context_length_exceeded" in await queued.content.read()


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.dictionaries(st.sampled_from(list(ChatRequest.model_fields)), json_values, max_size=2))
def test_any_field_is_parsed_or_rejected_by_name(fields):
    try:
        assert parse_chat_request(build_body("a") | fields).max_tokens > 0
    except ChatApiError as error:
        assert error.body["error"]["param"].split(".")[0] in fields
