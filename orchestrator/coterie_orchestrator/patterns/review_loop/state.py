"""The state of a review loop, and the turns that update it."""

from pathlib import Path

from coterie.pattern import Outcome, RunContext, TurnError
from coterie.v1.run_pb2 import STOP_REASON_APPROVED, STOP_REASON_NOT_APPROVED
from coterie_orchestrator.patterns.artifacts.fenced_blocks import split_markdown
from coterie_orchestrator.patterns.artifacts.file_set import FileSet
from coterie_orchestrator.patterns.prompt_templates import PromptTemplates
from coterie_orchestrator.patterns.reply_validation import is_unusable_reply
from coterie_orchestrator.patterns.review_loop.notes import FilesNote, RequirementsNote, TestResult
from coterie_orchestrator.patterns.review_loop.replies import ReviewVerdict

_PROMPTS = PromptTemplates(Path(__file__).with_name("prompts"))


class ReviewLoopState:
    """Each async method runs one turn, records its result as a note, and updates `run.draft`."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self.requirements = ""
        self._file_set = FileSet()
        self._test_result: TestResult | None = None
        self._verdict: ReviewVerdict | None = None

    async def write_requirements(self, key: str, analyst: str, denial_reason: str | None) -> None:
        prompt = _PROMPTS.render(
            "requirements",
            self._run.language,
            task=self._run.task,
            requirements=self.requirements,
            denial_reason=denial_reason,
        )
        reply = await self._run.turn(key, analyst, prompt)
        self.requirements = reply.text
        self._run.note(key, "requirements", RequirementsNote(text=reply.text))
        self._run.draft = self.build_outcome()

    async def write_revision(self, key: str, author: str) -> None:
        prompt = _PROMPTS.render(
            "build",
            self._run.language,
            task=self._run.task,
            requirements=self.requirements,
            work_markdown=self._file_set.to_markdown(),
            has_files=bool(self._file_set.files),
            test_result=self._test_result,
            verdict=self._verdict,
        )
        reply = await self._run.turn(key, author, prompt)
        self._file_set = self._file_set.apply_revision(reply.text)
        self._test_result = self._verdict = None
        self._run.note(key, "files", FilesNote(names=list(self._file_set.contents_by_name)))
        self._run.draft = self.build_outcome()

    async def run_tests(self, key: str, tester: str) -> None:
        if self._file_set.files:
            reply = await self._run.turn(key, tester, {"files": self._file_set.contents_by_name})
            self._test_result = TestResult.from_handler_output(reply.output)
        else:
            summary = "The reply held no fenced block with a file name."
            self._test_result = TestResult(status="untested", summary=summary)
        self._run.note(key, "tests", self._test_result)
        self._run.draft = self.build_outcome()

    async def review_revision(self, key: str, reviewer: str) -> ReviewVerdict:
        prompt = _PROMPTS.render(
            "review",
            self._run.language,
            task=self._run.task,
            requirements=self.requirements,
            work_markdown=self._file_set.to_markdown(),
            test_result=self._test_result,
        )
        try:
            verdict = await self._run.typed_turn(
                key, reviewer, prompt, ReviewVerdict, from_text=ReviewVerdict.from_text
            )
        except TurnError as error:
            if not is_unusable_reply(error):
                raise
            reason = f"The review could not be read ({error}). {error.last_text}"
            verdict = ReviewVerdict(reason=reason, approved=False)
        self._verdict = verdict.apply_vetoes(self._find_veto_reasons())
        self._run.note(key, "verdict", self._verdict)
        self._run.draft = self.build_outcome()
        return self._verdict

    def build_outcome(self, detail: str = "") -> Outcome:
        is_approved = bool(self._verdict and self._verdict.approved)
        test_result = self._test_result
        if not test_result and self._file_set.files:
            test_result = TestResult(status="untested", summary="No tests were run.")
        if test_result and test_result.status == "untested":
            detail = f"{detail} The work is untested. {test_result.summary}".strip()
        work_markdown = self._file_set.to_markdown()
        review_summary = _PROMPTS.render(
            "review_summary",
            self._run.language,
            work_markdown=work_markdown,
            test_result=test_result,
            verdict=self._verdict,
        )
        answer = _PROMPTS.render(
            "answer",
            self._run.language,
            requirements=self.requirements,
            work_markdown=work_markdown,
            test_result=test_result,
            verdict=self._verdict,
            review_summary=review_summary,
        )
        summary_title = "APPROVAL" if is_approved else "REVIEW"
        documents = {"REQUIREMENTS": self.requirements, summary_title: review_summary}
        return Outcome(
            answer,
            STOP_REASON_APPROVED if is_approved else STOP_REASON_NOT_APPROVED,
            detail,
            files=self._file_set.build_output_files(documents),
        )

    def _find_veto_reasons(self) -> list[str]:
        test_result, file_set = self._test_result, self._file_set
        reasons = []
        if test_result and test_result.status == "failed":
            reasons.append(f"The tests must pass: {test_result.summary}")
        reasons += file_set.rejection_messages
        if test_result and not file_set.files and _has_fenced_block(file_set.remaining_text):
            reasons.append("No block has a file name. Put each under a heading with its file name.")
        return reasons


def _has_fenced_block(text: str) -> bool:
    return any(segment.is_fenced for segment in split_markdown(text))
