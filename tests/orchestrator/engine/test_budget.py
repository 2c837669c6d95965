"""A run's limits on turns, tokens, cost and time."""

import pytest

from coterie.errors import Conflict, InvalidInput
from coterie.testing import Broken, Call, Held, HttpError, Say
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import filter_events, wait_until
from tests.support.tool_team import ToolTeam, build_chain_graph, build_node, kill_services

TOKEN_PRICE = 0.001
LARGE_REPLY = Say("Done.", input_tokens=9000, output_tokens=1000)


def count_tokens(usage):
    return usage.input_tokens + usage.output_tokens


def build_parallel_graph(node_count, task="Work"):
    nodes = [build_node(f"n{index}", task) for index in range(node_count)]
    return {"nodes": nodes, "concurrency": node_count}


class MeteredProvider:
    """Writes `output_tokens` unless `max_tokens` stops it, and counts what it would bill."""

    def __init__(self, output_tokens, max_accepted_cap=None):
        self.billed_tokens = 0
        self._output_tokens, self._max_accepted_cap = output_tokens, max_accepted_cap

    def build_reply(self, request):
        cap = request.body.get("max_tokens")
        if cap and self._max_accepted_cap and cap > self._max_accepted_cap:
            return HttpError(400, f"max_tokens is too large: {cap}. This model supports fewer.")
        input_tokens = (len(request.text) + len(str(request.body["tools"]))) // 4
        output_tokens = min(self._output_tokens, cap or self._output_tokens)
        self.billed_tokens += input_tokens + output_tokens
        finish_reason = "stop" if output_tokens == self._output_tokens else "length"
        return Say("Text.", (), finish_reason, input_tokens, output_tokens)


@pytest.mark.parametrize(
    ("limits", "stop_reason"),
    [
        ({"turns": 2}, pb.STOP_REASON_TURN_LIMIT),
        ({"tokens": 20_000}, pb.STOP_REASON_TOKEN_LIMIT),
        ({"cost": 15}, pb.STOP_REASON_COST_LIMIT),
    ],
)
def test_a_budget_ends_the_run_with_its_partial_outputs(client, model, limits, stop_reason):
    model.expect(reply=LARGE_REPLY, times=2)
    run = client.run("desk", graph=build_chain_graph("a", "b", "c"), limits=limits)
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, stop_reason)
    assert run.outputs.keys() == {"n0", "n1"}
    expected = pb.Usage(turns=2, model_calls=2, input_tokens=18_000, output_tokens=2000, cost=20)
    assert run.usage == run.usage_by_agent["clerk"] == expected

    (limit_name,) = limits
    with pytest.raises(Conflict, match=f"resume it with a new limits.{limit_name}"):
        client.resume(run.id)
    model.expect(reply=LARGE_REPLY)
    client.resume(run.id, limits=limits)
    assert client.wait(run.id).state == pb.RUN_STATE_SUCCEEDED


@pytest.mark.parametrize(
    ("limit_name", "stop_reason"),
    [("tokens", pb.STOP_REASON_TOKEN_LIMIT), ("cost", pb.STOP_REASON_COST_LIMIT)],
)
@pytest.mark.parametrize(
    ("node_count", "task_length", "output_tokens", "token_limit"),
    [
        (16, 1, 8000, 10_000),
        pytest.param(100, 1, 8000, 100_000, marks=pytest.mark.faults),
        pytest.param(100, 1, 500, 50_000, marks=pytest.mark.faults),
        pytest.param(100, 40_000, 50, 300_000, marks=pytest.mark.faults),
    ],
)
def test_parallel_calls_stay_within_the_limit(
    client, model, limit_name, stop_reason, node_count, task_length, output_tokens, token_limit
):
    provider = MeteredProvider(output_tokens)
    model.always(reply=provider.build_reply, delay=0.02)
    limit = token_limit if limit_name == "tokens" else token_limit * TOKEN_PRICE
    graph = build_parallel_graph(node_count, "x" * task_length)
    run = client.run("desk", graph=graph, limits={limit_name: limit})
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, stop_reason)
    assert 0.8 * token_limit < provider.billed_tokens == count_tokens(run.usage) <= token_limit
    assert run.outputs


def test_a_run_far_from_its_limits_makes_all_its_calls_at_once(client, model):
    model.always(reply=(held_reply := Held("Done.")))
    run = client.start("desk", graph=build_parallel_graph(100))
    wait_until(lambda: len(model.requests) == 100)
    held_reply.release()
    assert client.wait(run.id).state == pb.RUN_STATE_SUCCEEDED
    assert len(model.requests) == 100


@pytest.mark.parametrize(("node_count", "output_tokens"), [(100, 6500), (16, 35_000)])
def test_a_run_that_fits_in_its_budget_has_no_reply_truncated(
    client, model, node_count, output_tokens
):
    model.always(reply=MeteredProvider(output_tokens).build_reply)
    run = client.run("desk", graph=build_parallel_graph(node_count))
    assert (run.state, run.usage.model_calls) == (pb.RUN_STATE_SUCCEEDED, node_count)


def test_a_tool_call_does_not_hold_budget_that_other_turns_wait_for(client, tool_team, model):
    tool_team.block_calls("shared")
    call = Call("read", invoice="shared")
    model.always(reply=lambda request: "Done." if request.tool_results else call)
    run = client.start("desk", graph=build_parallel_graph(8), limits={"tokens": 15_000})
    wait_until(lambda: len(tool_team.read_log("shared")) == 8)
    tool_team.unblock_calls("shared")
    assert client.wait(run.id).state == pb.RUN_STATE_SUCCEEDED


def test_a_reply_that_exceeds_its_share_is_requested_again_with_more(client, model):
    model.always("Long", reply=MeteredProvider(100_000).build_reply)
    model.always(reply="Short.")
    graph = build_parallel_graph(16)
    graph["nodes"][0]["inputs"]["task"] = "Long"
    run = client.run("desk", graph=graph)
    assert (run.state, run.usage.model_calls) == (pb.RUN_STATE_SUCCEEDED, 17)


@pytest.mark.faults
def test_a_cap_above_the_models_own_limit_is_omitted(launch, model, tmp_path):
    client = launch(ToolTeam(tmp_path).team_file).client()
    model.always(reply=MeteredProvider(100, max_accepted_cap=8192).build_reply)
    request_counts = []
    for _ in range(2):
        assert client.run("desk", graph=build_parallel_graph(8)).state == pb.RUN_STATE_SUCCEEDED
        request_counts.append(len(model.requests))
    assert request_counts[1] - request_counts[0] == 8 < request_counts[0]


@pytest.mark.parametrize(
    ("word", "word_count", "limits"), [("four", 1_000_000, {}), ("7919,", 4000, {"tokens": 10_000})]
)
def test_an_input_that_exceeds_the_budget_is_never_sent(client, model, word, word_count, limits):
    run = client.run("desk", word * word_count, limits=limits)
    assert (run.stop_reason, count_tokens(run.usage)) == (pb.STOP_REASON_TOKEN_LIMIT, 0)
    assert "The input of turn only is estimated at" in run.detail


@pytest.mark.faults
def test_an_unpriced_model_is_not_called_under_a_cost_limit(launch, model, tmp_path):
    client = launch(ToolTeam(tmp_path, model={}).team_file).client()
    run = client.run("desk", "Work", limits={"cost": 0.1})
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, pb.STOP_REASON_COST_LIMIT)
    assert "model.prices" in run.detail


def test_a_run_that_a_provider_took_over_its_limit_does_not_succeed(client, model):
    model.expect(reply=LARGE_REPLY)
    run = client.run("desk", "Work", limits={"tokens": 5000})
    assert (run.state, run.answer) == (pb.RUN_STATE_ESCALATED, "Done.")


@pytest.mark.parametrize(
    "cause",
    [
        "broken stream",
        "timeout",
        "cancel",
        pytest.param("desk/clerk", marks=pytest.mark.faults),
        pytest.param("orchestrator", marks=pytest.mark.faults),
    ],
)
def test_a_lost_call_is_counted_by_estimate(stack, client, model, cause):
    held_reply = Held(first="word" * 500)
    model.expect(reply=Broken("") if cause == "broken stream" else held_reply)
    model.always(reply=Say("Done.", input_tokens=1, output_tokens=1))
    timeout = {"timeout_seconds": 0.5, "max_retries": 1} if cause == "timeout" else {}
    run = client.start("desk", graph={"nodes": [build_node("a", "four" * 10_000, **timeout)]})
    if cause not in ("broken stream", "timeout"):
        assert held_reply.arrived.wait(30)
        wait_until(lambda: filter_events(client.events(run.id), "turn_started"))
        client.cancel(run.id) if cause == "cancel" else kill_services(stack, cause)
    usage = client.wait(run.id).usage
    assert usage.lost_calls == 1
    assert 10_000 < usage.input_tokens < 11_000
    assert usage.output_tokens >= (500 if cause == "timeout" else 0)
    assert usage.cost == pytest.approx(count_tokens(usage) * TOKEN_PRICE)


def test_a_budget_is_enforced_across_a_restart(stack, client, model):
    model.expect("first", reply=LARGE_REPLY)
    model.expect("second", reply=(held_reply := Held()))
    run = client.start(
        "desk", graph=build_chain_graph("first", "second", "third"), limits={"tokens": 20_000}
    )
    assert held_reply.arrived.wait(30)
    model.expect("second", reply=LARGE_REPLY)
    kill_services(stack, "orchestrator")
    assert client.wait(run.id).stop_reason == pb.STOP_REASON_TOKEN_LIMIT


@pytest.mark.parametrize("limits", [{"tokens": 25_000}, {"cost": 25}])
def test_a_budget_stops_a_turn_that_keeps_calling_tools(client, model, limits):
    call = Call("read", invoice="loop")
    model.always(reply=Say(calls=[call], input_tokens=9000, output_tokens=1000))
    run = client.run("desk", "Read on", limits=limits)
    assert run.state == pb.RUN_STATE_ESCALATED
    assert len(filter_events(client.events(run.id), "tool_finished")) == 2
    assert len(model.requests) == run.usage.model_calls == 3


def test_the_default_limits_stop_a_model_that_calls_tools_forever(client, model):
    model.always(reply=Call("read", invoice="endless"))
    run = client.run("desk", "Read on")
    assert run.state == pb.RUN_STATE_FAILED
    assert len(filter_events(client.events(run.id), "tool_finished")) == 10


def test_the_time_limit_cancels_a_request_and_the_run_can_be_resumed(client, model):
    model.expect(reply=(held_reply := Held()))
    run = client.run("desk", "Think", limits={"seconds": 0.7})
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, pb.STOP_REASON_TIME_LIMIT)
    assert held_reply.hung_up.wait(30)
    assert run.usage.lost_calls == 1

    with pytest.raises(InvalidInput, match="the team's limit is 600"):
        client.resume(run.id, limits={"seconds": 601})
    model.expect(reply="Thought.")
    client.resume(run.id)
    assert client.wait(run.id).answer == "Thought."
    (resumed,) = filter_events(client.events(run.id), "run_resumed")
    assert resumed.limits.seconds == pytest.approx(run.running_seconds + 600)
