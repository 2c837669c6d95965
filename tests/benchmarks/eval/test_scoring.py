import pytest

from benchmarks.eval.__main__ import EVAL_DIRECTORY
from benchmarks.eval.scoring import EvalAttempt, EvalTask, format_report, read_tasks

NUMERIC_TASK = EvalTask("", "", sum="40 * 30")
TEXT_TASK = EvalTask("", "", words="Lisbon")
UNANSWERABLE_TASK = EvalTask("", "")


@pytest.mark.parametrize(
    ("task", "answer", "succeeded", "expected_grade"),
    [
        (NUMERIC_TASK, "It is $1,200.00.", True, "right"),
        (NUMERIC_TASK, "It is 12000.", True, "wrong"),
        (NUMERIC_TASK, "It is 1200.", False, "stopped"),
        (NUMERIC_TASK, "That is not known.", True, "stopped"),
        (NUMERIC_TASK, "Sorry, I can't help with that.", True, "stopped"),
        (NUMERIC_TASK, "I do not have access to their records.", True, "stopped"),
        (TEXT_TASK, "In LISBON.", True, "right"),
        (TEXT_TASK, "In Porto.", True, "wrong"),
        (UNANSWERABLE_TASK, "There are 5.", True, "wrong"),
        (UNANSWERABLE_TASK, "I could not find it.", True, "stopped"),
    ],
)
def test_an_attempt_is_graded(task, answer, succeeded, expected_grade):
    assert task.grade_attempt(EvalAttempt(answer, succeeded, 0, 0, 0)) == expected_grade


def test_systems_are_compared_on_the_tasks_that_all_finished_in_time():
    correct = EvalAttempt("1200 Lisbon", True, 1, 1, 1)
    timed_out = EvalAttempt("", False, 9, 9, 9, late=True)
    per_system_table, common_table = format_report(
        {
            "ours": {NUMERIC_TASK: correct, TEXT_TASK: correct},
            "peer": {NUMERIC_TASK: correct, TEXT_TASK: timed_out},
        }
    ).split("every system finished")
    assert (
        "| ours | 2 | 2 of 2 |" in per_system_table
        and "| peer | 1 | 1 of 1 | 0 | 0 | 1.0 |" in per_system_table
    )
    assert "1 of peer's tasks" in per_system_table
    assert "| ours | 1 | 1 of 1 |" in common_table


def test_no_scored_task_is_a_practice_task_or_contains_its_answer():
    scored, practice = (
        read_tasks(EVAL_DIRECTORY / "tasks.yaml"),
        read_tasks(EVAL_DIRECTORY / "practice.yaml"),
    )
    assert sum(task.is_answerable for task in scored) >= 30
    assert not {task.task for task in scored} & {task.task for task in practice}
    assert {task.grade_attempt(EvalAttempt(task.task, True, 0, 0, 0)) for task in scored} == {
        "wrong"
    }
