import json
import re

import pytest

from coterie.errors import InvalidInput
from coterie.team import Team, load_team
from coterie.team.ignored_settings import BUILTIN_NAMES
from coterie_agent.tools.builtin.catalog import BUILTINS
from tests.support.helpers import write_team

ADDRESS = "127.0.0.1:7500"
REVIEW_LOOP = {"kind": "review-loop", "author": "a", "reviewer": "a", "sign_off": True}


def load_agent(directory, agent):
    return load_team(write_team(directory, agents={"a": agent}, pattern={"kind": "graph"}))


def test_sign_off_without_an_analyst_is_refused_in_a_file_but_not_in_a_snapshot(tmp_path):
    fields = {"agents": {"a": {}}, "pattern": REVIEW_LOOP}
    with pytest.raises(InvalidInput, match=r"team\.json: pattern\.sign_off .*; set `analyst`"):
        load_team(write_team(tmp_path, **fields))
    snapshot = json.dumps(fields | {"name": "team", "path": "team.json"})
    assert Team.model_validate_json(snapshot).pattern.sign_off
    fields["pattern"] = REVIEW_LOOP | {"analyst": "a"}
    assert load_team(write_team(tmp_path, **fields)).pattern.sign_off


@pytest.mark.parametrize(
    ("agent", "setting_path"),
    [
        ({"tools": ["do_math", {"name": "ask_user", "approval": True}]}, "tools.1.approval"),
        ({"tools": [{"name": "ask_user", "timeout_seconds": 60}]}, "tools.0.timeout_seconds"),
        ({"tools": [{"name": "ask_user", "config": {"to": "ada"}}]}, "tools.0.config"),
        (
            {"handler": "http_get", "tools": [{"name": "data_fetcher", "approval": True}]},
            "tools.0.approval",
        ),
        ({"address": ADDRESS, "handler": {"name": "send", "approval": True}}, "handler.approval"),
        ({"address": ADDRESS, "tools": [{"name": "send", "approval": True}]}, "tools.0.approval"),
        (
            {"mcp": {"shop": {"command": ["shop"], "tools": [{"name": "x", "config": {"a": 1}}]}}},
            "mcp.shop.tools.0.config",
        ),
    ],
)
def test_a_setting_without_effect_is_refused(tmp_path, agent, setting_path):
    with pytest.raises(InvalidInput, match=re.escape(f"agents.a.{setting_path} has no effect")):
        load_agent(tmp_path, agent)


@pytest.mark.parametrize(
    "agent",
    [
        {"tools": [{"name": "ask_user", "approval": False}]},
        {"handler": "http_get", "tools": [{"name": "data_fetcher", "config": {"timeout": 5}}]},
        {"address": ADDRESS, "handler": "send"},
        {"address": ADDRESS, "handler": {"name": "post:send", "approval": True}},
        {"address": ADDRESS, "handler": {"name": "http_get", "approval": True}},
    ],
)
def test_a_setting_that_applies_is_accepted(tmp_path, agent):
    assert list(load_agent(tmp_path, agent).agents) == ["a"]


def test_the_builtin_names_are_those_of_the_agent():
    assert {*BUILTINS, "ask_user"} == BUILTIN_NAMES
