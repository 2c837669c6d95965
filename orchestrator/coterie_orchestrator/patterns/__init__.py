"""The orchestration patterns, one package each, and the table that selects one for a team."""

from collections.abc import Awaitable, Callable
from pkgutil import resolve_name

from coterie.pattern import Outcome, RunContext
from coterie.team import Team
from coterie.team.patterns import Custom

# The values are import paths, so that a process loads only the patterns that its teams use.
_PATTERN_FUNCTIONS_BY_KIND = {
    "plan-execute": "coterie_orchestrator.patterns.plan_execute.loop:run_plan_execute",
    "review-loop": "coterie_orchestrator.patterns.review_loop.loop:run_review_loop",
    "magentic": "coterie_orchestrator.patterns.magentic.loop:run_magentic",
    "discussion": "coterie_orchestrator.patterns.discussion.loop:run_discussion",
    "graph": "coterie_orchestrator.patterns.graph.loop:run_graph",
}


def resolve_pattern(team: Team) -> Callable[[RunContext], Awaitable[Outcome]]:
    """Return the team's pattern function, bound to its settings.

    Raises:
        InvalidInput: The team's custom pattern cannot be loaded.
    """
    settings = team.pattern
    if isinstance(settings, Custom):
        from coterie_orchestrator.patterns.custom.loader import load_custom_pattern

        return load_custom_pattern(team.directory, settings)
    pattern_function = resolve_name(_PATTERN_FUNCTIONS_BY_KIND[settings.kind])
    return lambda run: pattern_function(run, settings)
