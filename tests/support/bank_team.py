"""A `ToolTeam` that also has the misbehaving tools of `bank_tools`."""

import shutil
from pathlib import Path

from tests.support.tool_team import ToolTeam

_TOOL_NAMES = [
    "pay_late",
    "pay_overdue",
    "pay_in_thread",
    "pay_async",
    "notify",
    "pay_slowly",
    "pay_and_disconnect",
    "pay_and_return",
    "raise_base_exception",
    "parse",
    "hang",
]


def create_bank_team(directory):
    shutil.copy(Path(__file__).with_name("bank_tools.py"), directory)
    agents = {
        "clerk": {"tools": [f"bank_tools:{name}" for name in _TOOL_NAMES]},
        "poster": {"handler": "bank_tools:post_without_output"},
    }
    return ToolTeam(directory, agents=agents)


def script_calls(model, *calls, task=""):
    """Make the model call `calls` once, and then reply with their results."""
    model.expect(task, reply=list(calls))
    model.always(task, reply=lambda request: " | ".join(request.tool_results))
