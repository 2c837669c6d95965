"""Classifies the finish reasons of every API. Any other reason means a complete reply."""

import functools
import re

LENGTH = re.compile(
    r"length|max_(output_)?tokens|max_messages|context_window|deadline_exceeded|^incomplete$"
    r"|token_limit|repetition"
)
FILTERED = re.compile(
    r"filter(?!: ?malformed)|safety|recitation|blocklist|blacklist|spii|prohibited|refus|guardrail"
    r"|sensitive|moderat|policy|^language$"
)
INTERRUPTED = re.compile(
    r"error|^failed$|interrupt|abort|cancel|timeout|insufficient_system_resource|^other$"
)
UNFINISHED = re.compile(
    r"malformed|unexpected_tool_call|too_many_tool_calls|pause_turn|commentary|schema_enforcement"
    r"|missing_thought"
)
"""The model stopped before it had an answer or a valid call, and can be asked again."""
TOOL_USE = ("tool_calls", "function_call", "tool_use")


@functools.lru_cache(maxsize=256)
def is_abnormal(reason: str) -> bool:
    return any(pattern.search(reason) for pattern in (LENGTH, FILTERED, INTERRUPTED, UNFINISHED))
