"""One script gives equivalent replies on every API, as the official SDKs read them."""

import anthropic
import httpx2
import openai
import pytest
from anthropic.types import ErrorResponse, RawMessageStreamEvent
from openai.types import ErrorObject
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from coterie.testing import Broken, Call, Chunks, Held, HttpError, Request, Say
from tests.testing.sdk_clients import SDK_STATUS_ERRORS, STRICT_SCHEMA, build_user_message

HISTORY = [build_user_message("hi")]
PATHS = {"chat_completions": "chat/completions", "responses": "responses", "anthropic": "messages"}


def read_until_text(stream, text):
    assert any(text in event.to_json(warnings=False) for event in stream)


def test_a_tool_round_has_the_same_request_on_every_api(model, client):
    model.expect("Be brief", "hi", reply=Say("Adding.", [Call("add", a=1), Call("add")]))
    model.expect("second", reply={"a": 3})
    options = {"system": "Be brief", "tools": [client.build_tool()]}
    reply = client.complete(HISTORY, **options)
    assert reply.text == "Adding."
    assert [call[1:] for call in reply.calls] == [("add", '{"a": 1}'), ("add", "{}")]
    assert reply.reasoning == (None if client.api == "chat_completions" else "")

    first_id, second_id = (call[0] for call in reply.calls)
    results = [
        client.build_result(first_id, "first"),
        client.build_result(second_id, [client.build_text("second")]),
    ]
    options |= {"tool_choice": client.no_tool_choice} | client.build_schema_options(STRICT_SCHEMA)
    assert client.complete(HISTORY + reply.history + results, **options).text == '{"a": 3}'

    first, second = model.requests
    assert (first.api, first.may_call_tools, first.schema) == (client.api, True, {})
    assert (second.may_call_tools, second.schema) == (False, STRICT_SCHEMA)
    assert second.text == "Be brief\nhi\nAdding.\nfirst\nsecond"
    assert (second.system, second.last, second.tool_names) == ("Be brief", "second", ["add"])
    assert second.tool_results == ["first", "second"]
    assert second.messages[2]["tool_calls"][0]["function"]["arguments"] == '{"a": 1}'
    assert second.messages[4] == {"role": "tool", "tool_call_id": second_id, "content": "second"}


def test_files_lists_the_images_and_pdfs_in_order(model, client, assert_rejected):
    model.always(reply="ok")
    parts = [
        client.build_text("look"),
        client.build_pdf(b"%PDF"),
        client.build_image("image/png", b"1"),
    ]
    client.complete([build_user_message(parts)])
    expected_files = [("application/pdf", b"%PDF"), ("image/png", b"1")]
    assert (model.requests[0].files, model.requests[0].text) == (expected_files, "look")

    history = [*HISTORY, *client.build_calls("a"), client.build_result("a", parts)]
    if client.api == "chat_completions":
        assert_rejected("not allowed in role 'tool'", history, tools=[client.build_tool()])
    else:
        client.complete(history, tools=[client.build_tool()])
        request = model.requests[1]
        assert (request.files, request.tool_results) == (expected_files, ["look"])


def test_reasoning_and_usage_are_in_the_fields_of_each_api(model, client):
    token_counts = {"cached_tokens": 60, "cache_write_tokens": 30, "reasoning_tokens": 5}
    model.expect(reply=Say("ok", (), None, 100, 20, reasoning="Let me think.", **token_counts))
    reply = client.complete(HISTORY)
    assert (reply.text, reply.reasoning) == ("ok", "Let me think.")
    cache_details = {"cached_tokens": 60, "cache_write_tokens": 30}
    expected_usage = {
        "chat_completions": {
            "prompt_tokens": 100,
            "prompt_tokens_details": cache_details,
            "completion_tokens": 20,
            "completion_tokens_details": {"reasoning_tokens": 5},
            "total_tokens": 120,
        },
        "responses": {
            "input_tokens": 100,
            "input_tokens_details": cache_details,
            "output_tokens": 20,
            "output_tokens_details": {"reasoning_tokens": 5},
            "total_tokens": 120,
        },
        "anthropic": {
            "input_tokens": 10,
            "cache_read_input_tokens": 60,
            "cache_creation_input_tokens": 30,
            "output_tokens": 20,
            "output_tokens_details": {"thinking_tokens": 5},
        },
    }
    assert reply.raw.usage.to_dict(exclude_none=True) == expected_usage[client.api]


def test_input_tokens_must_include_the_cache_tokens():
    with pytest.raises(ValueError, match=r"input_tokens is 5.*total 6"):
        Say(input_tokens=5, cached_tokens=4, cache_write_tokens=2)


@pytest.mark.parametrize(
    ("finish_reason", "expected_reasons"),
    [
        (None, ("stop", "completed", "end_turn")),
        ("length", ("length", "max_output_tokens", "max_tokens")),
        ("content_filter", ("content_filter", "content_filter", "refusal")),
        ("pause_turn", ("pause_turn", "pause_turn", "pause_turn")),
    ],
)
def test_the_finish_reason_is_translated(model, client, finish_reason, expected_reasons):
    model.expect(reply=Say("cut", finish_reason=finish_reason))
    expected_reason = dict(zip(PATHS, expected_reasons, strict=True))[client.api]
    assert client.complete(HISTORY).finish_reason == expected_reason


@pytest.mark.parametrize(
    ("api", "event_type"),
    [
        ("chat_completions", ChatCompletionChunk),
        ("responses", ResponseStreamEvent),
        ("anthropic", RawMessageStreamEvent),
    ],
)
def test_every_event_validates_against_the_sdk_type(api, event_type):
    request = Request({"model": "m", "messages": HISTORY, "input": HISTORY}, {}, api)
    adapter = TypeAdapter(event_type)
    for reply in (Say("text", [Call("add", a=1)], reasoning="why"), Say("cut", (), "length")):
        for event in reply.build_chunks(request):
            if event != {"type": "ping"}:
                assert adapter.validate_python(event).to_dict() == event


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_chunks_are_named_by_their_type_and_have_no_terminator(model, api):
    model.expect(reply=Chunks({"type": "custom"}, b": comment\n\n"))
    body = {"input": "hi"} if api == "responses" else {"messages": HISTORY, "max_tokens": 1}
    response = httpx2.post(
        f"{model.url}/{PATHS[api]}",
        json={"model": "m", "stream": True, **body},
        headers={"anthropic-version": "2023-06-01"},
    )
    assert response.text == 'event: custom\ndata: {"type": "custom"}\n\n: comment\n\n'


def test_responses_messages_have_a_phase():
    request = Request({"model": "m", "input": "hi"}, {}, "responses")
    for reply, expected_phase in (
        (Say("text"), "final_answer"),
        (Say("text", [Call("add")]), "commentary"),
    ):
        output = reply.build_chunks(request)[-1]["response"]["output"]
        assert [item["phase"] for item in output if item["type"] == "message"] == [expected_phase]


def test_an_http_error_has_the_body_of_its_api(model, client):
    model.expect(reply=HttpError(529, "busy", {"Retry-After": "2"}))
    with pytest.raises(SDK_STATUS_ERRORS) as raised:
        client.complete(HISTORY)
    response = raised.value.response
    assert (response.status_code, response.headers["retry-after"]) == (529, "2")
    if client.api == "anthropic":
        error = ErrorResponse.model_validate(response.json()).error
        assert (error.type, error.message) == ("overloaded_error", "busy")
    else:
        error = ErrorObject.model_validate(response.json()["error"])
        assert (error.type, error.message) == ("server_error", "busy")


def test_a_broken_stream_sends_its_text_and_then_disconnects(model, client):
    model.expect(reply=Broken("partial"))
    with client.open_stream(HISTORY) as stream:
        read_until_text(stream, "partial")
        with pytest.raises(
            (httpx2.RemoteProtocolError, openai.APIConnectionError, anthropic.APIConnectionError)
        ):
            list(stream)


def test_a_held_reply_streams_its_first_text_before_the_release(model, client):
    held = Held("rest", first="early")
    model.expect(reply=held)
    with client.open_stream(HISTORY) as stream:
        read_until_text(stream, "early")
    assert held.hung_up.wait(10)


def test_a_held_reply_continues_its_first_text_and_can_be_replayed(model, client):
    held = Held(lambda _: Say(" and late", [Call("add")]), first="early")
    held.release()
    model.always(reply=held)
    tools = [client.build_tool()]
    reply = client.complete(HISTORY, tools=tools)
    assert reply.text == "early and late"
    assert reply.reasoning == (None if client.api == "chat_completions" else "")
    client.complete([*HISTORY, *reply.history, client.build_result(reply.calls[0][0])], tools=tools)


def test_an_error_after_the_first_text_is_an_event(model, client):
    held = Held(HttpError(529, "busy"), first="early")
    held.release()
    model.expect(reply=held)
    with client.open_stream(HISTORY) as stream:
        try:
            message = list(stream)[-1].message
        except (openai.APIError, anthropic.APIError) as error:
            message = error.message
    assert "busy" in message


def test_both_sdks_list_the_models(model, client):
    assert [listed.id for listed in client.sdk.models.list()] == model.models
