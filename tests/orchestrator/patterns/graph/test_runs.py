import json

import pytest

from coterie.errors import InvalidInput
from coterie.testing import Held, HttpError
from coterie.v1 import run_pb2 as pb
from tests.support.doc_examples import load_documented_team, read_example
from tests.support.fake_services import FakeResponse, FakeSite
from tests.support.helpers import filter_notes, wait_until, write_team


def build_node(node_id, agent="echo", **inputs):
    return {"id": node_id, "agent": agent, "inputs": inputs}


def parse_outputs(run):
    return {node_id: json.loads(output) for node_id, output in run.outputs.items()}


def measure_peak_concurrency(events):
    deltas = [event.HasField("turn_started") - event.HasField("turn_finished") for event in events]
    return max(sum(deltas[:end]) for end in range(len(deltas)))


@pytest.fixture(scope="module")
def site():
    with FakeSite({"/": FakeResponse("Hello, graph.")}) as site:
        yield site


@pytest.fixture(scope="module")
def client(launch, tmp_path_factory):
    directory = tmp_path_factory.mktemp("graphs")
    fetcher = {"name": "data_fetcher", "config": {"allow_hosts": ["127.0.0.1"]}}
    agents = {
        "echo": {"handler": "echo"},
        "sum": {"handler": "sum"},
        "http_get": {"handler": "http_get", "tools": [fetcher]},
        "writer": {"instructions": "You write."},
    }
    local_team = write_team(
        directory, "local", agents=agents, pattern={"kind": "graph", "concurrency": 3}
    )
    return launch("toolbox", local_team, load_documented_team("graph.md", directory)).client()


def test_the_documented_request_runs_unmodified(client, site):
    graph = read_example("graph.md", "json").replace("https://example.com", site.url)
    run = client.run("local", graph=graph)
    assert run.state == pb.RUN_STATE_SUCCEEDED
    a, b, c = (parse_outputs(run)[node_id] for node_id in "ABC")
    assert (a, b) == ({"echo": {"msg": "hi"}, "params": {}}, {"sum": 10, "params": {}})
    assert (c["status"], c["length"], c["body"]) == (200, 13, "Hello, graph.")
    assert json.loads(run.answer) == {"C": c}
    (graph_note,) = filter_notes(client.events(run.id), "graph")
    assert graph_note["nodes"][2] == {"id": "C", "agent": "http_get", "needs": ["A", "B"]}

    request_count = len(site.requests)
    assert "not a public address" in client.run("toolbox", graph=graph).detail
    assert len(site.requests) == request_count


def test_a_team_files_graph_passes_outputs_to_a_model_and_supports_follow_ups(client, model):
    model.expect("Report the sales.", "## total\n200", reply="Sales were 200.")
    run = client.run("report", "Report the sales.")
    assert run.answer == "Sales were 200."
    model.expect("Sales were 200.", "In French.", reply="Ventes : 200.")
    assert client.run("report", "In French.", after=run.id).answer == "Ventes : 200."


@pytest.mark.parametrize("task", ["", "Sales in ${total.sum}"])
def test_the_toolbox_runs_without_a_graph(client, task):
    run = client.run("toolbox", task)
    assert parse_outputs(run)["total"]["sum"] == 70
    svg = client.file(run.id, parse_outputs(run)["chart"]["file"]).content.decode()
    assert "<svg" in svg
    assert task in svg


def test_params_and_lower_tool_limits_reach_the_handler(client, site):
    tools = [{"name": "data_fetcher", "config": {"max_bytes": 5}}]
    nodes = [
        build_node("a", {"name": "echo", "params": {"of": "${task}"}}),
        build_node("b", {"name": "http_get", "tools": tools}, url=site.url),
    ]
    run = client.run("local", "mine", graph={"nodes": nodes})
    assert parse_outputs(run) == {"a": {"echo": {}, "params": {"of": "mine"}}}
    assert "5 bytes" in run.detail


def test_a_node_does_not_wait_for_an_unrelated_one(client, model):
    slow_reply = Held("Late.")
    model.expect("Take your time.", reply=slow_reply)
    nodes = [
        build_node("b", "writer"),
        build_node("a"),
        build_node("c", x="${a}"),
        build_node("d", x="${b.text}"),
    ]
    run = client.start("local", "Take your time.", graph={"nodes": nodes})
    wait_until(
        lambda: any(
            event.turn == "c" and event.HasField("turn_finished") for event in client.events(run.id)
        )
    )
    slow_reply.release()
    assert list(json.loads(client.wait(run.id).answer)) == ["c", "d"]


@pytest.mark.parametrize(
    ("team", "requested", "expected"), [("local", 2, 2), ("local", 99, 3), ("toolbox", 20, 20)]
)
def test_concurrency_is_limited_and_a_request_cannot_raise_the_team_limit(
    client, team, requested, expected
):
    run = client.run(
        team, graph={"concurrency": requested, "nodes": [build_node(index) for index in range(30)]}
    )
    assert (len(run.outputs), measure_peak_concurrency(client.events(run.id))) == (30, expected)


def test_a_node_is_retried_after_its_timeout(client, model):
    model.expect(reply=Held())
    model.always(reply="In time.")
    nodes = [build_node("a", "writer") | {"timeout_seconds": 2, "max_retries": 3}]
    assert client.run("local", "Go.", graph={"nodes": nodes}).answer == "In time."


def test_a_failed_node_skips_its_dependents_and_is_resumed_alone(client, model):
    model.expect("One.", reply=HttpError(401, "bad key"))
    model.expect("Two.", reply="Kept.")
    nodes = [build_node("bad", "writer", task="One."), build_node("good", "writer", task="Two.")]
    nodes += [build_node("child", x="${good} ${bad.text}"), build_node("grandchild", x="${child}")]

    run = client.run("local", graph={"nodes": nodes})

    assert (run.state, run.stop_reason) == (pb.RUN_STATE_FAILED, pb.STOP_REASON_NODE_FAILED)
    assert run.detail.startswith("Failed: bad (agent writer: ")
    assert run.detail.endswith("Skipped: child, grandchild.")
    assert parse_outputs(run) == {"good": {"text": "Kept."}}
    assert filter_notes(client.events(run.id), "skipped") == [{"because": "bad failed"}] * 2

    model.expect("One.", reply="Fixed.")
    run = client.wait(client.resume(run.id).id)
    assert (run.state, len(run.outputs)) == (pb.RUN_STATE_SUCCEEDED, 4)


def test_a_missing_key_fails_its_node(client):
    run = client.run("local", graph={"nodes": [build_node("a"), build_node("b", x="${a.text}")]})
    assert run.stop_reason == pb.STOP_REASON_NODE_FAILED
    assert "b (${a.text}: there is no 'text' in a mapping of echo, params)" in run.detail


def test_a_time_limit_stops_the_nodes_and_keeps_finished_outputs(client, model):
    held_reply = Held()
    model.expect(reply=held_reply)
    nodes = [build_node("a"), build_node("b", "writer")]
    run = client.run("local", "Go.", graph={"nodes": nodes}, limits={"seconds": 2})
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, pb.STOP_REASON_TIME_LIMIT)
    assert list(run.outputs) == ["a"]
    assert held_reply.hung_up.wait(30)


def test_a_chain_is_not_bound_by_the_recursion_limit(client):
    chain = [build_node(index, n=f"${{{index - 1}.echo.n}}") for index in range(1, 1100)]
    run = client.run("toolbox", graph={"nodes": [*reversed(chain), build_node(0, n=7)]})
    assert json.loads(run.answer) == {"1099": {"echo": {"n": 7}, "params": {}}}


@pytest.mark.parametrize(
    ("graph", "message"), [("", "has no nodes"), ({"nodes": [build_node("a", x="${a}")]}, "cycle")]
)
def test_an_invalid_or_missing_graph_is_rejected_before_a_run_starts(client, graph, message):
    with pytest.raises(InvalidInput, match=message):
        client.start("local", graph=graph)
