"""`WatchRun` as server-sent events."""

import time

import pytest

from coterie.testing import Call, Held
from tests.support.http_client import HttpApiClient, expect_error, expect_json
from tests.support.office_team import ECHO_GRAPH


def test_a_stream_has_each_stored_event_and_then_the_run(http):
    run = http.run_task(graph=ECHO_GRAPH)
    stored_events = expect_json(http.get(f"/v1/runs/{run['id']}/journal"))["events"]
    with http.watch_run(run) as frames:
        *events, last_frame = frames
    assert events == [
        {"id": str(number), "data": event} for number, event in enumerate(stored_events, 1)
    ]
    assert last_frame == {"event": "run", "data": run}


def test_a_stream_resumes_from_the_last_event_id(http, model):
    held_reply = Held("\n\ndata: forged\u2028.", first="Live text")
    gate, received_ids = Held(held_reply), []
    model.expect("Speak", reply=gate)
    run = http.start_run("Speak")
    with http.watch_run(run, deltas=True) as frames:
        for frame in frames:
            if "turnStarted" in frame["data"]:
                gate.release()
            if "delta" in frame["data"]:
                break
            received_ids.append(frame["id"])
    assert (list(frame), frame["data"]["delta"]["text"]) == (["data"], "Live text")
    held_reply.release()
    with http.watch_run(run, headers={"Last-Event-ID": received_ids[-1]}, after=0) as frames:
        *remaining_frames, last_frame = frames
    numbers = [
        int(number) for number in (*received_ids, *(frame["id"] for frame in remaining_frames))
    ]
    assert numbers == list(range(1, last_frame["data"]["lastEvent"] + 1))
    assert last_frame["data"]["answer"].endswith("data: forged\u2028.")


@pytest.mark.faults
def test_an_idle_stream_has_heartbeats_and_ends_when_its_token_is_revoked(http, model, stack):
    model.expect("Ask", reply=Call("ask_user", question="Which?"))
    token = expect_json(http.post("/v1/tokens", json={"name": "brief"}))
    with HttpApiClient(stack, token["value"]) as client:
        run = client.run_task("Ask me")
        with client.watch_run(run, throughWaits=True, noEvents=True) as frames:
            heartbeat = next(frames)
            expect_json(http.delete("/v1/tokens/brief"))
            time.sleep(1.1)
            expect_json(http.post(f"/v1/runs/{run['id']}/cancel"))
            (error,) = frames
    assert heartbeat == {"": "heartbeat"}
    assert (error["event"], error["data"]["error"]["code"]) == ("error", 401)


def test_an_invalid_stream_request_gets_an_http_error_status(http):
    run = http.run_task(graph=ECHO_GRAPH)
    expect_error(http.get("/v1/runs/missing/events"), 404)
    response = http.get(f"/v1/runs/{run['id']}/events", headers={"Last-Event-ID": "x"})
    assert "after must be a 32-bit integer" in expect_error(response, 400)
