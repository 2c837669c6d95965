"""Runs small projects through the `run_tests` handler."""

import shutil

import pytest

from coterie.tools import ToolContext
from coterie_agent.tools.builtin.run_tests import run_tests

requires_bubblewrap = pytest.mark.skipif(
    not shutil.which("bwrap"), reason="bubblewrap is not installed"
)

PASSING_TEST = "def test_fine(): assert 1 + 1 == 2"


async def run_project_tests(files, **config):
    """Return "STATUS: SUMMARY" and the pytest output."""
    result = await run_tests({"files": files}, ToolContext(config=config))
    return f"{result['status']}: {result['summary']}", result["output"]
