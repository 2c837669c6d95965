import pytest

from coterie.testing import Call, Say, ScriptedModel
from tests.testing.sdk_clients import CLIENT_CLASSES, build_user_message

HISTORY = [build_user_message("hi")]
CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
MISSING_REASONING = "required 'reasoning' item|Expected `thinking`"


def use_apis(*apis):
    return pytest.mark.parametrize("client", apis, indirect=True)


@pytest.fixture
def options(client):
    return {"system": "Be brief", "tools": [client.build_tool()]}


@pytest.fixture
def reply(model, client, options):
    model.expect(reply=Say("Adding.", [Call("add")], reasoning="I should add."))
    reply = client.complete(HISTORY, **options)
    model.verify()
    model.always(reply="ok")
    return reply


@pytest.fixture
def call_id(reply):
    return reply.calls[0][0]


@pytest.fixture
def history(client, reply, call_id):
    return [*HISTORY, *reply.history, client.build_result(call_id)]


def build_bare_round(client, call_id):
    text_message = {"role": "assistant", "content": "Adding."}
    return [text_message, *client.build_calls(call_id), client.build_result(call_id)]


@use_apis("responses", "anthropic")
def test_reasoning_is_required_only_after_an_unchanged_prefix(
    client, options, call_id, assert_rejected
):
    bare_round = build_bare_round(client, call_id)
    for history, changes in (
        (HISTORY + bare_round, {"system": "Edited"}),
        (HISTORY + bare_round, {"tools": [client.build_tool("other")]}),
        (HISTORY + bare_round, {"model": "other"}),
        ([build_user_message("truncated"), *bare_round], {}),
        (HISTORY + build_bare_round(client, "replaced"), {}),
    ):
        assert client.complete(history, **options | changes).text == "ok"
    assert_rejected(MISSING_REASONING, HISTORY + bare_round, **options)


@use_apis("responses", "anthropic")
def test_a_later_round_also_needs_its_reasoning(model, client, options, history, assert_rejected):
    model.expect(reply=Call("add"))
    second_reply = client.complete(history, **options)
    second_id = second_reply.calls[0][0]
    second_round = [*second_reply.history, client.build_result(second_id)]
    assert client.complete(history + second_round, **options).text == "ok"
    assert_rejected(MISSING_REASONING, history + build_bare_round(client, second_id), **options)


@use_apis("responses", "anthropic")
def test_another_server_accepts_the_reasoning_and_another_api_the_call(
    client, options, history, call_id
):
    with ScriptedModel() as other_model:
        other_model.always(reply="ok")
        for api, client_class in CLIENT_CLASSES.items():
            other = client_class(other_model)
            replay = history if api == client.api else HISTORY + build_bare_round(other, call_id)
            with other.sdk:
                assert other.complete(replay, **options | {"tools": [other.build_tool()]}).text


@use_apis("responses")
def test_responses_rejects_an_invalid_replay(options, history, assert_rejected):
    prompt, reasoning, message, call, result = history
    bare_reasoning = {name: reasoning[name] for name in ("type", "id", "summary")}
    altered_reasoning = reasoning | {"encrypted_content": "x" + reasoning["encrypted_content"]}
    for expected_error, items in (
        ("not found", [bare_reasoning, message, call, result]),
        ("could not be verified", [altered_reasoning, message, call, result]),
        ("could not be verified", [reasoning | {"id": "rs_other"}, message, call, result]),
        ("required following item", [reasoning, prompt]),
        ("required following item", [reasoning]),
        ("Duplicate item", [reasoning, message, message, call, result]),
        (f"'function_call' .* {reasoning['id']!r}", [prompt, call, result]),
        (f"'message' .* {reasoning['id']!r}", [message, prompt]),
    ):
        assert_rejected(expected_error, [prompt, *items], **options)
    assert_rejected("'store' must be false", history, store=True, **options)


@use_apis("responses")
def test_responses_accepts_reasoning_after_a_changed_prefix(client, options, history):
    assert client.complete(history, **options | {"system": "Edited"}).text == "ok"


@use_apis("anthropic")
def test_anthropic_rejects_an_altered_or_moved_thinking_block(options, history, assert_rejected):
    prompt, message, result = history
    thinking, text, call = message["content"]
    for blocks in (
        [thinking | {"thinking": "Edited"}, text, call],
        [thinking | {"signature": "x" + thinking["signature"]}, text, call],
        [thinking | {"signature": ""}, text, call],
        [text, thinking, call],
    ):
        edited_history = [prompt, message | {"content": blocks}, result]
        assert_rejected("Invalid `signature`", edited_history, **options)


@use_apis("anthropic")
def test_anthropic_binds_a_thinking_block_to_its_prefix(client, options, history, assert_rejected):
    cached_options = {
        "system": [client.build_text("Be brief") | CACHE_CONTROL],
        "tools": [client.build_tool(**CACHE_CONTROL)],
    }
    cached_prompt = build_user_message([client.build_text("hi") | CACHE_CONTROL])
    assert client.complete([cached_prompt, *history[1:]], **cached_options).text == "ok"

    edited_history = [build_user_message("truncated"), *history[1:]]
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    headers = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    assert client.complete(edited_history, thinking=thinking, headers=headers, **options).text
    assert_rejected("block_binding", edited_history, thinking=thinking, **options)
    assert_rejected("different conversation", edited_history, **options)
    for changes in ({"system": "Edited"}, {"tools": [client.build_tool("other")]}):
        assert_rejected("different conversation", history, **options | changes)
