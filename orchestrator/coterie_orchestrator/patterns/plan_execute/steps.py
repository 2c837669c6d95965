"""Executes the steps of a plan in dependency order."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from coterie.pattern import Outcome, RunContext, TurnError
from coterie.team.patterns import PlanExecute
from coterie_orchestrator.patterns.plan_execute.number_check import find_unsupported_numbers
from coterie_orchestrator.patterns.plan_execute.replies import Plan, PlanStep
from coterie_orchestrator.patterns.prompt_templates import PromptTemplates
from coterie_orchestrator.patterns.reply_validation import is_unusable_reply

_PROMPTS = PromptTemplates(Path(__file__).with_name("prompts"))


@dataclass(frozen=True)
class StepResult:
    number: int
    task: str
    text: str
    tool_results: tuple[str, ...] = ()
    failed: bool = False


async def execute_steps(
    run: RunContext, key_prefix: str, settings: PlanExecute, plan: Plan
) -> list[StepResult]:
    """Start each step as soon as its dependencies have ended. Return the results in plan order."""
    end_events = {number: asyncio.Event() for number, _ in enumerate(plan.steps, 1)}
    results: dict[int, StepResult] = {}
    previous_answer = run.draft.answer

    async def execute_when_ready(number: int, step: PlanStep) -> None:
        try:
            for dependency in step.needs:
                await end_events[dependency].wait()
            if not all(dependency in results for dependency in step.needs):
                return  # A dependency raised an exception, which `run.together` propagates.
            dependency_results = [results[dependency] for dependency in sorted(set(step.needs))]
            results[number] = await _execute_step(
                run, f"{key_prefix}/step-{number}", settings, number, step, dependency_results
            )
            succeeded = [result.number for result in results.values() if not result.failed]
            if succeeded and not previous_answer:
                run.draft = Outcome(results[max(succeeded)].text)
        finally:
            end_events[number].set()

    await run.together(
        execute_when_ready(number, step) for number, step in enumerate(plan.steps, 1)
    )
    return [results[number] for number in end_events]


async def _execute_step(
    run: RunContext,
    key: str,
    settings: PlanExecute,
    number: int,
    step: PlanStep,
    dependency_results: list[StepResult],
) -> StepResult:
    if failed_numbers := [result.number for result in dependency_results if result.failed]:
        text = f"Not run: it needs step {failed_numbers[0]}."
        return StepResult(number, step.task, text, failed=True)
    prompt = _PROMPTS.render(
        "step", run.language, task=run.task, step=step, dependency_results=dependency_results
    )
    try:
        reply = await run.turn(key, step.executor, prompt)
    except TurnError as error:
        if not is_unusable_reply(error):
            raise
        return StepResult(number, step.task, str(error), failed=True)
    tool_results = tuple(tool.result for tool in reply.tools if not tool.failed)
    if reply.tools and not tool_results:
        # After every tool call has failed, the model's text is likely to be hallucinated.
        return StepResult(number, step.task, reply.tools[-1].result, failed=True)
    sources = [prompt, *tool_results]
    if tool_results and settings.check_numbers and find_unsupported_numbers(reply.text, sources):
        return StepResult(number, step.task, "\n".join(tool_results))
    return StepResult(number, step.task, reply.text, tool_results)
