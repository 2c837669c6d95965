import json

import jsonschema
import pytest
import yaml

from coterie._internal.config.parsing import read_document
from coterie.team import SHIPPED_TEAMS_DIRECTORY, list_shipped_teams
from coterie.team.schema import render_team_schema
from tests.support.doc_examples import DOCS_DIRECTORY, read_examples

GRAPH_PATTERN = "pattern: {kind: graph}\n"
ONE_AGENT = "agents: {a: {}}\n"
VALIDATOR = jsonschema.Draft202012Validator(json.loads(render_team_schema()))


def test_the_published_schema_is_current():
    hint = "run: coterie schema > docs/team.schema.json"
    assert (DOCS_DIRECTORY / "team.schema.json").read_text() == render_team_schema(), hint


def test_the_schema_accepts_the_shipped_and_documented_teams():
    VALIDATOR.check_schema(VALIDATOR.schema)
    teams = [
        read_document(SHIPPED_TEAMS_DIRECTORY / name / "team.yaml") for name in list_shipped_teams()
    ]
    teams.append(read_document(SHIPPED_TEAMS_DIRECTORY.parent / "cli/template/team.yaml"))
    for page in DOCS_DIRECTORY.glob("*.md"):
        blocks = (yaml.safe_load(block) for block in read_examples(page.name, "yaml"))
        teams += [block for block in blocks if "agents" in block and "pattern" in block]
    assert len(teams) > 10
    for team in teams:
        VALIDATOR.validate(team)


@pytest.mark.parametrize(
    "text",
    [
        ONE_AGENT,
        ONE_AGENT + "pattern: {kind: magentic}",
        GRAPH_PATTERN + "agents: {a: {tool: []}}",
        GRAPH_PATTERN + "agents: {a b: {}}",
        GRAPH_PATTERN + "agents: {a: {instructions: {files: x}}}",
    ],
)
def test_the_schema_rejects_invalid_teams(text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))
