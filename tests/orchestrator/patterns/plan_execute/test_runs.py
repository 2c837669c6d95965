import pytest

from coterie.testing import Call, Held, HttpError, Say
from coterie.v1 import run_pb2 as pb
from tests.support.doc_examples import load_documented_team
from tests.support.helpers import filter_notes

PLANNER, REVIEWER = "You are the planner", "You are the reviewer"
TASK = "What is 17 * 23 plus the number of departments at Embr Corp?"


def build_step(task, *needs, executor="executor"):
    return {"executor": executor, "task": task, "needs": list(needs)}


def build_plan(*steps):
    return {"steps": list(steps)}


def build_approval(answer):
    return {"answer": answer, "approved": True, "reason": ""}


def build_rejection(reason, answer=""):
    return {"answer": answer, "approved": False, "reason": reason}


def expect_tool(model, task, call, *phrases, report=lambda request: request.tool_results[-1]):
    model.expect(f"Your step: {task}", *phrases, reply=call)
    model.expect(f"Your step: {task}", reply=report)


def expect_guess(model, text, verdict, *phrases):
    model.expect(PLANNER, *phrases, reply=build_plan(build_step("Guess.")))
    model.expect("Your step: Guess.", reply=text)
    model.expect(REVIEWER, f"Step 1 (Guess.) gave: {text}", reply=verdict)


@pytest.fixture(scope="module")
def client(launch, tmp_path_factory):
    quotes = load_documented_team("plan-execute.md", tmp_path_factory.mktemp("quotes"))
    return launch("solver", quotes).client()


def test_both_tools_lead_to_an_approved_answer(client, model):
    steps = build_plan(build_step("Find it."), build_step("Add it.", 1))
    model.expect(PLANNER, TASK, "- executor: Looks up", reply=steps)
    expect_tool(model, "Find it.", Call("lookup_fact", key="number of departments"))
    expect_tool(model, "Add it.", Call("do_math", expression="17 * 23 + 7"), "departments: 7")
    model.expect(REVIEWER, TASK, "(Add it.) gave: 398", reply=build_approval("It is 398."))
    run = client.run("solver", TASK)
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_SUCCEEDED, pb.STOP_REASON_APPROVED)
    assert run.answer == "It is 398."
    assert filter_notes(client.events(run.id), "plan") == [steps]
    assert filter_notes(client.events(run.id), "verdict") == [build_approval("It is 398.")]
    turns = [event.turn for event in client.events(run.id) if event.HasField("turn_started")]
    assert turns == [f"iteration-1/{name}" for name in ("plan", "step-1", "step-2", "review")]


def test_the_planner_receives_the_rejection_reason(client, model):
    expect_guess(model, "Red.", build_rejection("Too dark.", "Red."))
    expect_guess(
        model, "Pink.", build_approval("Pink."), "1. Guess.\nResult: Red.", "Reason: Too dark."
    )
    assert client.run("solver", "Pick a colour.").answer == "Pink."


@pytest.mark.parametrize(("requested", "iterations"), [(0, 3), (1, 1), (9, 3)])
def test_reaching_the_iteration_limit_escalates_with_the_last_answer(
    client, model, requested, iterations
):
    for colour in ["Red", "Tan", "Blue"][:iterations]:
        expect_guess(model, colour, build_rejection(f"Not {colour}.", f"{colour}?"))
    run = client.run("solver", "Pick a colour.", limits={"iterations": requested})
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, pb.STOP_REASON_NOT_APPROVED)
    assert run.answer == f"{colour}?"
    assert run.detail.endswith(f"Not {colour}.")


def test_a_limit_keeps_the_latest_step_result(client, model):
    model.expect(PLANNER, reply=build_plan(build_step("One."), build_step("Two.", 1)))
    model.expect("Your step: One.", reply="Half done.")
    run = client.run("solver", "Go.", limits={"turns": 2})
    assert (run.stop_reason, run.answer) == (pb.STOP_REASON_TURN_LIMIT, "Half done.")


def test_a_step_waits_only_for_its_dependencies(client, model):
    slow_reply, last_reply = Held("Slow done."), Held("Last done.")
    model.expect(
        PLANNER, reply=build_plan(build_step("Slow."), build_step("Quick."), build_step("Last.", 2))
    )
    model.expect("Your step: Slow.", reply=slow_reply)
    model.expect("Your step: Quick.", reply="Quick done.")
    model.expect("(Quick.) gave: Quick done.\nYour step: Last.", reply=last_reply)
    ordered_results = (
        "gave: Slow done.\nStep 2 (Quick.) gave: Quick done.\nStep 3 (Last.) gave: Last"
    )
    model.expect(REVIEWER, ordered_results, reply=build_approval("Done."))
    run = client.start("solver", "Go.")
    assert slow_reply.arrived.wait(60) and last_reply.arrived.wait(60)
    last_reply.release()
    slow_reply.release()
    assert client.wait(run.id).answer == "Done."


@pytest.mark.parametrize(
    ("task", "is_included"), [("Sum up: pears.", False), ("pears " * 60, True)]
)
def test_a_step_prompt_includes_only_a_long_task(client, model, task, is_included):
    expect_guess(model, "Fruit.", build_approval("Fruit."))
    client.run("solver", task)
    assert ("pears" in model.requests[1].last) == is_included


@pytest.mark.parametrize(
    ("invalid_plan", "expected_message"),
    [
        (build_plan(build_step("Go.", 1)), "step 1 cannot need step 1"),
        (build_plan(build_step("Go."), build_step("On.", 0)), "step 2 cannot need step 0"),
        (build_plan(build_step("Go.", executor="stranger")), "steps.0.executor"),
        (build_plan(*[build_step("Go.")] * 6), "too long"),
        (build_plan(), "non-empty"),
    ],
)
def test_an_invalid_plan_is_retried_with_the_error(client, model, invalid_plan, expected_message):
    model.expect(PLANNER, reply=invalid_plan)
    expect_guess(model, "Fine.", build_approval("Fine."), expected_message)
    assert client.run("solver", "Go.").state == pb.RUN_STATE_SUCCEEDED


def test_an_unsupported_number_vetoes_approval(client, model):
    expect_guess(model, "391", build_approval("It is 400."))
    run = client.run("solver", TASK, limits={"iterations": 1})
    assert run.state == pb.RUN_STATE_ESCALATED
    assert (
        "No step gave the number 400" in filter_notes(client.events(run.id), "verdict")[0]["reason"]
    )


def test_a_miscopied_number_is_replaced_by_the_tool_result(client, model):
    model.expect(PLANNER, reply=build_plan(build_step("Multiply.")))
    expect_tool(model, "Multiply.", Call("do_math", expression="17 * 23"), report="It is 319.")
    model.expect(REVIEWER, "(Multiply.) gave: 391", reply=build_approval("391"))
    assert client.run("solver", "Go.").answer == "391"


@pytest.mark.parametrize(
    ("replies", "expected_message"),
    [
        ([Call("lookup_fact", key="zeppelins"), "There are 5."], "No fact matches"),
        ([Say("There are", finish_reason="length")], "cut off"),
    ],
)
def test_a_failed_step_skips_its_dependents_and_vetoes_approval(
    client, model, replies, expected_message
):
    model.expect(PLANNER, reply=build_plan(build_step("Count."), build_step("Double.", 1)))
    for reply in replies:
        model.expect("Your step: Count.", reply=reply)
    model.expect(REVIEWER, "Step 2 (Double.) failed: Not run", reply=build_approval("Ten."))
    expect_guess(
        model, "Unknown.", build_approval("Unknown."), "Reason: Step 1 failed", expected_message
    )
    assert client.run("solver", "Go.").answer == "Unknown."


def test_a_rejected_api_key_fails_the_run_and_resuming_repeats_nothing(client, model):
    model.expect(
        PLANNER,
        reply=build_plan(build_step("One."), build_step("Two."), build_step("Three.", 1, 2)),
    )
    model.expect("Your step: One.", reply=HttpError(401))
    model.expect("Your step: Two.", reply="B.")
    run = client.run("solver", "Go.")
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_FAILED, pb.STOP_REASON_TURN_FAILED)
    assert "executor" in run.detail
    model.expect("Your step: One.", reply="A.")
    model.expect("gave: A.\nStep 2 (Two.) gave: B.\nYour step: Three.", reply="C.")
    model.expect(REVIEWER, reply=build_approval("C."))
    assert client.wait(client.resume(run.id).id).answer == "C."


def test_a_plan_runs_only_once_it_is_signed_off(client, model):
    model.expect(
        "You plan quotes", reply=build_plan(build_step("Ask for the moon.", executor="writer"))
    )
    run = client.run("quotes", "Quote for a fence.")
    assert run.state == pb.RUN_STATE_WAITING
    assert "1. writer: Ask for the moon." in run.questions[0].text

    revised_plan = build_plan(
        build_step("Price it.", executor="pricer"), build_step("Write it.", 1, executor="writer")
    )
    model.expect("You plan quotes", "Ask for the moon.", "Price it first.", reply=revised_plan)
    run = client.wait(client.answer(run.id, "deny", comment="Price it first.").id)
    assert "2. writer: Write it. (needs 1)" in run.questions[0].text

    model.expect("You price work", reply="Ninety.")
    model.expect("You write letters", "Ninety.", reply="It costs ninety.")
    model.expect("You check quotes", reply=build_approval("It costs 90."))
    assert client.wait(client.answer(run.id, "approve").id).answer == "It costs 90."
