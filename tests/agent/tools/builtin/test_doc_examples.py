import re

from coterie._internal.config.parsing import parse_yaml
from coterie.team.agents import Agent
from coterie.tools import ToolContext
from coterie_agent.tools.builtin.arithmetic import do_math
from coterie_agent.tools.builtin.catalog import BUILTINS
from coterie_agent.tools.builtin.facts import lookup_fact
from tests.support.doc_examples import DOCS_DIRECTORY

PAGE = (DOCS_DIRECTORY / "built-ins.md").read_text()
TEAM_YAML, FACTS_YAML = re.findall(r"```yaml\n(.*?)```", PAGE, re.S)


def read_example_table(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    rows = dict(re.findall(r"^\| `(.*)` \| `(.*)` \|$", section, re.M))
    assert rows
    return rows


def test_every_built_in_is_documented():
    assert not [name for name in BUILTINS if f"`{name}`" not in PAGE]


def test_the_example_agents_have_valid_config():
    for entry in parse_yaml(TEAM_YAML.encode(), "built-ins.md")["agents"].values():
        agent = Agent.model_validate(entry)
        for tool in agent.tools or [agent.handler]:
            BUILTINS[tool.name].validate_config(ToolContext(config=tool.config))


def test_the_do_math_examples_are_correct():
    rows = read_example_table("do_math")
    assert {expression: do_math(expression) for expression in rows} == rows


def test_the_lookup_fact_examples_are_correct(tmp_path):
    (tmp_path / "facts.yaml").write_text(FACTS_YAML)
    context = ToolContext(folder=tmp_path, config={"file": "facts.yaml"})
    rows = read_example_table("lookup_fact")
    assert {key: lookup_fact(key, context) for key in rows} == rows
