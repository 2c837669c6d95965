import pytest

from coterie.cli.output.questions import format_answer_command
from coterie.cli.output.run_summary import format_summary
from coterie.cli.output.terminal import render_plain_text
from coterie.v1 import run_pb2 as pb


def render_summary(**fields):
    return [render_plain_text(line).strip() for line in format_summary(pb.Run(id="RUN", **fields))]


@pytest.mark.parametrize(
    ("state", "stop_reason", "expected_lines"),
    [
        ("ESCALATED", "TIME_LIMIT", ["Resume with: coterie resume RUN"]),
        ("ESCALATED", "TURN_LIMIT", ["Resume with: coterie resume RUN --turns N"]),
        ("ESCALATED", "TOKEN_LIMIT", ["Resume with: coterie resume RUN --tokens N"]),
        ("ESCALATED", "COST_LIMIT", ["Resume with: coterie resume RUN --cost USD"]),
        ("ESCALATED", "ROUND_LIMIT", []),
        ("FAILED", "DIVERGED", ["Restore the pattern, then resume with: coterie resume RUN"]),
    ],
)
def test_the_summary_has_the_resume_command(state, stop_reason, expected_lines):
    lines = render_summary(state=f"RUN_STATE_{state}", stop_reason=f"STOP_REASON_{stop_reason}")
    assert lines[1:] == expected_lines


def test_the_summary_has_each_hint_and_says_that_usage_is_estimated():
    lines = render_summary(state=pb.RUN_STATE_SUCCEEDED, usage={"lost_calls": 2}, hints=["A", "B"])
    assert lines[1:] == ["Usage includes an estimate for 2 lost model calls.", "Hint: A", "Hint: B"]


def test_the_answer_command_names_even_the_only_question():
    question = pb.Question(id="q1", text="May it?", choices=["approve", "deny"])
    assert render_summary(state=pb.RUN_STATE_WAITING, questions=[question])[1:] == [
        "? May it?",
        "Answer with: coterie answer RUN approve --question q1  # or deny",
    ]


def test_the_answer_command_quotes_its_arguments():
    command = format_answer_command("RUN", pb.Question(id="q2"), "-5 C", ["--comment", "a; b"])
    assert command == "coterie answer RUN --question q2 --comment 'a; b' -- '-5 C'"
