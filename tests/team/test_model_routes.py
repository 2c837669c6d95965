"""Which endpoint each model uses, what it inherits, and which secrets its agent receives."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coterie.errors import InvalidInput
from coterie.launcher.environment import build_agent_environment
from coterie.launcher.model_endpoints import uses_local_model
from coterie.team import Agent, Team, load_team
from coterie.team.credentials import ANTHROPIC_KEY, OPENAI_KEY, is_same_origin
from coterie.team.identity import is_same_team
from coterie.team.model_inheritance import inherit_model_fields
from coterie.team.model_routes import list_model_routes
from coterie.team.models import Model
from tests.team.test_credentials import PRINCIPAL, TEAM_URL, write_clerk_team

OPENAI_URL, ANTHROPIC_URL = OPENAI_KEY.fallback_url, ANTHROPIC_KEY.fallback_url
OTHER_URL, GATEWAY_URL = "https://other.test/v1", "https://gateway.test"
OPENAI, ANTHROPIC = "OPENAI_API_KEY", "ANTHROPIC_API_KEY"
BOTH_KEYS = {OPENAI: "openai-key", ANTHROPIC: "anthropic-key"}
HEADERS = {"X-Tenant": "${TENANT}"}


def load_clerk_team(directory, team_model, **agent):
    return load_team(write_clerk_team(directory, team_model, **agent))


@pytest.mark.parametrize(
    ("fields", "environ", "expected_url", "expected_keys"),
    [
        ({}, {ANTHROPIC: "key"}, ANTHROPIC_URL, [ANTHROPIC]),
        ({}, {OPENAI: " ", ANTHROPIC: "key"}, ANTHROPIC_URL, [ANTHROPIC]),
        ({}, BOTH_KEYS, OPENAI_URL, [OPENAI]),
        ({}, BOTH_KEYS | {"COTERIE_MODEL": "claude-x"}, ANTHROPIC_URL, [ANTHROPIC]),
        ({}, BOTH_KEYS | {"ANTHROPIC_BASE_URL": GATEWAY_URL}, OPENAI_URL, [OPENAI]),
        ({}, {"ANTHROPIC_BASE_URL": GATEWAY_URL, "COTERIE_MODEL": "glm"}, GATEWAY_URL, []),
        ({}, {ANTHROPIC: "key", "OPENAI_BASE_URL": GATEWAY_URL}, GATEWAY_URL, []),
        ({"name": "claude-x"}, BOTH_KEYS, ANTHROPIC_URL, [ANTHROPIC]),
        ({"name": "claude-x"}, BOTH_KEYS | {"OPENAI_BASE_URL": GATEWAY_URL}, GATEWAY_URL, [OPENAI]),
        ({"api": "anthropic"}, BOTH_KEYS, ANTHROPIC_URL, [ANTHROPIC]),
        ({"api": "anthropic", "base_url": OTHER_URL}, BOTH_KEYS, OTHER_URL, []),
        ({"base_url": ANTHROPIC_URL}, BOTH_KEYS, ANTHROPIC_URL, [ANTHROPIC]),
        ({"fallbacks": [{"name": "claude-x"}]}, BOTH_KEYS, OPENAI_URL, [ANTHROPIC, OPENAI]),
    ],
)
def test_an_agent_receives_only_the_keys_of_its_routes(
    tmp_path, fields, environ, expected_url, expected_keys
):
    team = load_clerk_team(tmp_path, fields)
    agent_environ = build_agent_environment(team, "clerk", environ)
    assert sorted(agent_environ.keys() & BOTH_KEYS) == expected_keys
    assert team.agents["clerk"].list_routes(agent_environ)[0].url == expected_url
    assert not uses_local_model(team, "clerk", agent_environ)


@pytest.mark.parametrize(
    ("stored_key", "environ"), [(ANTHROPIC, {}), (OPENAI, {ANTHROPIC: "anthropic-key"})]
)
def test_a_key_in_the_secrets_directory_selects_the_endpoint(tmp_path, stored_key, environ):
    (tmp_path / stored_key).write_text("stored\n")
    environ = environ | {"COTERIE_SECRETS": str(tmp_path)}
    agent_environ = build_agent_environment(load_clerk_team(tmp_path, {}), "clerk", environ)
    assert agent_environ.keys() & BOTH_KEYS == {stored_key}


def test_anthropic_base_url_does_not_change_the_service_of_a_base_url():
    environ = {"ANTHROPIC_BASE_URL": GATEWAY_URL}
    (route,) = list_model_routes(Model(base_url=f"{GATEWAY_URL}/v1"), environ)
    assert route.service is OPENAI_KEY


def test_the_agent_receives_the_variables_of_both_services(tmp_path):
    environ = dict.fromkeys(["OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_BASE_URL"], "value")
    agent_environ = build_agent_environment(load_clerk_team(tmp_path, {}), "clerk", environ)
    assert environ.items() <= agent_environ.items()


def test_the_secrets_of_fallbacks_are_required(tmp_path):
    fallbacks = [
        {"base_url": TEAM_URL, "api_key_secret": "BACKUP_KEY", "headers": HEADERS},
        {"base_url": OTHER_URL, "azure": PRINCIPAL},
    ]
    team = load_clerk_team(tmp_path, {"fallbacks": fallbacks})
    with pytest.raises(InvalidInput, match="secret BACKUP_KEY, TENANT, AZURE_CLIENT_SECRET;"):
        build_agent_environment(team, "clerk", BOTH_KEYS)


@pytest.mark.parametrize(
    ("fields", "environ", "message"),
    [
        ({"name": "claude-x"}, {OPENAI: "key"}, "has no endpoint; set ANTHROPIC_API_KEY"),
        ({"name": "gpt"}, {ANTHROPIC: "key"}, "has no endpoint; set OPENAI_API_KEY"),
        ({"api": "responses"}, {}, "sets `api: responses`, but has no endpoint"),
        ({"name": "claude-x", "api_key_secret": "KEY"}, {"KEY": "key"}, "set `api: anthropic`"),
        (
            {"fallbacks": [{"name": "claude-x"}]},
            {OPENAI: "key"},
            "clerk.model.fallbacks.0 names the model 'claude-x', but has no endpoint",
        ),
        (
            {"fallbacks": [{"base_url": ANTHROPIC_URL}]},
            {OPENAI: "key"},
            f"fallbacks.0 has no API key for {ANTHROPIC_URL}; set ANTHROPIC_API_KEY",
        ),
        (
            {"fallbacks": [{"api_key_secret": "KEY"}]},
            {"KEY": "key"},
            "fallbacks.0 needs a `base_url`, because the primary model is the local model",
        ),
    ],
)
def test_a_model_that_could_not_answer_is_refused_at_startup(tmp_path, fields, environ, message):
    team = load_clerk_team(tmp_path, fields)
    with pytest.raises(InvalidInput, match=re.escape(message)):
        uses_local_model(team, "clerk", build_agent_environment(team, "clerk", environ))


def test_the_local_model_can_have_hosted_fallbacks(tmp_path):
    fallbacks = [{"base_url": TEAM_URL, "api_key_secret": "KEY"}, {"api": "anthropic"}]
    team = load_clerk_team(tmp_path, {"fallbacks": fallbacks})
    environ = {"KEY": "key", ANTHROPIC: "key", "COTERIE_MODEL": "HuggingFaceTB/SmolLM3-3B"}
    agent_environ = build_agent_environment(team, "clerk", environ)
    assert uses_local_model(team, "clerk", agent_environ)
    local_environ = {"OPENAI_BASE_URL": "http://127.0.0.1:7412/v1", OPENAI: "local"}
    routes = team.agents["clerk"].list_routes(agent_environ | local_environ)
    assert [(route.url, route.key_name) for route in routes[1:]] == [
        (TEAM_URL, "KEY"),
        (ANTHROPIC_URL, ANTHROPIC),
    ]


@pytest.mark.parametrize(
    ("overrides", "expected_api", "expected_names"),
    [
        ({"temperature": 0}, "responses", ["large", "small", "remote"]),
        ({"name": "small"}, "responses", ["small", "remote"]),
        ({"fallbacks": []}, "responses", ["large"]),
        ({"base_url": "https://team.test/v2"}, "responses", ["large"]),
        ({"base_url": "http://localhost:11434/v1"}, None, ["large"]),
    ],
)
def test_a_teams_api_and_fallbacks_stay_with_its_endpoint(
    tmp_path, overrides, expected_api, expected_names
):
    fallbacks = [{"name": "small"}, {"name": "remote", "base_url": OTHER_URL}]
    defaults = {"name": "large", "base_url": TEAM_URL, "api": "responses", "fallbacks": fallbacks}
    agent = load_clerk_team(tmp_path, defaults, model=overrides).agents["clerk"]
    assert agent.model.api == expected_api
    assert [route.model_name for route in agent.list_routes({})] == expected_names


@pytest.mark.parametrize(
    "credential", [{"api_key_secret": "KEY"}, {"headers": {"X-Auth": "Bearer ${KEY}"}}]
)
def test_a_fallback_cannot_send_the_primarys_secret_to_a_default_endpoint(tmp_path, credential):
    def resolve_fallback_url(primary_url, **fallback_fields):
        fallback = {"name": "small", "api": "responses", **credential, **fallback_fields}
        fields = {"name": "large", "base_url": primary_url, **credential, "fallbacks": [fallback]}
        return load_clerk_team(tmp_path, fields).agents["clerk"].list_routes({})[1].url

    with pytest.raises(
        InvalidInput, match=r"fallbacks\.0 would send .* KEY to https://api\.openai"
    ):
        resolve_fallback_url(TEAM_URL)
    assert resolve_fallback_url("https://api.openai.com/v1") == "https://api.openai.com/v1"
    assert resolve_fallback_url(TEAM_URL, base_url=OTHER_URL) == OTHER_URL


@pytest.mark.parametrize(
    ("provider", "key_names", "expected_url"),
    [
        ("anthropic", ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "https://api.anthropic.com"),
        ("openai", ["ANTHROPIC_API_KEY"], "https://api.openai.com/v1"),
    ],
)
def test_a_provider_without_a_model_name_selects_its_own_endpoint(
    tmp_path, provider, key_names, expected_url
):
    agent = load_clerk_team(tmp_path, {"provider": provider}).agents["clerk"]
    assert agent.list_routes(dict.fromkeys(key_names, "key"))[0].url == expected_url


def test_a_teams_key_follows_a_claude_name_to_the_same_gateway(tmp_path):
    team = load_clerk_team(tmp_path, {"api_key_secret": "KEY"}, model={"name": "claude-x"})
    (route,) = team.agents["clerk"].list_routes({"OPENAI_BASE_URL": GATEWAY_URL})
    assert (route.url, route.key_name) == (GATEWAY_URL, "KEY")


@pytest.mark.parametrize(
    ("fallbacks", "message"),
    [
        ([{"name": "large"}], "fallbacks.0 has no effect"),
        ([{"name": "large", "base_url": TEAM_URL, "temperature": 1}], "fallbacks.0 has no effect"),
        ([{"name": "small"}, {"name": "small"}], "fallbacks.1 has no effect"),
        ([{"temperature": 1}], "fallbacks.0 selects no model"),
        ([{"api_key_secret": "SECOND_KEY"}], "fallbacks.0 has its own credential"),
    ],
)
def test_a_useless_or_ambiguous_fallback_is_refused(tmp_path, fallbacks, message):
    fields = {"name": "large", "base_url": TEAM_URL, "fallbacks": fallbacks}
    with pytest.raises(InvalidInput, match=f"json: model.{message}"):
        load_clerk_team(tmp_path, fields)
    with pytest.raises(InvalidInput, match=f"agents.clerk.model.{message}"):
        load_clerk_team(tmp_path, {}, model=fields)


def test_tool_examples_are_read_from_files(tmp_path):
    (tmp_path / "examples.txt").write_text("Call ${tool}.")
    examples = {"tool_examples": {"file": "examples.txt"}}
    fallbacks = [{"name": "small", **examples}, {"name": "tiny", "tool_examples": "Call ${tool}."}]
    fields = {**examples, "fallbacks": fallbacks}
    for team in (load_clerk_team(tmp_path, fields), load_clerk_team(tmp_path, {}, model=fields)):
        routes = team.agents["clerk"].list_routes({})
        assert [route.settings.tool_examples for route in routes] == ["Call ${tool}."] * 3


def test_a_snapshot_without_the_newer_fields_is_the_same_team(tmp_path):
    defaults = {"api_key_secret": "KEY", "provider": "generic", "extra_body": {"api_key": "x"}}
    team = load_clerk_team(tmp_path, defaults, model={"name": "claude-x"})
    stored_team = Team(
        name="team",
        model=defaults,
        agents={"clerk": {"model": defaults | {"name": "claude-x"}}},
        pattern={"kind": "graph"},
        path=tmp_path / "moved" / "team.json",
    )
    assert is_same_team(stored_team, team)
    assert not re.search("fallbacks|headers", team.snapshot)


def draw_model_fields(owner):
    values_by_field = {
        "name": ["gpt", "claude-x"],
        "base_url": [TEAM_URL, OTHER_URL, ANTHROPIC_URL, OPENAI_URL, GATEWAY_URL],
        "api": ["responses", "anthropic"],
        "api_key_secret": [f"{owner}_KEY"],
        "azure": [PRINCIPAL | {"client_secret": f"{owner}_SECRET"}],
        "headers": [{"X-Auth": f"${{{owner}_HEADER}}"}],
        "extra_body": [{"api_key": f"{owner}_BODY"}],
    }
    field_values = [
        (name, value) for name, values in values_by_field.items() for value in (*values, None)
    ]
    return st.lists(st.sampled_from(field_values), max_size=4).map(dict)


ENVIRONMENTS = st.fixed_dictionaries(
    {},
    optional={
        OPENAI: st.just("openai-key"),
        ANTHROPIC: st.just("anthropic-key"),
        "OPENAI_BASE_URL": st.just(GATEWAY_URL),
        "ANTHROPIC_BASE_URL": st.sampled_from([GATEWAY_URL, OTHER_URL]),
        "COTERIE_MODEL": st.sampled_from(["gpt", "claude-x"]),
    },
)


@settings(max_examples=500)
@given(
    draw_model_fields("TEAM").map(
        lambda fields: {"headers": {"X-Auth": "${TEAM_HEADER}"}} | fields
    ),
    draw_model_fields("AGENT"),
    draw_model_fields("FALLBACK"),
    ENVIRONMENTS,
    st.lists(st.sampled_from([OPENAI, ANTHROPIC]), max_size=1),
)
def test_credentials_stay_at_their_origin_and_the_agent_agrees_with_the_launcher(
    defaults, overrides, fallback, environ, tool_secrets
):
    overrides = overrides | {"fallbacks": [fallback | {"name": fallback.get("name") or "small"}]}
    agent = Agent(model=inherit_model_fields(defaults, overrides), secrets=tool_secrets)
    environ = dict.fromkeys(agent.required_secrets, "value") | environ
    routes = agent.list_routes(environ)
    team_urls = [list_model_routes(Model(**defaults), environ)[0].url]
    if not any(value for name, value in defaults.items() if name != "headers"):
        team_urls.append(OPENAI_KEY.get_default_url(environ))
    urls_by_owner = {"TEAM_": team_urls, "AGENT_": [routes[0].url]}
    for route in routes:
        for owner, urls in urls_by_owner.items():
            if owner in route.settings.model_dump_json(exclude={"fallbacks"}):
                assert any(is_same_origin(route.url, url) for url in urls)
        for service in (OPENAI_KEY, ANTHROPIC_KEY):
            if route.key_name == service.secret_name:
                assert is_same_origin(route.url, service.get_default_url(environ))

    team = Team(name="team", agents={"clerk": agent}, pattern={"kind": "graph"}, path="team.json")
    agent_environ = build_agent_environment(team, "clerk", environ)
    assert agent.list_routes(agent_environ) == routes
    used_secrets = {*tool_secrets, *(route.key_name for route in routes)}
    assert agent_environ.keys() & BOTH_KEYS == used_secrets & environ.keys() & BOTH_KEYS.keys()
