"""What an image and a container get for an agent's models."""

import json

import pytest

from coterie.deploy.compose import ComposeProject
from coterie.team import load_team
from tests.deploy.compose_helpers import render_compose_file, write_clerk_team

OPENAI = "${CUSTOM_CLERK_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}"
ANTHROPIC = "${CUSTOM_CLERK_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}"
AZURE_FALLBACK = {
    "api": "responses",
    "base_url": "http://localhost:8080/v1",
    "azure": {"tenant_id": "tenant", "client_id": "app"},
    "headers": {"X-Tenant": "${TENANT}", "X-Raw": "$${TENANT}"},
}


@pytest.mark.parametrize(
    ("fields", "expected_values"),
    [
        ({}, [OPENAI, ANTHROPIC]),
        ({"name": "gpt"}, [OPENAI, None]),
        ({"api": "anthropic"}, [None, ANTHROPIC]),
        ({"name": "claude-x"}, [f"${{OPENAI_BASE_URL:+{OPENAI}}}", ANTHROPIC]),
        ({"base_url": "https://team.test", "fallbacks": [{"api": "anthropic"}]}, [None, ANTHROPIC]),
    ],
)
def test_a_container_gets_only_the_default_keys_that_its_agent_can_use(
    tmp_path, fields, expected_values
):
    path = write_clerk_team(tmp_path / "team", model=fields)
    services = render_compose_file(path, output_directory=tmp_path / "out")["services"]
    environ = services["custom-clerk"]["environment"]
    assert [environ.get("OPENAI_API_KEY"), environ.get("ANTHROPIC_API_KEY")] == expected_values
    assert {"ANTHROPIC_BASE_URL", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"} <= environ.keys()


@pytest.mark.parametrize(
    ("fields", "expected_extras"),
    [({}, ["anthropic"]), ({"api": "responses", "fallbacks": [AZURE_FALLBACK]}, ["azure"])],
)
def test_the_image_has_the_extras_of_every_model(tmp_path, fields, expected_extras):
    team = load_team(write_clerk_team(tmp_path / "team", model=fields))
    assert ComposeProject([team], tmp_path / "out").plan.package_extras == expected_extras


def test_a_fallback_reaches_the_container_with_its_secrets(tmp_path):
    team = load_team(write_clerk_team(tmp_path / "team", model={"fallbacks": [AZURE_FALLBACK]}))
    project = ComposeProject([team], tmp_path / "out")
    assert {"AZURE_CLIENT_SECRET", "TENANT"} <= set(project.plan.agents[0].secret_names)
    image_team = json.loads(project.files["teams/custom/team.json"])
    assert image_team["agents"]["clerk"]["model"]["fallbacks"] == [AZURE_FALLBACK]
    (warning,) = project.warnings
    assert "http://localhost:8080/v1 refers to the container itself" in warning
