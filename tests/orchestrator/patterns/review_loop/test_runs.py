import shutil

import pytest

from coterie.testing import HttpError
from coterie.v1 import run_pb2 as pb
from tests.support.doc_examples import build_team_variant, load_documented_team
from tests.support.helpers import filter_notes

TASK = "Build a simple calculator app"
ANALYST, ENGINEER, OWNER = (
    f"You are the {role}" for role in ("business analyst", "software engineer", "product owner")
)
REQUIREMENTS = "R1. It adds two numbers."
CORRECT_CODE = "def add(a, b):\n    return a + b\n"
BUGGY_CODE = CORRECT_CODE.replace("+", "-")
TEST_CODE = "from calculator import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
APPROVAL = {"reason": "R1 is met.", "missing": [], "approved": True}


def format_file_block(name, code):
    return f"### {name}\n```python\n{code}```\n"


def build_rejection(missing):
    return {"reason": "Not yet.", "missing": [missing], "approved": False}


@pytest.fixture(scope="module")
def client(launch, tmp_path_factory):
    signed = build_team_variant(
        "delivery", "signed", without=["tester"], tester=None, sign_off=True, cycles=2
    )
    editing = load_documented_team("review-loop.md", tmp_path_factory.mktemp("editing"))
    return launch("delivery", signed, editing).client()


def download_files(client, run):
    return {file.name: client.file(run.id, file.name).content.decode() for file in run.files}


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_failing_tests_veto_approval_and_the_revision_passes(client, model):
    model.expect(ANALYST, TASK, reply=REQUIREMENTS)
    first_revision = format_file_block("calculator.py", BUGGY_CODE) + format_file_block(
        "test_calculator.py", TEST_CODE
    )
    model.expect(ENGINEER, REQUIREMENTS, reply=first_revision)
    model.expect(OWNER, REQUIREMENTS, BUGGY_CODE, "Test run: failed", "-1 == 5", reply=APPROVAL)
    model.expect(
        ENGINEER,
        BUGGY_CODE,
        "-1 == 5",
        "must pass",
        reply=format_file_block("calculator.py", CORRECT_CODE),
    )
    model.expect(OWNER, CORRECT_CODE, TEST_CODE, "Test run: passed", reply=APPROVAL)

    run = client.run("delivery", TASK)

    assert (run.state, run.stop_reason) == (pb.RUN_STATE_SUCCEEDED, pb.STOP_REASON_APPROVED)
    assert BUGGY_CODE not in model.requests[-1].text
    files = download_files(client, run)
    assert "R1 is met." in files.pop("APPROVAL.md")
    assert files == {
        "calculator.py": CORRECT_CODE,
        "test_calculator.py": TEST_CODE,
        "REQUIREMENTS.md": REQUIREMENTS,
    }
    assert all(
        part in run.answer for part in ("The tests passed.", CORRECT_CODE, TEST_CODE, REQUIREMENTS)
    )
    events = client.events(run.id)
    assert [note["status"] for note in filter_notes(events, "tests")] == ["failed", "passed"]
    assert [note["approved"] for note in filter_notes(events, "verdict")] == [False, True]
    assert filter_notes(events, "requirements") == [{"text": REQUIREMENTS}]
    assert filter_notes(events, "files")[1] == {"names": ["calculator.py", "test_calculator.py"]}


def test_code_with_no_file_name_is_rejected(client, model):
    model.expect(ANALYST, reply=REQUIREMENTS)
    model.expect(ENGINEER, reply=format_file_block("The code", CORRECT_CODE))
    model.expect(OWNER, reply=APPROVAL)
    model.expect(
        ENGINEER, "No block has a file name", reply=format_file_block("calculator.py", CORRECT_CODE)
    )
    model.expect(OWNER, reply=APPROVAL)
    assert download_files(client, client.run("delivery", TASK))["calculator.py"] == CORRECT_CODE


def test_first_cycle_approval_takes_three_calls_and_is_reported_as_untested(client, model):
    model.expect(ANALYST, reply=REQUIREMENTS)
    model.expect(
        ENGINEER, reply=format_file_block("calculator.js", "add();\n").replace("python", "js")
    )
    model.expect(OWNER, "Test run: untested", reply="All met.\n%APPR%")
    run = client.run("delivery", TASK)
    assert (run.state, run.usage.model_calls) == (pb.RUN_STATE_SUCCEEDED, 3)
    assert "untested" in run.answer
    assert "untested" in run.detail


def test_three_cycles_without_approval_escalate_with_the_last_revision(client, model):
    model.expect(ANALYST, reply=REQUIREMENTS)
    model.expect(ENGINEER, reply="```text ../escape.txt\nx\n```")
    model.expect(OWNER, reply=APPROVAL)
    model.expect(ENGINEER, "'../escape.txt' is not a plain", reply="two.txt\n```\n2\n```")
    model.expect(OWNER, reply="Not approved. I would write %APPR% if it divided.")
    model.expect(ENGINEER, "if it divided", reply="two.txt\n```\n3\n```")
    model.expect(OWNER, reply=build_rejection("Division by zero"))

    run = client.run("delivery", TASK)

    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, pb.STOP_REASON_NOT_APPROVED)
    assert "Still open: Division by zero" in run.detail
    files = download_files(client, run)
    assert files.keys() == {"two.txt", "REQUIREMENTS.md", "REVIEW.md"}
    assert files["two.txt"] == "3\n"
    assert "- Division by zero" in files["REVIEW.md"]


def test_a_verdict_that_stays_invalid_is_not_approval(client, model):
    model.expect("You write", reply="A fine kettle.")
    model.always("You approve", reply='{"approved": tru')
    run = client.run("editing", "Describe a kettle.", limits={"iterations": 1})
    assert run.stop_reason == pb.STOP_REASON_NOT_APPROVED
    assert "could not be read" in run.detail
    assert "A fine kettle." in run.answer


def test_prose_is_revised_and_followed_up(client, model):
    model.expect("You write", reply="A kettle.")
    model.expect("You approve", "A kettle.", reply=build_rejection("Its size"))
    model.expect("You write", "A kettle.", "Its size", reply="A one-litre kettle.")
    model.expect("You approve", reply=APPROVAL)
    run = client.run("editing", "Describe a kettle.")
    assert run.answer == "A one-litre kettle."

    model.expect("You write", "A one-litre kettle.", "It is red.", reply="A red one-litre kettle.")
    model.expect("You approve", reply=APPROVAL)
    assert client.run("editing", "It is red.", after=run.id).answer == "A red one-litre kettle."


def test_an_outage_fails_the_run_with_its_work_and_resuming_repeats_nothing(client, model):
    model.expect(ANALYST, reply=REQUIREMENTS)
    model.expect(ENGINEER, reply="notes.txt\n```\nkept\n```")
    model.expect(OWNER, reply=HttpError(401, "bad key"))
    run = client.run("delivery", TASK)
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_FAILED, pb.STOP_REASON_TURN_FAILED)
    assert download_files(client, run)["notes.txt"] == "kept\n"

    model.expect(OWNER, reply=APPROVAL)
    run = client.wait(client.resume(run.id).id)
    assert run.stop_reason == pb.STOP_REASON_APPROVED
    assert "REVIEW.md" not in download_files(client, run)


def test_a_limit_ends_the_run_with_the_unreviewed_work(client, model):
    model.expect(ANALYST, reply=REQUIREMENTS)
    model.expect(ENGINEER, reply="notes.txt\n```\nkept\n```")
    run = client.run("delivery", TASK, limits={"turns": 2})
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, pb.STOP_REASON_TURN_LIMIT)
    assert run.answer.startswith("# Not reviewed")
    assert download_files(client, run)["notes.txt"] == "kept\n"


@pytest.mark.parametrize("second_answer", ["approve", "deny"])
def test_denied_requirements_are_returned_to_the_analyst(client, model, second_answer):
    model.expect(ANALYST, reply=REQUIREMENTS)
    run = client.run("signed", TASK)
    assert (run.state, run.questions[0].text) == (pb.RUN_STATE_WAITING, REQUIREMENTS)

    model.expect(ANALYST, REQUIREMENTS, "It must divide.", reply="R1. It divides.")
    client.answer(run.id, "deny", comment="It must divide.")
    assert client.wait(run.id).questions[0].text == "R1. It divides."

    if second_answer == "approve":
        model.expect(
            ENGINEER, "R1. It divides.", reply=format_file_block("calculator.py", CORRECT_CODE)
        )
        model.expect(OWNER, reply=APPROVAL)
    client.answer(run.id, second_answer)
    expected_stop_reasons = {
        "approve": pb.STOP_REASON_APPROVED,
        "deny": pb.STOP_REASON_NOT_APPROVED,
    }
    assert client.wait(run.id).stop_reason == expected_stop_reasons[second_answer]
