import json
import shutil

import pytest

from coterie.team import SHIPPED_TEAMS_DIRECTORY
from coterie.testing import Call, Held, HttpError, Say
from coterie.v1 import run_pb2 as pb
from tests.support.doc_examples import build_team_variant, load_documented_team
from tests.support.fake_services import FakeOpenMeteo
from tests.support.helpers import filter_notes

TASK = "Plan a family weekend in Barcelona for four, on 600 euros."
PLAN, REPLAN, JUDGE = "Make a plan", "make a new plan", "Judge the reports"
SUMMARY = "Write the final answer"
DONE = {"reason": "All is there.", "done": True, "progress": True, "looping": False}


def format_role_prompt(member):
    return f"You are the {member} specialist"


def build_assignment(member, task="Do your part.", needs=()):
    return {"member": member, "task": task, "needs": list(needs)}


def build_ledger(*assignments, plan="Ask the members."):
    return {"given": ["Four people"], "plan": [plan], "assignments": assignments}


def build_unfinished_judgement(*assignments, **overrides):
    return DONE | {"done": False, "assignments": assignments} | overrides


def build_budget_call(cost):
    return Call("total_budget", items=[{"name": "All", "cost": cost, "quantity": 4}], limit=600)


def expect_budget(model, cost, *phrases):
    model.expect(format_role_prompt("budget"), *phrases, reply=build_budget_call(cost))
    model.expect(format_role_prompt("budget"), reply=lambda request: request.tool_results[-1])


@pytest.fixture(scope="module")
def client(launch, tmp_path_factory):
    directory = tmp_path_factory.mktemp("studio")
    shutil.copytree(SHIPPED_TEAMS_DIRECTORY / "delivery" / "prompts", directory / "prompts")
    removed_agents = ["weather", "activities", "restaurants", "transport", "summarizer"]
    variant_settings = {
        "without": removed_agents,
        "members": ["events", "budget"],
        "summarizer": None,
        "replans": 1,
    }
    teams = [
        build_team_variant("trip", "small", **variant_settings),
        build_team_variant("trip", "signed", **variant_settings, sign_off=True),
    ]
    with FakeOpenMeteo() as meteo:
        studio = load_documented_team("magentic.md", directory)
        yield launch("trip", studio, *teams, environ=meteo.env).client()


def test_a_weekend_goes_over_budget_twice_and_ends_under_it(client, model):
    budget_assignment = build_assignment("budget", needs=["activities"])
    model.expect(
        PLAN,
        TASK,
        reply=build_ledger(
            build_assignment("weather"), build_assignment("activities"), budget_assignment
        ),
    )
    model.expect(format_role_prompt("weather"), reply=Call("weather", place="Barcelona"))
    model.expect(format_role_prompt("weather"), "14.5", reply="Clear, then wet.")
    model.expect(format_role_prompt("activities"), reply="A yacht, 200 each.")
    expect_budget(model, 200, "A yacht, 200 each.")
    model.expect(
        REPLAN,
        "200 over",
        "A yacht",
        reply=build_ledger(build_assignment("activities", "Less."), budget_assignment),
    )
    model.expect(
        format_role_prompt("activities"), "200 over", "Less.", reply="A theme park, 160 each."
    )
    expect_budget(model, 160, "A theme park, 160 each.")
    model.expect(
        REPLAN,
        "40 over",
        reply=build_ledger(build_assignment("activities", "Still less."), budget_assignment),
    )
    model.expect(format_role_prompt("activities"), "Still less.", reply="The beach, 130 each.")
    expect_budget(model, 130, "The beach, 130 each.")
    model.expect(JUDGE, reply=DONE)
    model.expect(SUMMARY, "Clear, then wet.", "Total: 520", reply="The beach, for 520 euros.")

    run = client.run("trip", TASK)

    assert (run.state, run.answer) == (pb.RUN_STATE_SUCCEEDED, "The beach, for 520 euros.")
    events = client.events(run.id)
    facts = {"given": ["Four people"], "look_up": [], "derive": [], "guessed": []}
    assert filter_notes(events, "ledger") == [{"facts": facts, "plan": ["Ask the members."]}]
    first, second = filter_notes(events, "replan")
    assert "Total: 800" in first["reason"]
    assert "Total: 640" in second["reason"]
    assert filter_notes(events, "judgement") == [DONE | {"assignments": [], "stalls": 0}]


def test_three_rounds_of_two_take_eight_sequential_calls_and_send_each_report_once(client, model):
    pairs = [("weather", "events"), ("activities", "restaurants"), ("transport", "budget")]
    reports = {member: f"[{member} says] ".ljust(1200, "x") for pair in pairs for member in pair}
    held_replies = {member: Held(report) for member, report in reports.items()}
    model.expect(PLAN, reply=build_ledger(*map(build_assignment, pairs[0])))
    model.expect(
        JUDGE,
        reply=build_unfinished_judgement(
            build_assignment("Activities "), build_assignment("restaurants"), done="false"
        ),
    )
    model.expect(
        JUDGE,
        reply=build_unfinished_judgement(
            build_assignment("transport", needs=["events"]), build_assignment("budget")
        ),
    )
    model.expect(JUDGE, reply=f"```json\n{json.dumps(DONE)}\n```")
    model.expect(SUMMARY, *reports.values(), reply="The plan.")
    for member in reports:
        model.expect(format_role_prompt(member), reply=held_replies[member])

    run = client.start("trip", TASK)
    for pair in pairs:
        assert all(held_replies[member].arrived.wait(30) for member in pair)
        for member in pair:
            held_replies[member].release()

    assert client.wait(run.id).usage.model_calls == 11
    visible_reports = {
        member: [name for name, report in reports.items() if report in request.text]
        for member in reports
        for request in model.requests
        if format_role_prompt(member) in request.system
    }
    assert (visible_reports["transport"], visible_reports["budget"]) == (
        ["events"],
        [*pairs[0], *pairs[1]],
    )
    assert (
        max(request.text.count(text) for request in model.requests for text in reports.values())
        == 1
    )
    assert sum(len(json.dumps(request.messages)) for request in model.requests) < 50_000


def test_repeated_assignments_stall_regardless_of_the_judgement(client, model):
    model.expect(
        PLAN, reply=build_ledger(build_assignment("events", "Look."), plan="The first way.")
    )
    model.always(format_role_prompt("events"), reply="Nothing found.")
    model.expect(
        JUDGE, reply=build_unfinished_judgement(build_assignment("events", " look")), times=4
    )
    model.expect(
        REPLAN,
        "The first way.",
        "Nothing found.",
        reply=build_ledger(build_assignment("events", "Look.")),
    )
    model.expect(SUMMARY, "The team stalled", reply="We found nothing.")

    run = client.run("small", TASK)

    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, pb.STOP_REASON_STALLED)
    assert run.answer == "We found nothing."
    events = client.events(run.id)
    assert [note["stalls"] for note in filter_notes(events, "judgement")] == [1, 2, 1, 2]
    assert len(filter_notes(events, "stall")) == 4


def test_only_the_reporting_member_can_clear_a_constraint(client, model):
    model.expect(PLAN, reply=build_ledger(build_assignment("budget")))
    expect_budget(model, 200)
    model.expect(REPLAN, reply=build_ledger(build_assignment("transport")))
    model.expect(
        format_role_prompt("transport"),
        reply=Call("report_constraint", name="budget", broken=False),
    )
    model.expect(format_role_prompt("transport"), reply="It is fine.")
    model.expect(JUDGE, "Broken constraints", reply=DONE)
    model.expect(SUMMARY, "200 over", reply="It costs too much.")
    run = client.run("trip", TASK, limits={"iterations": 2})
    assert run.state == pb.RUN_STATE_ESCALATED
    assert run.stop_reason == pb.STOP_REASON_CONSTRAINT_BROKEN
    assert "200 over" in run.detail


def test_a_constraint_stays_broken_if_the_report_is_truncated(client, model):
    model.expect(PLAN, reply=build_ledger(build_assignment("budget")))
    model.expect(format_role_prompt("budget"), reply=build_budget_call(200))
    model.always(format_role_prompt("budget"), reply=Say("It co", finish_reason="length"))
    model.expect(SUMMARY, "No usable report", reply="It costs too much.")
    run = client.run("small", TASK, limits={"iterations": 1})
    assert run.stop_reason == pb.STOP_REASON_CONSTRAINT_BROKEN


def test_reaching_the_round_limit_escalates(client, model):
    model.expect(
        PLAN,
        reply=build_ledger(build_assignment("events"), build_assignment("events", "And more.")),
    )
    model.expect(format_role_prompt("events"), reply="A parade.", times=2)
    model.expect(JUDGE, reply=build_unfinished_judgement(build_assignment("budget")))
    model.expect(SUMMARY, "not finished", reply="A parade, not yet priced.")
    run = client.run("small", TASK, limits={"iterations": 1})
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, pb.STOP_REASON_ROUND_LIMIT)


def test_a_limit_ends_the_run_with_the_reports(client, model):
    model.expect(PLAN, reply=build_ledger(build_assignment("events")))
    model.expect(format_role_prompt("events"), reply="A parade.")
    run = client.run("small", TASK, limits={"turns": 2})
    assert run.stop_reason == pb.STOP_REASON_TURN_LIMIT
    assert "A parade." in run.answer


def test_an_invalid_ledger_and_an_outage_can_be_resumed_and_followed_up(client, model):
    model.expect(PLAN, reply={"plan": ["Think."]}, times=3)
    run = client.run("small", TASK)
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_FAILED, pb.STOP_REASON_TURN_FAILED)

    model.expect(PLAN, reply=build_ledger(build_assignment("events"), build_assignment("budget")))
    model.expect(format_role_prompt("events"), reply="A parade at noon.")
    model.expect(format_role_prompt("budget"), reply=HttpError(401, "bad key"))
    assert client.wait(client.resume(run.id).id).state == pb.RUN_STATE_FAILED

    model.expect(format_role_prompt("budget"), reply="It is free.")
    model.expect(JUDGE, "A parade at noon.", "It is free.", reply=DONE)
    model.expect(SUMMARY, reply="See the parade.")
    assert client.wait(client.resume(run.id).id).answer == "See the parade."

    model.expect(
        "When?",
        "A parade at noon.",
        "See the parade.",
        reply=build_ledger(build_assignment("events")),
    )
    client.run("small", "When?", after=run.id, limits={"turns": 1})


@pytest.mark.parametrize("second_answer", ["approve", "deny"])
def test_a_denied_plan_is_returned_to_the_manager(client, model, second_answer):
    model.expect(PLAN, reply=build_ledger(build_assignment("events"), plan="Go to the opera."))
    run = client.run("signed", TASK)
    assert "Go to the opera." in run.questions[0].text

    model.expect(
        REPLAN,
        TASK,
        "No opera.",
        reply=build_ledger(build_assignment("events"), plan="See a match."),
    )
    client.answer(run.id, "deny", comment="No opera.")
    assert "See a match." in client.wait(run.id).questions[0].text

    if second_answer == "approve":
        model.expect(format_role_prompt("events"), reply="A match on Sunday.")
        model.expect(JUDGE, reply=DONE)
        model.expect(SUMMARY, reply="See the match.")
    client.answer(run.id, second_answer)
    expected_stop_reasons = {
        "approve": pb.STOP_REASON_COMPLETED,
        "deny": pb.STOP_REASON_NOT_APPROVED,
    }
    assert client.wait(run.id).stop_reason == expected_stop_reasons[second_answer]


def test_the_delivery_agents_work_as_members(client, model):
    chain = [build_assignment("analyst"), build_assignment("engineer", needs=["analyst"])]
    model.expect(
        PLAN, reply=build_ledger(*chain, build_assignment("owner", needs=["analyst", "engineer"]))
    )
    model.expect("You are the business analyst", reply="R1. It greets.")
    code = "### greet.py\n```python\nprint('Hi')\n```"
    model.expect("You are the software engineer", "R1. It greets.", reply=code)
    model.expect("You are the product owner", "R1. It greets.", code, reply="I approve.")
    model.expect(JUDGE, "I approve.", reply=DONE)
    model.expect(SUMMARY, reply="greet.py is approved.")
    run = client.run("studio", "Build a greeter")
    assert run.state == pb.RUN_STATE_SUCCEEDED
    assert client.file(run.id, "greet.py").content == b"print('Hi')\n"
