"""The control flow of a Magentic run: plan, execute, judge, and replan or summarize."""

from coterie.pattern import Outcome, RunContext
from coterie.team.patterns import Magentic
from coterie.v1.run_pb2 import (
    STOP_REASON_COMPLETED,
    STOP_REASON_NOT_APPROVED,
    STOP_REASON_ROUND_LIMIT,
    STOP_REASON_STALLED,
)
from coterie_orchestrator.patterns.magentic.state import MagenticState


async def run_magentic(run: RunContext, settings: Magentic) -> Outcome:
    """One turn returns the facts, plan and first assignments. Each round is executed and judged."""
    state = MagenticState(run, settings)
    max_rounds = run.iterations(settings.rounds)
    # `replan_reason` and `detail` are included in prompts, so replay compares their text.
    replan_reason = None
    for round_number in range(1, max_rounds + 1):
        while replan_reason or not state.plan_count:
            if state.plan_count > settings.replans:
                detail = f"No replan is left. {replan_reason}"
                if state.is_plan_denied:
                    return state.build_outcome(STOP_REASON_NOT_APPROVED, detail)
                return await state.summarize_reports(STOP_REASON_STALLED, detail)
            await state.create_plan(replan_reason)
            replan_reason = await state.request_sign_off() if settings.sign_off else None

        replan_reason = await state.execute_assignments(round_number)
        if replan_reason:
            continue
        judgement = await state.judge_round(round_number)
        if judgement.done and not state.broken_constraints:
            return await state.summarize_reports(STOP_REASON_COMPLETED)
        if judgement.done:
            replan_reason = "The task is not done while a constraint is broken."
        elif state.stall_count >= settings.stalls or not judgement.assignments:
            replan_reason = f"The team stalled: {state.last_stall_reason}"
    detail = f"Not done by round {max_rounds}, the last."
    return await state.summarize_reports(STOP_REASON_ROUND_LIMIT, detail)
