"""The state of a Magentic run, and the turns that update it.

Replan reasons, stall reasons and the outcome's `detail` are included in prompts, so replay
compares their text.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from coterie.pattern import Outcome, RunContext, TurnError
from coterie.team.patterns import Magentic
from coterie.v1.run_pb2 import STOP_REASON_COMPLETED, STOP_REASON_CONSTRAINT_BROKEN, StopReason
from coterie_orchestrator.patterns.magentic.notes import (
    JudgementNote,
    JudgementNoteAssignment,
    LedgerFacts,
    LedgerNote,
    ReplanNote,
    StallNote,
)
from coterie_orchestrator.patterns.magentic.replies import (
    Assignment,
    Judgement,
    Ledger,
    build_reply_model,
)
from coterie_orchestrator.patterns.magentic.reports import ConstraintKey, MemberReport, ReportLog
from coterie_orchestrator.patterns.prompt_templates import PromptTemplates
from coterie_orchestrator.patterns.reply_validation import is_unusable_reply

_PROMPTS = PromptTemplates(Path(__file__).with_name("prompts"))


class MagenticState:
    def __init__(self, run: RunContext, settings: Magentic) -> None:
        self._run = run
        self._settings = settings
        self._members = {name: run.team.agents[name].description for name in settings.members}
        self._ledger: Ledger | None = None
        self._prompt_ledger: Ledger | None = None
        """The ledger as it is included in prompts."""
        self._next_assignments: list[Assignment] = []
        self._executed_assignment_keys: set[tuple[str, str]] = set()
        self._report_log = ReportLog()
        self.plan_count = 0
        self.is_plan_denied = False
        self.stall_count = 0
        self.last_stall_reason = ""

    @property
    def broken_constraints(self) -> list[str]:
        return list(self._report_log.broken_constraints.values())

    async def create_plan(self, replan_reason: str | None) -> None:
        """Have the manager write the ledger, or rewrite it if there is a `replan_reason`."""
        self.plan_count += 1
        key = f"plan-{self.plan_count}"
        prompt = self._render_manager_prompt("plan", replan_reason)
        reply_model = build_reply_model(Ledger, tuple(self._members))
        ledger = await self._run.typed_turn(key, self._settings.manager, prompt, reply_model)
        self._ledger = ledger
        # The first plan's `given` facts only restate the task, which every prompt includes.
        self._prompt_ledger = ledger if replan_reason else ledger.model_copy(update={"given": []})
        self._next_assignments = ledger.assignments
        self._executed_assignment_keys = set()
        self.stall_count = 0
        facts = LedgerFacts(**ledger.facts)
        if replan_reason:
            note = ReplanNote(facts=facts, plan=ledger.plan, reason=replan_reason)
            self._run.note(key, "replan", note)
        else:
            self._run.note(key, "ledger", LedgerNote(facts=facts, plan=ledger.plan))

    async def request_sign_off(self) -> str | None:
        """Ask the user to approve the plan. Return a replan reason if they deny it."""
        text = _PROMPTS.render("sign_off", self._run.language, ledger=self._ledger)
        denial_reason = await self._run.sign_off(f"plan-{self.plan_count}", text)
        self.is_plan_denied = denial_reason is not None
        if denial_reason is None:
            return None
        return f"The user refused the plan. {denial_reason}".strip()

    async def execute_assignments(self, round_number: int) -> str | None:
        """Run the members' turns. Return a replan reason if they report a broken constraint."""
        turn_counts: Counter[str] = Counter()
        reported_keys: set[ConstraintKey] = set()
        for batch in _batch_by_dependencies(self._next_assignments):
            assignments_by_turn: dict[str, Assignment] = {}
            for assignment in batch:
                member = assignment.member
                turn_counts[member] += 1
                suffix = f"/{turn_counts[member]}" if turn_counts[member] > 1 else ""
                assignments_by_turn[f"round-{round_number}/{member}{suffix}"] = assignment
            reports = await self._run.together(
                self._request_report(round_number, key, assignment)
                for key, assignment in assignments_by_turn.items()
            )
            for report in reports:
                reported_keys |= self._report_log.add_report(report)
            self._run.draft = self.build_outcome()
        self._executed_assignment_keys.update(
            assignment.deduplication_key for assignment in self._next_assignments
        )
        descriptions = [
            description
            for key, description in self._report_log.broken_constraints.items()
            if key in reported_keys
        ]
        return f"A constraint is broken: {'; '.join(descriptions)}" if descriptions else None

    async def judge_round(self, round_number: int) -> Judgement:
        """Have the manager assess the round. A stall increments the count; progress decrements."""
        key = f"judge-{round_number}"
        reply_model = build_reply_model(Judgement, tuple(self._members))
        judgement: Judgement = await self._run.typed_turn(
            key, self._settings.manager, self._render_manager_prompt("judge"), reply_model
        )
        self._next_assignments = [] if judgement.done else judgement.assignments
        stall_reason = self._find_stall_reason(judgement)
        self.stall_count = self.stall_count + 1 if stall_reason else max(0, self.stall_count - 1)
        note = JudgementNote(
            **judgement.model_dump(exclude={"assignments"}),
            assignments=[
                JudgementNoteAssignment(member=assignment.member, task=assignment.task)
                for assignment in self._next_assignments
            ],
            stalls=self.stall_count,
        )
        self._run.note(key, "judgement", note)
        if stall_reason:
            self.last_stall_reason = stall_reason
            self._run.note(key, "stall", StallNote(reason=stall_reason))
        return judgement

    async def summarize_reports(
        self, stop_reason: StopReason.ValueType, detail: str = ""
    ) -> Outcome:
        """Have the summarizer write the answer, even if the task is unfinished."""
        outcome = self._run.draft = self.build_outcome(stop_reason, detail)
        prompt = _PROMPTS.render(
            "summary",
            self._run.language,
            task=self._run.task,
            ledger=self._prompt_ledger,
            reports=self._report_log.reports,
            unfinished_reason=outcome.detail,
        )
        summarizer = self._settings.summarizer or self._settings.manager
        reply = await self._run.turn("summary", summarizer, prompt)
        outcome.answer, outcome.memory = reply.text, f"{outcome.answer}\n\n## Answer\n{reply.text}"
        return outcome

    def build_outcome(
        self, stop_reason: StopReason.ValueType = STOP_REASON_COMPLETED, detail: str = ""
    ) -> Outcome:
        """Return the members' reports and files, without a summary."""
        if self.broken_constraints:
            stop_reason = STOP_REASON_CONSTRAINT_BROKEN
        if unmentioned := [text for text in self.broken_constraints if text not in detail]:
            detail = f"{detail} Still broken: {'; '.join(unmentioned)}".strip()
        answer = _PROMPTS.render("reports", self._run.language, reports=self._report_log.reports)
        files = list(self._report_log.file_set.files.values())
        return Outcome(answer, stop_reason, detail, files=files)

    async def _request_report(
        self, round_number: int, key: str, assignment: Assignment
    ) -> MemberReport:
        member = assignment.member
        visible_members = {member, *(set(assignment.needs) - {member} or self._members)}
        reports = self._report_log.reports
        prompt = _PROMPTS.render(
            "assignment",
            self._run.language,
            task=self._run.task,
            ledger=self._prompt_ledger,
            reports=[report for report in reports if report.member in visible_members],
            broken_constraints=self.broken_constraints,
            assignment=assignment,
        )
        try:
            reply = await self._run.turn(key, member, prompt)
            text, tool_results = reply.text, reply.tools
        except TurnError as error:
            if not is_unusable_reply(error):
                raise
            text, tool_results = f"(No usable report: {error})", error.tools
        constraints = [constraint for result in tool_results for constraint in result.constraints]
        return MemberReport(round_number, member, assignment.task, text, constraints)

    def _find_stall_reason(self, judgement: Judgement) -> str:
        """Return why the round is a stall, or an empty string if it is not one."""
        if judgement.done:
            return ""
        next_keys = {assignment.deduplication_key for assignment in self._next_assignments}
        if next_keys and next_keys <= self._executed_assignment_keys:
            return "the same assignments were given before."
        if judgement.looping:
            return f"it is going in circles. {judgement.reason}".strip()
        return "" if judgement.progress else f"it made no progress. {judgement.reason}".strip()

    def _render_manager_prompt(self, template_name: str, replan_reason: str | None = None) -> str:
        return _PROMPTS.render(
            template_name,
            self._run.language,
            members=self._members,
            task=self._run.task,
            ledger=self._prompt_ledger,
            reports=self._report_log.reports,
            broken_constraints=self.broken_constraints,
            replan_reason=replan_reason,
        )


def _batch_by_dependencies(assignments: Sequence[Assignment]) -> list[list[Assignment]]:
    """Group distinct assignments into concurrent batches.

    An assignment is in a later batch than every earlier-listed assignment of a member it needs.
    """
    batches: list[list[Assignment]] = []
    next_index_by_member: dict[str, int] = {}
    distinct = {assignment.deduplication_key: assignment for assignment in assignments}
    for assignment in distinct.values():
        index = max((next_index_by_member.get(name, 0) for name in assignment.needs), default=0)
        if index == len(batches):
            batches.append([])
        batches[index].append(assignment)
        member = assignment.member
        next_index_by_member[member] = max(index + 1, next_index_by_member.get(member, 0))
    return batches
