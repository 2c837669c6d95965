import json

from coterie.cli.output.event_formatter import EventFormatter
from coterie.cli.output.live_progress import _ProgressDisplay
from coterie.cli.output.terminal import render_plain_text
from coterie.v1 import run_pb2 as pb

APPROVAL = {"kind": pb.QUESTION_KIND_APPROVAL, "text": "May it?", "call": {"id": "c1"}}
SIGN_OFF = {"kind": pb.QUESTION_KIND_SIGN_OFF, "text": "The plan"}


def build_events(*payloads):
    first_payloads = [
        {"run_started": {"team_json": json.dumps({"agents": {"ann": {}, "bob": {}}})}, "turn": ""},
        {"turn_started": {"agent": "ann", "uses_model": True}},
    ]
    return [
        pb.Event(**{"number": number, "turn": "pay"} | payload)
        for number, payload in enumerate([*first_payloads, *payloads], 1)
    ]


def format_events(*payloads, verbose=False):
    formatter = EventFormatter(verbose=verbose, skipped_events=2)
    lines = (line for event in build_events(*payloads) for line in formatter.format_event(event))
    return [render_plain_text(line).strip() for line in lines]


def test_a_changed_turn_is_reported_and_takes_its_new_agent():
    assert format_events({"turn_changed": {"agent": "bob"}}) == [
        "bob ! the request of pay has changed; the turn keeps its stored events"
    ]


def test_a_revoked_call_is_named_among_concurrent_calls():
    assert format_events(
        {"tool_started": {"id": "c1", "name": "notify"}},
        {"tool_started": {"id": "c2", "name": "charge"}},
        {"tool_revoked": {"call_id": "c1"}},
        verbose=True,
    ) == [
        "ann · notify is about to run",
        "ann · charge is about to run",
        "ann ↻ notify did not start",
    ]


def test_the_live_status_lists_every_pending_call():
    display = _ProgressDisplay("run", EventFormatter())
    for event in build_events(
        *({"tool_started": {"id": name, "name": name}} for name in ("a", "b", "c", "d")),
        {"tool_finished": {"call_id": "c", "name": "c"}},
        {"tool_revoked": {"call_id": "a"}},
    ):
        display.add_event(event)
    assert display._render_status().renderables[0].plain.endswith("running b, d")


def test_a_repeated_question_is_marked():
    questions = [
        ("pay", APPROVAL),
        ("plan#sign-off", SIGN_OFF),
        ("pay", APPROVAL),
        ("plan#sign-off", SIGN_OFF),
        ("pay", APPROVAL | {"call": {"id": "c2"}}),
    ]
    payloads = [
        {"turn": key, "asked": question | {"id": f"q{number}"}}
        for number, (key, question) in enumerate(questions, 1)
    ]
    assert format_events(*payloads, verbose=True) == [
        "ann ? May it? (q1)",
        "? The plan (q2)",
        "ann ? May it? (q3, asked again)",
        "? The plan (q4, asked again)",
        "ann ? May it? (q5)",
    ]


def test_a_resume_shows_its_new_limits_once():
    limits = {"seconds": 90, "turns": 100, "tokens": 12_000, "cost": 0.5}
    payloads = [{"turn": "", "run_resumed": fields} for fields in ({"limits": limits}, {})]
    text = "· the run resumed; its limits are now 1 min 30 s, 100 turns, 12,000 tokens, $0.5000"
    assert format_events(*payloads) == [text]
    assert format_events(*payloads, verbose=True) == [text, "· the run resumed"]


def test_a_model_failure_and_the_fallback_that_answered_are_shown():
    usage = {"input_tokens": 5}
    fallback_call = {"model": "backup", "fallback_number": 2, "usage": usage}
    payloads = [
        {"model_failed": {"message": "HTTP 503", "call": {"model": "primary", "usage": usage}}},
        {"model_replied": {"text": "Checking.", "call": fallback_call}},
        {"turn_finished": {"text": "Paid.", "call": fallback_call}},
    ]
    assert format_events(*payloads) == [
        "ann ↻ primary failed: HTTP 503",
        "ann · answered by backup (fallback 2)",
        "ann · Checking.",
        "ann · answered by backup (fallback 2)",
        "ann ✓ pay · 0 ms  Paid.",
    ]
    display = _ProgressDisplay("run", EventFormatter())
    for event in build_events(*payloads):
        display.add_event(event)
    assert display._render_status().renderables[-1].plain.endswith("15 tokens")
