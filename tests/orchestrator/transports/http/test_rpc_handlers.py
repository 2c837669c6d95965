"""The RPCs of a running orchestrator, called over HTTP."""

import json
from urllib.parse import quote

import pytest
from google.protobuf import json_format

from coterie.testing import Call, Held, HttpError
from coterie.v1 import run_pb2
from tests.support.http_client import expect_error, expect_json
from tests.support.office_team import ECHO_GRAPH

SUCCEEDED = "RUN_STATE_SUCCEEDED"


def test_start_run_returns_201_before_the_model_replies(http, model, stack):
    held_reply = Held("Hello.")
    model.expect("Greet me", reply=held_reply)
    response = http.post("/v1/runs", json={"team": "office", "task": "Greet me"})
    run = expect_json(response, 201)
    assert (run["state"], run["answer"]) == ("RUN_STATE_RUNNING", "")
    assert expect_json(http.get(response.headers["Location"]))["id"] == run["id"]
    held_reply.release()
    ended_run = http.wait_for_run(run)
    assert (ended_run["state"], ended_run["answer"]) == (SUCCEEDED, "Hello.")
    assert json_format.ParseDict(ended_run, run_pb2.Run()) == stack.client().get(run["id"])


@pytest.mark.parametrize("graph", [ECHO_GRAPH, json.dumps(ECHO_GRAPH)], ids=["object", "text"])
def test_a_graph_keeps_its_large_integers(http, graph):
    assert json.loads(http.run_task(graph=graph)["outputs"]["only"])["echo"] == {"number": 2**64}


def test_a_request_id_makes_a_retry_safe_in_either_spelling(http):
    first = http.run_task(graph=ECHO_GRAPH, requestId="once")
    assert http.run_task(graph=ECHO_GRAPH, request_id="once")["id"] == first["id"]
    conflicting_request = {"team": "office", "task": "Other work", "requestId": "once"}
    assert first["id"] in expect_error(http.post("/v1/runs", json=conflicting_request), 409)


def test_the_run_continues_the_callers_trace(http):
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    headers = {"traceparent": f"00-{trace_id}-b7ad6b7169203331-01"}
    response = http.post("/v1/runs", json={"team": "office", "graph": ECHO_GRAPH}, headers=headers)
    assert expect_json(response, 201)["traceId"] == trace_id


def test_a_run_is_answered_forked_cancelled_and_deleted(http, model):
    model.expect("Refund", reply=Call("refund", invoice="A1"))
    model.expect("refunded A1", reply="Refunded.")
    run = http.run_task("Refund A1")
    path = f"/v1/runs/{run['id']}"
    assert run["questions"][0]["choices"] == ["approve", "deny"]
    assert "approve" in expect_error(http.post(f"{path}/answer", json={"text": "maybe"}), 400)
    expect_json(http.post(f"{path}/answer", json={"text": "approve"}))
    assert http.wait_for_run(run)["answer"] == "Refunded."

    response = http.post(f"{path}/fork", json={"at": run["lastEvent"]})
    fork = http.wait_for_run(expect_json(response, 201))
    assert (fork["forkedFrom"], fork["state"]) == (run["id"], "RUN_STATE_WAITING")
    fork_path = response.headers["Location"]
    assert fork_path == f"/v1/runs/{fork['id']}"
    assert expect_json(http.post(f"{fork_path}/cancel"))["state"] == "RUN_STATE_CANCELLED"
    assert "cancelled" in expect_error(http.post(f"{fork_path}/resume"), 409)
    assert expect_json(http.delete(fork_path)) == {}
    expect_error(http.get(fork_path), 404)


def test_a_failed_run_is_resumed_and_followed_up(http, model):
    model.expect("Count", reply=HttpError(401))
    run = http.run_task("Count to two")
    assert run["state"] == "RUN_STATE_FAILED"
    model.expect("Count", reply="One, two.")
    expect_json(http.post(f"/v1/runs/{run['id']}/resume"))
    assert http.wait_for_run(run)["state"] == SUCCEEDED
    model.expect("One, two.", "Go on", reply="Three.")
    assert http.run_task("Go on", afterRun=run["id"])["answer"] == "Three."


def test_runs_are_paginated_and_filtered(http):
    older_id, newer_id = (http.run_task(graph=ECHO_GRAPH)["id"] for _ in range(2))

    def list_page(**query):
        response_body = expect_json(http.get("/v1/runs", params={"pageSize": 1, **query}))
        return [run["id"] for run in response_body["runs"]], response_body["nextPageToken"]

    first, token = list_page(state=SUCCEEDED, team="office")
    assert (first, list_page(pageToken=token)[0]) == ([newer_id], [older_id])
    assert list_page(team="nobody") == list_page(state="RUN_STATE_ESCALATED") == ([], "")


def test_teams_are_listed_with_their_agents(http):
    (team,) = expect_json(http.get("/v1/teams?probe=true"))["teams"]
    clerk, echo = team["agents"]
    assert (clerk["healthy"], clerk["model"], echo["handler"]) == (True, "scripted", "echo")
    assert "refund" in clerk["tools"]


@pytest.mark.parametrize(
    ("name", "expected_filename"),
    [
        ("page.html", "page.html"),
        ("art/logo.svg", "logo.svg"),
        ("é; a=%41 {b}.html", "__ a__41 _b_.html"),
    ],
)
def test_a_download_cannot_run_script(http, model, name, expected_filename):
    text = "<script>alert(1)</script>"
    model.expect("Save", reply=Call("save", name=name, text=text))
    model.expect("Save", reply="Saved.")
    run = http.run_task("Save it")
    response = http.get(f"/v1/runs/{run['id']}/files/{quote(name)}")
    assert response.text == text
    assert response.headers["Content-Disposition"].startswith(
        f'attachment; filename="{expected_filename}";'
    )
    assert response.headers["Content-Security-Policy"] == "sandbox; default-src 'none'"
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert "no file" in expect_error(http.get(f"/v1/runs/{run['id']}/files/other"), 404)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_with_a_bom_and_crlf_line_endings_is_accepted(http, encoding):
    text = json.dumps(
        {"team": "office", "task": "é", "graph": ECHO_GRAPH}, indent=2, ensure_ascii=False
    )
    response = http.post("/v1/runs?wait=1", content=text.replace("\n", "\r\n").encode(encoding))
    assert (expect_json(response, 201)["task"], response.json()["state"]) == ("é", SUCCEEDED)
