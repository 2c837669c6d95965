"""The run page, on constructed events that the browser receives in place of the server's."""

import json

import pytest
from playwright.sync_api import expect

from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.transports.http.protojson import encode_message

pytestmark = pytest.mark.browser

RUN_ID = "0123456789abcdef0123"
RUN_STARTED = {
    "team": "office",
    "pattern": "review-loop",
    "task": "Work",
    "team_json": json.dumps({"agents": {"clerk": {}}}),
    "limits": {"seconds": 600, "turns": 10, "tokens": 1000},
}
TURN_KEY = "requirements"


class ConstructedRun:
    """Serves a run's state and events to the page, and records the page's POST requests."""

    def __init__(self, console):
        self._events, self._run, self.requests = [], pb.Run(id=RUN_ID), []
        self.add_events({"turn": "", "run_started": RUN_STARTED})
        self.add_events({"turn_started": {"agent": "clerk", "uses_model": True}})
        console.page.route(f"**/v1/runs/{RUN_ID}**", self._handle_request)
        console.page.route(f"**/v1/runs/{RUN_ID}/*", self._handle_request)

    def add_events(self, *payloads, **run_fields):
        for payload in payloads:
            event = pb.Event(**{"number": len(self._events) + 1, "turn": TURN_KEY} | payload)
            event.time.GetCurrentTime()
            self._events.append(event)
        self._run = pb.Run(id=RUN_ID, last_event=len(self._events), **run_fields)

    def _handle_request(self, route):
        request, body = route.request, encode_message(self._run)
        if request.method == "POST":
            self.requests.append((request.url.rpartition("/")[2], request.post_data_json))
        elif "/events" in request.url:
            events = self._events[int(request.url.rpartition("after=")[2]) :]
            frames = [b"data: %b\n\n" % encode_message(event) for event in events]
            body = b"".join(frames) + b"event: run\ndata: %b\n\n" % body
        route.fulfill(body=body)


@pytest.fixture
def run(console):
    return ConstructedRun(console)


def end_run(run, state, stop_reason, **run_fields):
    fields = {"state": f"RUN_STATE_{state}", "stop_reason": f"STOP_REASON_{stop_reason}"}
    run.add_events({"turn": "", "run_ended": fields}, **fields, **run_fields)


def test_only_the_latest_question_of_a_turn_or_sign_off_is_shown_and_named(console, run):
    choices = {"choices": ["approve", "deny"]}
    call = {"id": "c1", "name": "refund", "arguments": "{}"}
    approval = {"kind": pb.QUESTION_KIND_APPROVAL, "call": call, **choices}
    sign_off = {"kind": pb.QUESTION_KIND_SIGN_OFF, **choices}
    run.add_events(
        {"asked": approval | {"id": "q1"}},
        {"turn": "", "answered": {"question_id": "q1", "text": "approve", "by": "ada"}},
        {"turn": f"{TURN_KEY}#sign-off", "asked": sign_off | {"id": "q2"}},
        {"turn": "", "answered": {"question_id": "q2", "text": "approve", "by": "ada"}},
        {"asked": approval | {"id": "q3", "text": "Replaced"}},
        {"asked": approval | {"id": "q4", "text": "Its config changed"}},
        {"turn": f"{TURN_KEY}#sign-off", "asked": sign_off | {"id": "q5"}},
        {"turn": "", "run_waiting": {}},
        state=pb.RUN_STATE_WAITING,
    )
    console.open_run(RUN_ID)
    cards = console.page.locator("form.question")
    expect(cards).to_contain_text(["Its config changed", "Sign-off needed"])
    expect(cards).to_have_count(2)
    expect(console.page.locator("main")).not_to_contain_text("ada")
    with console.page.expect_response("**/answer"):
        cards.first.get_by_role("button", name="Approve").click()
    assert run.requests == [("answer", {"comment": "", "text": "approve", "questionId": "q4"})]


def test_a_run_at_its_limit_is_resumed_with_a_new_budget(console, run):
    end_run(run, "ESCALATED", "TOKEN_LIMIT")
    console.open_run(RUN_ID)
    expect(console.page.get_by_label("More tokens")).to_have_value("1000")
    console.page.get_by_label("More tokens").fill("500")
    with console.page.expect_response("**/resume"):
        console.click_button("Resume")
    assert run.requests == [("resume", {"limits": {"tokens": 500}})]
    run.add_events({"turn": "", "run_resumed": {"limits": {"tokens": 1500}}})
    end_run(run, "ESCALATED", "NOT_APPROVED")
    expect(console.open_tab("Usage")).to_contain_text("0 of 1,500")
    expect(console.page.get_by_role("button", name="Resume")).to_have_count(0)


def test_changed_turns_revoked_calls_lost_usage_divergence_and_hints_are_shown(console, run):
    calls = [{"id": name, "name": name} for name in ("notify", "charge")]
    lost_call = {"usage": {"input_tokens": 40, "lost_calls": 1}}
    run.add_events(
        {"turn_retried": {"call": lost_call}},
        {"model_replied": {"tool_calls": calls}},
        *({"tool_started": call} for call in calls),
        {"tool_revoked": {"call_id": "notify"}},
        {"tool_finished": {"call_id": "charge", "name": "charge", "result": "charged"}},
        {"turn_changed": {"agent": "clerk"}},
    )
    end_run(run, "FAILED", "DIVERGED", hints=["Mark notify as concurrent."])
    console.open_run(RUN_ID)
    for text in ("notify did not start.", "charged", "Request changed"):
        expect(console.turn_panel).to_contain_text(text)
    for text in ("Restore the pattern", "Mark notify as concurrent."):
        expect(console.page.get_by_text(text)).to_be_visible()
    expect(console.page.get_by_role("button", name="Resume")).to_be_visible()
    expect(console.get_metric("Tokens")).to_have_text("≈ 40")
    expect(console.open_tab("Usage")).to_contain_text("an estimate for 1 lost model call.")


def test_a_model_failure_and_the_fallback_that_answered_are_shown(console, run):
    usage = {"model_calls": 1, "input_tokens": 20}
    fallback_call = {"model": "backup", "fallback_number": 1, "usage": usage}
    run.add_events(
        {"model_failed": {"message": "HTTP 503", "call": {"model": "primary", "usage": usage}}},
        {"turn_finished": {"text": "Done.", "call": fallback_call}},
    )
    end_run(run, "SUCCEEDED", "COMPLETED")
    console.open_run(RUN_ID)
    for text in ("primary failed", "HTTP 503", "Answered by backup (fallback 1)."):
        expect(console.turn_panel).to_contain_text(text)
    expect(console.get_metric("Tokens")).to_have_text("40")
