"""Grades attempts at tasks with checkable answers, and formats the scores."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from coterie._internal.config.parsing import read_document
from coterie_agent.tools.builtin.arithmetic import do_math
from coterie_orchestrator.patterns.plan_execute.number_check import extract_numbers

Grade = Literal["right", "wrong", "stopped", "late"]

_ABSTENTION_PATTERN = re.compile(
    r"unknown|unable|no (fact|information|data|record)|"
    r"can(no|')t (assist|help)|(not|n't) have (the ability|access)|"
    r"(not|n't) (\w+ ){0,2}(known?|f[io]u?nd|stored|available|determined?|provided?|listed)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class EvalAttempt:
    """One system's result for one task. The field names are keys in the `--out` file."""

    answer: str
    succeeded: bool
    """Whether the system itself reported success."""
    calls: int
    tokens: int
    seconds: float
    late: bool = False
    """Whether it timed out, which depends more on the machine than on the system."""


@dataclass(frozen=True)
class EvalTask:
    """An entry of a task file. `sum` evaluates to the answer, or the answer contains `words`."""

    kind: str
    task: str
    sum: str = ""
    words: str = ""

    @property
    def is_answerable(self) -> bool:
        return bool(self.sum or self.words)

    def grade_attempt(self, attempt: EvalAttempt) -> Grade:
        """`wrong` means an incorrect answer that was reported as a success."""
        if attempt.late:
            return "late"
        if not attempt.succeeded:
            return "stopped"
        if self.sum:
            is_correct = extract_numbers(do_math(self.sum)) <= extract_numbers(attempt.answer)
        else:
            is_correct = self.is_answerable and self.words.casefold() in attempt.answer.casefold()
        if is_correct:
            return "right"
        return "stopped" if _ABSTENTION_PATTERN.search(attempt.answer) else "wrong"


def read_tasks(path: Path) -> list[EvalTask]:
    return [EvalTask(**fields) for fields in read_document(path)]


def format_report(attempts_by_system: Mapping[str, Mapping[EvalTask, EvalAttempt]]) -> str:
    """Score each system on the tasks that it finished, then on those that all finished."""
    finished = {
        system: {task: attempt for task, attempt in attempts.items() if not attempt.late}
        for system, attempts in attempts_by_system.items()
    }
    sections = [_format_table(finished)]
    for system, attempts in attempts_by_system.items():
        if timeout_count := len(attempts) - len(finished[system]):
            sections.append(f"Timed out, and not scored: {timeout_count} of {system}'s tasks.")
    common_tasks = set.intersection(*map(set, finished.values())) if finished else set()
    if common_tasks and any(len(attempts) > len(common_tasks) for attempts in finished.values()):
        common_attempts = {
            system: {task: attempts[task] for task in common_tasks}
            for system, attempts in finished.items()
        }
        sections += ["On the tasks that every system finished:", _format_table(common_attempts)]
    return "\n\n".join(sections)


def _format_table(attempts_by_system: Mapping[str, Mapping[EvalTask, EvalAttempt]]) -> str:
    """One Markdown row per system. Calls, tokens and seconds are means per task."""
    rows = [
        "| System | Tasks | Right | Wrong, as success | Stopped | Calls | Tokens | Seconds |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for system, attempts in attempts_by_system.items():
        if not attempts:
            continue
        grades = [task.grade_attempt(attempt) for task, attempt in attempts.items()]
        calls, tokens, seconds = (
            fmean(getattr(attempt, field_name) for attempt in attempts.values())
            for field_name in ("calls", "tokens", "seconds")
        )
        answerable_count = sum(task.is_answerable for task in attempts)
        correct_summary = f"{grades.count('right')} of {answerable_count}"
        rows.append(
            f"| {system} | {len(attempts)} | {correct_summary} | {grades.count('wrong')} "
            f"| {grades.count('stopped')} | {calls:.1f} | {tokens:,.0f} | {seconds:.0f} |"
        )
    return "\n".join(rows)
