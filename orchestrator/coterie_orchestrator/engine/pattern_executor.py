"""Calls a team's pattern, and converts its exceptions to outcomes."""

import logging

from coterie._internal.user_modules import format_user_exception
from coterie.errors import CoterieError
from coterie.pattern import Outcome, TurnError
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.engine.outcomes import build_stopped_outcome
from coterie_orchestrator.engine.run_context import BaseRunContext
from coterie_orchestrator.patterns import resolve_pattern

log = logging.getLogger("coterie.runs")


async def execute_pattern(run: BaseRunContext) -> Outcome:
    """Return the pattern's outcome. If it raises, return `run.draft` with the error as detail."""
    try:
        return await resolve_pattern(run.team)(run)
    except TurnError as error:
        return build_stopped_outcome(
            run.draft, pb.STOP_REASON_TURN_FAILED, str(error), failed_turns=error.turns
        )
    except Exception as error:
        log.info("a pattern raised an error", exc_info=error)
        if isinstance(error, CoterieError):
            detail = str(error)
        else:
            detail = format_user_exception(error, run.team.directory)
        return build_stopped_outcome(run.draft, pb.STOP_REASON_PATTERN_ERROR, detail)
