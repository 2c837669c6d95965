"""End-to-end tests of the console in Chromium."""

import json
import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from coterie.testing import Call, Held, HttpError, Say
from tests.orchestrator.console.console_page import ConsolePage
from tests.support.fake_services import FakeSite
from tests.support.http_client import expect_json
from tests.support.office_team import ECHO_GRAPH
from tests.support.tool_team import build_chain_graph, build_node, kill_services

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def stack(launch_http_server, office_team):
    return launch_http_server(office_team, "toolbox", COTERIE_JAEGER_URL="http://jaeger.test")


def release_when_subscribed(console, gate):
    """Deltas reach only current subscribers, so hold the model's reply until the page is one."""
    expect(console.turn_panel.get_by_label("Working")).to_be_visible()
    gate.release()


def test_the_link_that_coterie_up_prints_signs_in(browser, tmp_path):
    command = [sys.executable, "-m", "coterie", "up", "toolbox"]
    address_options = ["--grpc=127.0.0.1:0", "--http=127.0.0.1:0"]
    environ = os.environ | {"COTERIE_HOME": str(tmp_path)}
    with (
        subprocess.Popen(
            [*command, *address_options], env=environ, stdout=subprocess.PIPE, text=True
        ) as process,
        browser.new_page() as page,
    ):
        try:
            page.goto(next(line for line in process.stdout if "#token=" in line).split()[-1])
            expect(page.get_by_role("heading", name="toolbox")).to_be_visible()
            assert "token" not in page.url
        finally:
            process.terminate()


def test_a_run_is_started_watched_and_approved(console, model, http):
    page = console.page
    expect(page.locator(".agents li", has_text="clerk")).to_contain_text(
        re.compile("Ready.*scripted.*refund")
    )
    console.click_button("Test the models")
    expect(page.get_by_text("Model answers")).to_be_visible()
    tool_call_reply = Say(calls=[Call("refund", invoice="A1")], input_tokens=100, output_tokens=20)
    remaining_text = Held(
        Say(" is **back**.", input_tokens=200, output_tokens=10), first="The money"
    )
    gate = Held(remaining_text)
    model.expect("Refund A1", reply=tool_call_reply)
    model.expect("refunded A1", reply=gate)

    console.start_run("Refund A1")

    console.expect_state("Waiting")
    expect(page.get_by_role("form", name="Approval needed")).to_contain_text('"invoice": "A1"')
    expect(page).to_have_title(re.compile("Needs you"))
    expect(console.get_metric("Tokens")).to_have_text("120")
    console.click_button("Approve")
    expect(console.turn_panel).to_contain_text("refunded A1")
    release_when_subscribed(console, gate)
    expect(console.turn_panel).to_contain_text("The money")
    expect(page.locator(".lane", has_text="clerk").locator("[data-state=running]")).to_be_visible()
    remaining_text.release()
    console.expect_state("Succeeded")
    expect(console.answer_panel.locator("strong")).to_have_text("back")
    expect(console.get_metric("Tokens")).to_have_text("330")
    expect(console.get_metric("Cost")).to_have_text("$0.33")
    trace_id = expect_json(http.get(f"/v1/runs/{page.url.split('/')[-1]}"))["traceId"]
    expect(page.get_by_role("link", name="Trace")).to_have_attribute(
        "href", f"http://jaeger.test/trace/{trace_id}"
    )


def test_a_reload_during_a_run_restores_the_page(console, model, http):
    remaining_text = Held(" and the end.", first="The beginning")
    gate = Held(remaining_text)
    model.expect("First", reply=Call("save", name="a.txt", text="Kept text"))
    model.expect("First", reply="Saved.")
    model.expect("Second", reply=gate)
    run = http.start_run(graph=build_chain_graph("First", "Second"))
    console.open_run(run["id"], "?tab=turns")
    expect(console.turn_panel).to_contain_text("n1")
    release_when_subscribed(console, gate)
    rows = console.page.get_by_role("tabpanel")
    expect(rows).to_contain_text("The beginning")
    text_before_reload = rows.inner_text(), console.get_metric("Tokens").inner_text()

    console.page.reload()

    expect(console.turn_panel).to_contain_text("The beginning")
    assert (rows.inner_text(), console.get_metric("Tokens").inner_text()) == text_before_reload
    remaining_text.release()
    expect(console.answer_panel).to_contain_text("The beginning and the end.")
    console.page.keyboard.press("k")
    expect(console.turn_panel.locator(".result")).to_have_text("Kept text")


def test_the_page_recovers_from_an_orchestrator_crash(console, model, stack):
    interrupted_reply = Held()
    model.expect("Hold on", reply=interrupted_reply)
    model.expect("Hold on", reply="Back again.")
    console.start_run("Hold on")
    expect(console.turn_panel.get_by_label("Working")).to_be_visible()
    assert interrupted_reply.arrived.wait(30)
    kill_services(stack, "orchestrator")
    expect(console.answer_panel).to_contain_text("Back again.")
    expect(console.get_metric("Turns")).to_have_text("1")


def test_a_lost_connection_is_reported_until_it_is_restored(console):
    page = console.page
    page.context.set_offline(True)
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_text("Connection lost")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_text("The orchestrator does not answer.")
    page.context.set_offline(False)
    expect(page.get_by_text("Connection lost")).to_be_hidden()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_hostile_markup_is_escaped_and_loads_nothing(browser, stack, model):
    with FakeSite({}) as site, browser.new_context(bypass_csp=True) as context:
        # The content security policy is bypassed, to test that escaping alone is sufficient.
        console = ConsolePage(context.new_page(), stack)
        page = console.page
        markup = f'<script>window.ran = 1</script><img src="{site.url}/a" onerror="window.ran = 1">'
        hostile_markdown = (
            f"{markup}\n\n![pixel]({site.url}/b) [click](javascript:window.ran=1) "
            f"[data](data:text/html,x) [near](/v1/tokens)\n\n<iframe src={site.url}/c></iframe>"
        )
        svg = (
            '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="top.ran = 1">'
            f'<script>top.ran = 1</script><image href="{site.url}/d" width="9" height="9"/></svg>'
        )
        files = {"a.svg": svg, "b.html": hostile_markdown, "c.md": hostile_markdown}
        model.expect(
            markup, reply=[Call("save", name=name, text=text) for name, text in files.items()]
        )
        model.expect(markup, reply=Call("ask_user", question=hostile_markdown))
        model.expect(markup, reply=hostile_markdown)

        def expect_escaped(locator):
            expect(locator).to_contain_text(markup)
            expect(page.locator("main :is(script, iframe, img:not([src^='data:']))")).to_have_count(
                0
            )
            for link in page.locator(".prose a").all():
                assert link.get_attribute("href").startswith(site.url)

        console.start_run(markup)
        expect_escaped(page.get_by_role("heading", level=1))
        expect_escaped(page.get_by_role("form", name="clerk asks"))
        page.get_by_label("Your answer").fill(markup)
        console.click_button("Answer")
        expect_escaped(console.answer_panel)
        expect(console.answer_panel.get_by_role("link", name="[image: pixel]")).to_be_visible()
        expect(console.answer_panel.get_by_alt_text("a.svg")).to_have_js_property("naturalWidth", 9)
        expect_escaped(console.turn_panel)
        panel = console.open_tab("Files")
        for name in ("b.html", "c.md"):
            panel.get_by_text(name).click()
            expect_escaped(panel.locator(".file", has_text=name))
        with page.expect_download() as download:
            console.click_button("Download b.html")
        assert download.value.path().read_text() == hostile_markdown
        assert page.evaluate("window.ran") is None
        page.get_by_role("link", name="Runs").click()
        expect_escaped(page.locator(".run-row").first)
        assert (site.requests, console.errors) == ([], [])


def test_json_is_formatted_without_rounding_large_integers(console, http):
    inputs = {"rows": [{"id": 2**64 + 1, "a": "],{"}, [], [1, 2]], "turned": "a\u202eb"}
    console.open_run(
        http.run_task(graph={"nodes": [{"id": "a", "agent": "echo", "inputs": inputs}]})["id"]
    )
    rendered_json = console.turn_panel.locator("pre").inner_text()
    assert json.loads(rendered_json)["echo"] == inputs
    assert (
        '\n      {"id": 18446744073709551617, "a": "],{"},\n      [],\n      [1, 2]\n'
        in rendered_json
    )
    assert "\u202e" not in rendered_json


def test_the_console_is_operable_by_keyboard_alone(console, model):
    page, keyboard = console.page, console.page.keyboard

    def move_focus_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError(f"30 presses of Tab did not focus {target}")

    model.expect("Refund B2", reply=Call("refund", invoice="B2"))
    model.expect("just no", reply="I left it.")
    model.expect("Sum up", reply="Nothing was paid.")
    expect(page.get_by_label("Task")).to_be_focused()
    keyboard.type("Refund B2")
    move_focus_to(page.get_by_label("Graph", exact=True))
    keyboard.insert_text(json.dumps(build_chain_graph("${task}", "Sum up")))
    keyboard.press("Control+Enter")
    move_focus_to(page.get_by_label("Comment"))
    keyboard.type("just no")
    keyboard.press("Control+Enter")
    move_focus_to(page.get_by_role("button", name="Deny"))
    keyboard.press("Enter")
    console.expect_state("Succeeded")
    for key, text in (("k", "I left it."), ("j", "was paid."), ("k", "left"), ("Escape", "paid")):
        keyboard.press(key)
        expect(console.turn_panel).to_contain_text(text)
    move_focus_to(page.get_by_role("tab", name="Graph"))
    keyboard.press("ArrowRight")
    expect(page.get_by_role("tabpanel", name="Turns")).to_be_visible()
    keyboard.press("n")
    expect(page.get_by_label("Task")).to_be_focused()
    keyboard.press("Escape")
    keyboard.press("r")
    move_focus_to(page.locator(".run-row").first)
    keyboard.press("Enter")
    expect(console.answer_panel).to_contain_text("Nothing was paid.")


def test_a_run_is_resumed_followed_up_forked_cancelled_and_deleted(console, model):
    page = console.page
    model.expect("Count", reply=HttpError(401, "Bad key"))
    console.start_run("Count to two")
    console.expect_state("Failed")
    expect(console.turn_panel).to_contain_text("Bad key")
    model.expect("Count", reply="One, two.")
    console.click_button("Resume")
    expect(console.answer_panel).to_contain_text("One, two.")

    model.expect("One, two.", "Go on", reply="Three.")
    page.get_by_label("Follow-up").fill("Go on")
    console.click_button("Follow up")
    expect(console.answer_panel).to_contain_text("Three.")

    console.click_button("Fork after")
    expect(console.turn_panel).to_contain_text("copied by the fork")
    expect(console.answer_panel).to_contain_text("Three.")
    expect(console.get_metric("Tokens")).to_have_text("0")
    held_reply = Held()
    model.expect("Go on", reply=held_reply)
    console.click_button("Fork before")
    assert held_reply.arrived.wait(30)
    console.click_button("Cancel run")
    console.expect_state("Cancelled")
    assert held_reply.hung_up.wait(30)

    deleted_run_url = page.url
    page.once("dialog", lambda dialog: dialog.accept())
    console.click_button("Delete")
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()
    page.goto(deleted_run_url)
    expect(page.get_by_text("There is no such run")).to_be_visible()


def test_a_question_that_another_client_answers_is_dismissed(console, model, http):
    model.expect("Refund C3", reply=Call("refund", invoice="C3"))
    model.expect("refunded C3", reply="Done.")
    run = http.run_task("Refund C3")
    console.open_run(run["id"])
    console.expect_state("Waiting")
    expect_json(http.post(f"/v1/runs/{run['id']}/answer", json={"text": "approve"}))
    console.expect_state("Succeeded")
    expect(console.turn_panel).to_contain_text("admin answered: approve")


def test_an_invalid_graph_shows_an_error_and_stays_in_the_form(console):
    graph_text = json.dumps({"nodes": [build_node("a", "Work.", agent="clrek")]})
    console.page.get_by_label("Graph", exact=True).fill(graph_text)
    console.click_button("Start run")
    expect(console.page.get_by_role("alert")).to_contain_text("clrek")
    expect(console.page.get_by_label("Graph", exact=True)).to_have_value(graph_text)


def test_another_token_lists_filters_and_paginates_only_its_runs(console, http):
    page, rows = console.page, console.page.locator(".run-row")
    token = expect_json(http.post("/v1/tokens", json={"name": "ada"}))["value"]
    console.click_button("Sign out")
    page.get_by_label("Token").fill(f" {token} ")
    console.click_button("Sign in")
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_text("No runs yet")).to_be_visible()

    for request in (
        {"team": "toolbox", "task": "Oldest"},
        *[{"team": "office", "graph": ECHO_GRAPH}] * 50,
    ):
        headers = {"Authorization": f"Bearer {token}"}
        expect_json(http.post("/v1/runs?wait=true", json=request, headers=headers), 201)
    console.click_button("Older")
    expect(rows).to_contain_text(["Oldest"])
    console.click_button("Newer")
    expect(rows).to_have_count(50)
    page.get_by_label("Team").select_option("toolbox")
    expect(rows).to_have_count(1)
    console.click_button("Failed")
    expect(page.get_by_text("No runs match")).to_be_visible()

    expect_json(http.delete("/v1/tokens/ada"))
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_the_theme_follows_the_system_until_the_user_selects_one(console):
    page = console.page
    light, dark = "rgb(248, 248, 246)", "rgb(17, 18, 22)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    console.click_button("Light or dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_a_run_of_a_thousand_turns_is_rendered_with_a_bounded_element_count(console, model, http):
    page, gate = console.page, Held("Begun.")
    model.expect("Step 0.", reply=gate)
    model.always(reply=Say("A **short** reply.", input_tokens=7, output_tokens=3))
    run = http.start_run(graph=build_chain_graph(*(f"Step {number}." for number in range(1000))))
    console.open_run(run["id"])
    release_when_subscribed(console, gate)
    usage = http.wait_for_run(run)["usage"]
    expect(page.locator(".legend")).to_have_text("1,000 done")
    expect(console.get_metric("Tokens")).to_have_text(
        f"{usage['inputTokens'] + usage['outputTokens']:,}"
    )
    assert page.locator("main *").count() < 2000
    page.reload()
    turns = console.open_tab("Turns")
    expect(turns).to_contain_text("1–50 of 1,000")
    turns.get_by_role("searchbox").fill("n777")
    expect(turns.locator(".turn")).to_have_count(1)
    turns.locator(".turn").click()
    expect(console.turn_panel).to_contain_text("n777")
