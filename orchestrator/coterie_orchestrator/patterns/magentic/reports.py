"""Accumulates the members' reports, with the files and constraints that they contain."""

from collections.abc import Sequence
from dataclasses import dataclass

from coterie.v1.run_pb2 import Constraint
from coterie_orchestrator.patterns.artifacts.file_set import FileSet

ConstraintKey = tuple[str, str]
"""A member and a constraint name: only the member that reported it broken can report it met."""


@dataclass(frozen=True)
class MemberReport:
    round_number: int
    member: str
    task: str
    text: str
    constraints: Sequence[Constraint]


class ReportLog:
    def __init__(self) -> None:
        self.reports: list[MemberReport] = []
        self.file_set = FileSet()
        self.broken_constraints: dict[ConstraintKey, str] = {}
        """The description of each constraint that is currently broken."""

    def add_report(self, report: MemberReport) -> set[ConstraintKey]:
        """Record `report`, and return the constraints that it reports as broken or met."""
        self.reports.append(report)
        self.file_set = self.file_set.apply_revision(report.text)
        latest_constraints = {
            (report.member, constraint.name.casefold()): constraint
            for constraint in report.constraints
        }
        for key, constraint in latest_constraints.items():
            if constraint.broken:
                description = f"{constraint.name}, from {report.member}: {constraint.detail}"
                self.broken_constraints[key] = description
            else:
                self.broken_constraints.pop(key, None)
        return set(latest_constraints)
