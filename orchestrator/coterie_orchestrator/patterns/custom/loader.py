"""Imports a custom pattern function, and checks its signature and its return value."""

import inspect
from collections.abc import Awaitable, Callable
from copy import deepcopy
from pathlib import Path

from coterie._internal.user_modules import load_function
from coterie.errors import InvalidInput
from coterie.pattern import Outcome, RunContext
from coterie.team.patterns import Custom


def load_custom_pattern(
    team_directory: Path, pattern: Custom
) -> Callable[[RunContext], Awaitable[Outcome]]:
    function = load_function(team_directory, pattern.function)
    if not _has_pattern_signature(function):
        raise InvalidInput(
            f"pattern.function: {pattern.function} should be `async def name(run, settings)`"
        )

    async def run_custom_pattern(run: RunContext) -> Outcome:
        # Copied, so that a pattern that mutates its settings does not affect other runs.
        result = await function(run, deepcopy(pattern.settings))
        if isinstance(result, str):
            return Outcome(result)
        if isinstance(result, Outcome):
            return result
        raise TypeError(
            f"{pattern.function} returned {type(result).__name__}; return a str or an Outcome"
        )

    return run_custom_pattern


def _has_pattern_signature(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind("run", "settings")
    except (TypeError, ValueError):
        return False
    return inspect.iscoroutinefunction(function)
