"""The console's view of each pattern."""

import re

import pytest
from playwright.sync_api import expect

from tests.orchestrator.console import scripted_runs
from tests.support.doc_examples import build_team_variant
from tests.support.fake_services import FakeOpenMeteo

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def stack(launch_http_server):
    sign_off_team = build_team_variant("solver", "signed", sign_off=True)
    with FakeOpenMeteo() as open_meteo:
        yield launch_http_server(
            "solver", "delivery", "trip", "toolbox", "panel", sign_off_team, **open_meteo.env
        )


@pytest.mark.parametrize(
    ("script_run", "tab", "expected_texts"),
    [
        (
            scripted_runs.script_plan_execute_run,
            "Plan",
            "Iteration 1|costs|Sent back|Costs alone|Iteration 2|after 1, 2|do_math|Approved",
        ),
        (
            scripted_runs.script_review_loop_run,
            "Cycles",
            "lower case|Cycle 1|test_slugs.py|Tests failed|Sent back|Cycle 2|Tests passed|Approved",
        ),
        (
            scripted_runs.script_magentic_run,
            "Ledger",
            "Fact sheet|Ticket prices|Swap the sailing|Round 1|Get the forecast.|Replanned|132 EUR"
            "|Round 2|Spend less.|Done|Summary",
        ),
        (scripted_runs.script_graph_run, "Graph", "3 done|sample|total|chart"),
        (
            scripted_runs.script_discussion_run,
            "Discussion",
            "Round 1|rested|skeptic|chose|Round 2|That is fair",
        ),
    ],
    ids=["plan-execute", "review-loop", "magentic", "graph", "discussion"],
)
def test_each_pattern_has_its_view_and_fits_a_phone(
    console, stack, model, script_run, tab, expected_texts
):
    run = stack.client().run(**script_run(model))
    console.open_run(run.id)
    console.expect_state("Succeeded")
    expected_pattern = ".*".join(map(re.escape, expected_texts.split("|")))
    expect(console.open_tab(tab)).to_contain_text(re.compile(expected_pattern, re.S))
    expect(console.open_tab("Usage").locator("tfoot")).to_contain_text(
        f"{run.usage.input_tokens:,}"
    )
    console.page.set_viewport_size({"width": 360, "height": 800})
    for name in (tab, "Turns", "Files", "Usage"):
        expect(console.open_tab(name)).to_be_visible()
        assert console.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name


def test_a_chart_is_shown(console):
    console.page.get_by_role("radio", name="toolbox").check()
    expect(console.page.get_by_label("Graph", exact=True)).to_be_visible()
    console.start_run("Sales")
    expect(console.answer_panel.get_by_role("img")).to_have_js_property("naturalWidth", 800)


def test_a_graph_shows_what_failed_and_what_was_skipped(console, stack):
    nodes = [
        {"id": "good", "agent": "sum", "inputs": {"numbers": [1]}},
        {"id": "bad", "agent": "sum", "inputs": {"numbers": "none"}},
        {"id": "last", "agent": "sum", "inputs": {"numbers": ["${good.sum}", "${bad.sum}"]}},
    ]
    console.open_run(stack.client().run("toolbox", "", graph={"nodes": nodes}).id)
    for name, state in {"good": "done", "bad": "failed", "last": "skipped"}.items():
        expect(console.page.locator(".node", has_text=name)).to_have_attribute("data-state", state)
    expect(console.page.locator(".drawing > svg path")).to_have_count(2)
    expect(console.turn_panel).to_contain_text("should be a list of numbers")


def test_stalls_are_shown_and_a_limit_returns_the_best_partial_result(console, stack, model):
    assignments = [{"member": "events", "task": "Find a concert.", "needs": []}]
    stalled_judgement = {"reason": "No news.", "done": False, "progress": False, "looping": True}
    model.always("Make a plan", reply={"plan": ["Ask around."], "assignments": assignments})
    model.always("Judge the reports", reply=stalled_judgement | {"assignments": assignments})
    model.always(reply="Nothing is on.")
    console.open_run(stack.client().run("trip", "A night out", limits={"iterations": 1}).id)
    console.expect_state("Escalated")
    expect(console.answer_panel).to_contain_text("Best work so far")
    expect(console.open_tab("Ledger")).to_contain_text("Stall 1")


def test_a_plan_is_denied_and_the_next_one_signed_off(console, stack, model):
    for task, *expected_feedback in (("Guess it.",), ("Work it out.", "No guessing")):
        plan = {"steps": [{"executor": "executor", "task": task, "needs": []}]}
        model.expect("You are the planner", *expected_feedback, reply=plan)
    model.expect("Your step: Work it out.", reply="Four.")
    model.expect("You are the reviewer", reply={"answer": "Four.", "approved": True, "reason": ""})
    console.open_run(stack.client().run("signed", "What is two and two?").id)
    console.page.get_by_label("Comment").fill("No guessing")
    console.click_button("Deny")
    expect(console.page.get_by_role("form", name="Sign-off")).to_contain_text("Work it out.")
    console.click_button("Approve")
    console.expect_state("Succeeded")
    expect(console.open_tab("Plan")).to_contain_text(
        re.compile("Refused by admin.*Signed off by admin")
    )
