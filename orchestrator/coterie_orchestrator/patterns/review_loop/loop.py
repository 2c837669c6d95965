"""The control flow of a review loop: requirements, then cycles of build, test and review."""

from coterie.pattern import Outcome, RunContext
from coterie.team.patterns import ReviewLoop
from coterie_orchestrator.patterns.review_loop.state import ReviewLoopState


async def run_review_loop(run: RunContext, settings: ReviewLoop) -> Outcome:
    """Failing tests veto approval. At the cycle limit, the outcome has the last revision."""
    max_cycles = run.iterations(settings.cycles)
    state = ReviewLoopState(run)
    if settings.analyst:
        denial_reason = None
        for attempt in range(1, max_cycles + 1):
            key = "requirements" if attempt == 1 else f"requirements-{attempt}"
            await state.write_requirements(key, settings.analyst, denial_reason)
            if settings.sign_off:
                denial_reason = await run.sign_off(key, state.requirements)
            if denial_reason is None:
                break
        else:
            return state.build_outcome(f"The requirements were not signed off: {denial_reason}")

    for cycle in range(1, max_cycles + 1):
        await state.write_revision(f"cycle-{cycle}/build", settings.author)
        if settings.tester:
            await state.run_tests(f"cycle-{cycle}/test", settings.tester)
        verdict = await state.review_revision(f"cycle-{cycle}/review", settings.reviewer)
        if verdict.approved:
            return state.build_outcome(f"Approved in cycle {cycle}.")
    open_items = "; ".join(verdict.missing) or verdict.reason
    return state.build_outcome(f"Not approved by cycle {max_cycles}. Still open: {open_items}")
