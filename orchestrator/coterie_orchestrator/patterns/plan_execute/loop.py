"""The control flow of a plan-execute run: plan, execute, review, and repeat until approved."""

from pathlib import Path

from coterie.pattern import Outcome, RunContext
from coterie.team.patterns import PlanExecute
from coterie.v1.run_pb2 import STOP_REASON_APPROVED, STOP_REASON_NOT_APPROVED
from coterie_orchestrator.patterns.plan_execute.number_check import find_unsupported_numbers
from coterie_orchestrator.patterns.plan_execute.replies import AnswerVerdict, Plan, build_plan_model
from coterie_orchestrator.patterns.plan_execute.steps import StepResult, execute_steps
from coterie_orchestrator.patterns.prompt_templates import PromptTemplates

_PROMPTS = PromptTemplates(Path(__file__).with_name("prompts"))


async def run_plan_execute(run: RunContext, settings: PlanExecute) -> Outcome:
    executors = {name: run.team.agents[name].description for name in settings.executors}
    max_iterations = run.iterations(settings.iterations)
    plan: Plan | None = None
    results: list[StepResult] = []
    rejection_reason = ""
    for iteration in range(1, max_iterations + 1):
        key_prefix = f"iteration-{iteration}"
        prompt = _PROMPTS.render(
            "plan",
            run.language,
            executors=executors,
            task=run.task,
            rejected_plan=plan,
            results=results,
            rejection_reason=rejection_reason,
        )
        key = f"{key_prefix}/plan"
        plan = await run.typed_turn(key, settings.planner, prompt, build_plan_model(*executors))
        run.note(key, "plan", plan)
        if settings.sign_off:
            text = _PROMPTS.render("sign_off", run.language, plan=plan)
            denial_reason = await run.sign_off(f"{key_prefix}/sign-off", text)
            if denial_reason is not None:
                results, rejection_reason = [], f"The user refused the plan. {denial_reason}"
                continue
        results = await execute_steps(run, key_prefix, settings, plan)
        verdict = await _review_results(run, f"{key_prefix}/review", settings, results)
        if verdict.approved:
            return Outcome(verdict.answer, STOP_REASON_APPROVED)
        run.draft = Outcome(verdict.answer or run.draft.answer)
        rejection_reason = verdict.reason
    detail = f"Not approved within the iteration limit of {max_iterations}. {rejection_reason}"
    return Outcome(run.draft.answer, STOP_REASON_NOT_APPROVED, detail.strip())


async def _review_results(
    run: RunContext, key: str, settings: PlanExecute, results: list[StepResult]
) -> AnswerVerdict:
    prompt = _PROMPTS.render("review", run.language, task=run.task, results=results)
    verdict = await run.typed_turn(key, settings.reviewer, prompt, AnswerVerdict)
    if verdict.approved and (reason := _find_veto_reason(run, settings, verdict.answer, results)):
        verdict = AnswerVerdict(answer=verdict.answer, approved=False, reason=reason)
    run.note(key, "verdict", verdict)
    return verdict


def _find_veto_reason(
    run: RunContext, settings: PlanExecute, answer: str, results: list[StepResult]
) -> str:
    """Return why the approval of `answer` is overridden, or an empty string if it is not."""
    for result in results:
        if result.failed:
            return f"Step {result.number} failed: {result.text}"
    step_texts = [text for result in results for text in (result.text, *result.tool_results)]
    sources = [run.task, *step_texts]
    if settings.check_numbers and (numbers := find_unsupported_numbers(answer, sources)):
        return f"No step gave the number {numbers[0]}. Add a step that works the answer out."
    return ""
