import subprocess
import sys

import pytest

from coterie.errors import InvalidInput
from coterie.team.agents import Agent
from coterie.tools import ToolContext, ToolError
from coterie_agent.tools.builtin.catalog import BUILTINS
from coterie_agent.tools.registry import ToolRegistry


@pytest.mark.parametrize("builtin", BUILTINS.values(), ids=list(BUILTINS))
def test_every_built_in_is_repeatable_and_rejects_unknown_config(builtin):
    assert builtin.load_function().coterie_traits.repeatable
    with pytest.raises(ToolError, match="colour"):
        builtin.validate_config(ToolContext(config={"colour": "red"}))


def test_the_catalog_imports_no_built_in():
    source = "import sys, coterie_agent.tools.builtin.catalog; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    imported = [name for name in modules if name.startswith("coterie_agent.tools.builtin.")]
    assert imported == ["coterie_agent.tools.builtin.catalog"]


def test_a_handler_inherits_the_config_of_its_related_tool(tmp_path):
    agent = Agent(
        tools=[{"name": "data_fetcher", "config": {"timeout": 5, "allow_hosts": ["localhost"]}}],
        handler={"name": "http_get", "config": {"timeout": 3}},
    )
    config = ToolRegistry(agent, tmp_path, "agent").handler.config
    assert config == {"timeout": 3, "max_bytes": 1024 * 1024, "allow_hosts": ["localhost"]}


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"tools": ["echo"]}, r"agent\.tools: 'echo' .* built-in tool \(do_math, .*, ask_user\)"),
        ({"handler": "do_math"}, r"agent\.handler: 'do_math' .* built-in handler \(echo, sum, "),
    ],
)
def test_a_built_in_of_the_wrong_kind_is_rejected(tmp_path, fields, expected_error):
    with pytest.raises(InvalidInput, match=expected_error):
        ToolRegistry(Agent(**fields), tmp_path, "agent")
