import openai
import pytest

from coterie.testing import Call, HttpError, ScriptedModel


def stream_deltas(model, *messages):
    messages = [
        {"role": "user", "content": message} if isinstance(message, str) else message
        for message in messages
    ]
    with openai.OpenAI(base_url=model.url, api_key=model.key, max_retries=0) as client:
        stream = client.chat.completions.create(model=model.name, messages=messages, stream=True)
        return [chunk.choices[0].delta for chunk in stream if chunk.choices]


def complete_text(model, *messages):
    return "".join(delta.content or "" for delta in stream_deltas(model, *messages))


def test_the_first_unused_match_wins_and_always_is_the_fallback(model):
    model.always(reply=lambda request: request.last.upper())
    model.expect("plan", reply="first")
    model.expect("review", reply={"ok": True})
    model.expect("plan", reply="second")
    replies = [complete_text(model, task) for task in ("review", "plan", "plan", "plan")]
    assert replies == ['{"ok": true}', "first", "second", "PLAN"]
    assert model.requests[0].headers["authorization"] == f"Bearer {model.key}"
    model.verify()


def test_tool_calls_and_errors_are_what_the_openai_client_expects(model):
    model.expect(reply=Call("greet", name="Ada"))
    model.expect(reply=HttpError(429, "slow down", {"Retry-After": "2"}))
    name_delta, arguments_delta, _ = stream_deltas(model, "hi")
    assert name_delta.tool_calls[0].function.name == "greet"
    assert arguments_delta.tool_calls[0].function.arguments == '{"name": "Ada"}'
    with pytest.raises(openai.RateLimitError, match="slow down") as raised:
        stream_deltas(model, "hi")
    assert raised.value.response.headers["retry-after"] == "2"
    model.verify()


def test_verify_names_unexpected_and_unused_calls_and_then_resets(model):
    model.expect("expected phrase", reply="yes")
    with pytest.raises(openai.BadRequestError):
        stream_deltas(model, "surprise")
    expected_error = r"(?s)unexpected request.*surprise.*unused expectation.*expected phrase"
    with pytest.raises(AssertionError, match=expected_error):
        model.verify()
    model.verify()


def test_exiting_the_with_block_verifies_the_script():
    with pytest.raises(AssertionError, match="unused expectation"), ScriptedModel() as model:
        model.expect(reply="unused")
