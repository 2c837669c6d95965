"""Custom tools: their schemas, invalid calls from a model, and journaled side effects."""

import json

import pytest

from coterie.testing import Call
from tests.support.helpers import filter_events


def test_a_schema_comes_from_the_type_hints(client, model):
    model.expect(reply=Call("ship", to={"city": "Oslo"}, speed="fast", boxes=[2, 3]))
    model.expect(reply=lambda request: request.last)
    run = client.run("desk", "Ship")
    assert json.loads(run.answer) == {"city": "Oslo", "speed": "fast", "weight": 5}
    functions = {
        tool["function"]["name"]: tool["function"] for tool in model.requests[0].body["tools"]
    }
    assert functions["ship"]["description"] == "Ship boxes."
    assert functions["ship"]["parameters"]["required"] == ["to", "speed"]
    assert functions["ship"]["parameters"]["properties"]["speed"]["enum"] == ["slow", "fast"]
    assert functions["pay"]["parameters"]["properties"].keys() == {"invoice"}


@pytest.mark.parametrize(
    ("call", "expected_error"),
    [
        (Call("lookup_v2", invoice="x"), "your tools are: pay, pay_briefly"),
        (Call("pay", invoice={"description": "x", "type": "str"}), "invoice: "),
        (Call("pay", '{"invoice": "x"'), "JSON"),
        (Call("pay", '{"invoice": "x"}{"invoice": "y"}'), "JSON"),
        (Call("pay", ""), "invoice: "),
        (Call("pay", "[]"), "wrong arguments"),
        (Call("refund", invoice="x", context={"folder": "/"}), "context: "),
        (Call("ship", to={"city": "Oslo"}, speed="warp"), "speed: "),
        (Call("ship", to={"city": "Atlantis"}, speed="slow"), "no such city"),
    ],
)
def test_an_invalid_call_returns_its_error_to_the_model_and_the_run_continues(
    client, tool_team, model, call, expected_error
):
    model.expect(reply=call)
    model.expect(expected_error, reply="I could not.")
    run = client.run("desk", "Try")
    assert run.answer == "I could not."
    (result,) = filter_events(client.events(run.id), "tool_finished")
    assert result.failed
    assert tool_team.read_log("x") == []


def test_each_side_effect_has_its_intent_journaled_first_and_a_unique_idempotency_key(
    client, tool_team, model
):
    model.expect(reply=[Call("pay", invoice="twice"), Call("pay", invoice="twice")])
    model.expect(reply="Paid.")
    run = client.run("desk", "Pay")
    kinds = [event.WhichOneof("kind") for event in client.events(run.id)]
    assert [kind for kind in kinds if "tool" in kind] == ["tool_started", "tool_finished"] * 2
    assert len(set(tool_team.read_log("twice"))) == 2
