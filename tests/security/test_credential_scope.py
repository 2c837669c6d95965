"""Which host receives which credential, and what masking leaves unchanged, in real processes."""

import json
import shutil
from pathlib import Path

import pytest

from coterie.testing import Call, HttpError, ScriptedModel
from tests.security.test_secrets import build_single_node_graph
from tests.support.fake_services import FakeResponse, FakeSite
from tests.support.helpers import wait_until, write_team
from tests.support.otlp_collector import (
    CAPTURE_CONTENT_ENVIRON,
    FakeCollector,
    redirect_service_output,
)

ENVIRON = {
    "OPENAI_API_KEY": "lm-studio",
    "OPENAI_ADMIN_KEY": "sk-dummy0admin0value",
    "TEAM_KEY": "sk-key-of-the-whole-team",
    "GATEWAY_TOKEN": "q7Zr4Kp9Xw2Lm8",
    "ZONE": "eu-west-1",
    "ACCOUNT": "123456789012",
    "HOST_AREA": "expanded-area",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    "OTEL_EXPORTER_OTLP_HEADERS": "auth=Bearer%20dummy0token,x-api-key=dummy0collector0value",
    "OTEL_TRACES_EXPORTER": "otlp,console",
}


@pytest.fixture(scope="module")
def other_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def collector():
    with FakeCollector() as collector:
        yield collector


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scope")


@pytest.fixture(scope="module")
def client(launch, directory, other_model, collector):
    shutil.copy(Path(__file__).with_name("settings_tools.py"), directory)
    env = {"REGION": "eu-west-1", "AREA": "${HOST_AREA}", "VERSION": 2, "TZ": "JST-9"}
    rejection = FakeResponse({"error": "No key"}, 401)
    with FakeSite({"/models": rejection, "/chat/completions": rejection}) as locked_site:
        agents = {
            "remote": {
                "model": {"base_url": other_model.url},
                "tools": ["settings_tools:list_keys"],
            },
            "holder": {
                "model": {"base_url": other_model.url},
                "secrets": ["OPENAI_API_KEY", "OPENAI_ADMIN_KEY"],
            },
            "locked": {"model": {"base_url": locked_site.url}},
            "author": {
                "model": {"api_key_secret": None},
                "secrets": ["ZONE"],
                "tools": ["settings_tools:save_text", "settings_tools:save_images"],
            },
            "echoer": {"model": {"headers": {"X-Gateway": "Bearer ${GATEWAY_TOKEN}"}}},
            "settings": {"handler": "settings_tools:read_settings", "env": env},
            "account": {"handler": "settings_tools:read_account", "secrets": ["ACCOUNT"]},
        }
        model = {"api_key_secret": "TEAM_KEY"}
        team = write_team(directory, model=model, agents=agents, pattern={"kind": "graph"})
        environ = ENVIRON | collector.environ | CAPTURE_CONTENT_ENVIRON
        environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.http_site.url
        with redirect_service_output(directory / "log"):
            stack = launch(team, environ=environ)
        yield stack.client()


def run_agent(client, agent, task="Go."):
    return client.run("team", graph=build_single_node_graph(agent, task=task))


def test_another_host_receives_no_key_and_its_agent_holds_none(client, other_model):
    other_model.expect(reply=Call("list_keys"))
    other_model.expect(reply="Done.", times=2)
    run_agent(client, "remote")
    assert other_model.requests[-1].tool_results == ["none"]
    run_agent(client, "holder")
    assert [request.headers.get("Authorization") for request in other_model.requests] == [None] * 3
    other_model.verify()


def test_a_rejected_request_and_a_probe_give_the_fix(client, other_model):
    other_model.expect(reply=HttpError(401, "No key"))
    assert "add `api_key_secret: TEAM_KEY`" in run_agent(client, "remote").detail
    other_model.verify()
    problems = {agent.name: agent.problem for agent in client.teams(probe=True)[0].agents}
    assert "add `api_key_secret: TEAM_KEY`" in problems["locked"]


def test_env_is_set_before_tools_are_imported_and_is_not_masked(client):
    run = run_agent(client, "settings")
    assert json.loads(run.outputs["only"]) == {
        "region": "eu-west-1",
        "zone": "JST",
        "AREA": "expanded-area",
        "VERSION": "2",
        "OTEL_EXPORTER_OTLP_HEADERS": "auth=Bearer%20[secret],x-api-key=[secret]",
    }
    assert "expanded-area" not in client.events(run.id)[0].run_started.team_json


def test_a_models_own_words_are_unchanged(client, model):
    text = "brew install lm-studio in eu-west-1"
    model.expect("Use eu-west-1.", reply=Call("save_text", text=text))
    model.expect(f"Saved {text}", reply=text)
    run = run_agent(client, "author", "Use eu-west-1.")
    assert (run.answer, run.hints) == (text, [])
    assert client.file(run.id, "notes.txt").content == text.encode()


def test_a_long_key_that_the_provider_echoes_is_masked(client, model):
    model.expect(reply=lambda request: request.headers["Authorization"])
    assert run_agent(client, "echoer").answer == "Bearer [secret]"


def test_a_headers_secret_is_masked_and_is_not_stored(client, model):
    model.expect(reply=ENVIRON["GATEWAY_TOKEN"])
    run = run_agent(client, "echoer")
    assert run.answer == "[secret]"
    assert "Bearer ${GATEWAY_TOKEN}" in client.events(run.id)[0].run_started.team_json


def test_a_binary_file_with_a_secret_is_removed_and_reported(client, model):
    model.expect(reply=Call("save_images"))
    model.expect("leaky.png, which was not saved", reply="Done.")
    run = run_agent(client, "author")
    assert [file.name for file in run.files] == ["clean.png"]
    assert client.file(run.id, "clean.png").content == b"\x89PNG\0"
    (hint,) = run.hints
    assert "binary file leaky.png" in hint and "`env`" in hint


def test_a_masked_handler_result_is_valid_json_and_is_reported(client):
    run = run_agent(client, "account")
    assert json.loads(run.outputs["only"]) == {"account": "[secret]", "label": "no. [secret]"}
    assert run.hints[0].startswith("read_account returned a secret")


def test_spans_are_redacted_over_http_and_on_the_console(client, model, collector, directory):
    model.expect(reply="Not eu-west-1.")
    run = run_agent(client, "author")
    (span,) = [span for span in collector.wait_for_trace(run, 4) if span.name == "chat scripted"]
    assert "Not [secret]." in span.attributes["gen_ai.output.messages"]
    wait_until(lambda: "Not [secret]." in (directory / "log").read_text())
    wait_until(lambda: collector.get_histogram_totals("coterie.run.duration", {})[0])
    headers = {request.headers["x-api-key"] for request in collector.http_site.requests}
    assert headers == {"dummy0collector0value"}
