import re

import pytest

from coterie.errors import InvalidInput
from coterie.launcher.environment import build_agent_environment
from coterie.team.variables import expand_agent_variables
from tests.team.test_model_routes import HEADERS, OTHER_URL, load_clerk_team

SECRET = "q7Zr4Kp9Xw2Lm8"


def test_references_are_expanded_only_in_the_agent_and_remain_secrets(tmp_path):
    fallbacks = [
        {"name": "small"},
        {"name": "tiny", "headers": {}},
        {"base_url": OTHER_URL, "headers": {"Authorization": "Bearer ${BACKUP}", "X-Raw": "$${"}},
    ]
    team = load_clerk_team(tmp_path, {"headers": HEADERS, "fallbacks": fallbacks})
    environ = build_agent_environment(team, "clerk", {"TENANT": f"{SECRET}\n", "BACKUP": "backup"})
    agent = expand_agent_variables(team.agents["clerk"], environ, "clerk")
    assert [route.settings.headers for route in agent.list_routes(environ)] == [
        {"X-Tenant": SECRET},
        {"X-Tenant": SECRET},
        {},
        {"Authorization": "Bearer backup", "X-Raw": "${"},
    ]
    assert agent.list_secret_names(environ) == ["TENANT", "BACKUP", "OPENAI_API_KEY"]
    assert "${TENANT}" in team.snapshot


@pytest.mark.parametrize(
    ("overrides", "expected_headers"),
    [
        ({"name": "gpt"}, HEADERS),
        ({"headers": {"X-Title": "clerk"}}, {"X-Title": "clerk"}),
        ({"name": "claude-x"}, {}),
        ({"api": "anthropic"}, {}),
        ({"base_url": OTHER_URL}, {}),
    ],
)
def test_a_teams_headers_are_inherited_as_a_whole_within_its_origin(
    tmp_path, overrides, expected_headers
):
    team = load_clerk_team(tmp_path, {"headers": HEADERS}, model=overrides)
    assert team.agents["clerk"].model.headers == expected_headers


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({f"Authorization: {SECRET}": ""}, "a header name should have only"),
        ({"HOST": "a"}, "HOST is controlled by the HTTP client"),
        ({"Content-Length": "1"}, "Content-Length is controlled by the HTTP client"),
        ({"X-A": "a", "x-a": "b"}, "duplicate header x-a"),
        ({"X-A": f"{SECRET}\r\nX-B: b"}, "X-A: the value contains a non-printable"),
        ({"X-A": "é"}, "X-A: the value contains a non-printable or non-ASCII"),
        ({"X-A": "${TENANT"}, "should have the form ${NAME}"),
        ({"X-A": "${TENANT:-public}"}, "cannot have a default"),
        ({"X-A": "${COTERIE_TOKEN}"}, "is not a valid name for a secret"),
        ({"X-A": "${PGPASSWORD}"}, "is reserved for Coterie's services"),
        ({"Authorization": f"Bearer {SECRET}"}, "put it in a secret"),
    ],
)
def test_an_invalid_header_is_refused_without_its_value(tmp_path, headers, message):
    with pytest.raises(InvalidInput, match=re.escape(message)) as error:
        load_clerk_team(tmp_path, {"fallbacks": [{"name": "small", "headers": headers}]})
    assert "fallbacks.0.headers" in str(error.value) and SECRET not in str(error.value)


@pytest.mark.parametrize("value", [f"{SECRET}\nX-B: b", f"{SECRET}é", " "])
def test_a_secret_that_is_invalid_in_a_header_is_refused_without_its_value(tmp_path, value):
    agent = load_clerk_team(tmp_path, {"headers": HEADERS}).agents["clerk"]
    with pytest.raises(InvalidInput, match=r"model.headers.X-Tenant: .*secret TENANT") as error:
        expand_agent_variables(agent, {"TENANT": value}, "clerk")
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("name", ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "TENANT"])
def test_env_cannot_set_a_models_secret_or_endpoint(tmp_path, name):
    with pytest.raises(InvalidInput, match=f"agents.clerk.env.{name} "):
        load_clerk_team(tmp_path, {"headers": HEADERS}, env={name: "value"})
