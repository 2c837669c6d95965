"""Dummy secrets are planted, echoed by tools and by the provider, and searched for everywhere."""

import base64
import json
import shutil
from pathlib import Path

import psutil
import pytest

from coterie.errors import InvalidInput, NotFound
from coterie.launcher import environment
from coterie.team import load_team
from coterie.testing import Call, Held, HttpError
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import write_team
from tests.support.otlp_collector import (
    CAPTURE_CONTENT_ENVIRON,
    FakeCollector,
    read_log_lines,
    redirect_service_output,
)

# Every secret contains this, which no quoting or escaping changes.
MARKER = "dummy0planted0value"
SECRETS = {
    "OPENAI_API_KEY": f"sk-{MARKER}-shared",
    "SALES_KEY": f"sk-{MARKER}-sales",
    "CRM_TOKEN": f'c/r+m "é\\{MARKER}&',
    "VAULT_TOKEN": f"vault-{MARKER}",
    "UNRELATED_PASSWORD": f"unrelated-{MARKER}",
}
MARKER_BASE64_FORMS = [base64.b64encode(MARKER[skip:][:15].encode()).decode() for skip in range(3)]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("secrets")


@pytest.fixture(scope="module")
def team(directory):
    shutil.copy(Path(__file__).with_name("leaky_tools.py"), directory)
    agents = {
        "sales": {
            "model": {"api_key_secret": "SALES_KEY"},
            "tools": ["leaky_tools:leak_secret", "leaky_tools:raise_secret"],
            "secrets": ["CRM_TOKEN"],
        },
        "writer": {},
        "vault": {"handler": "leaky_tools:dump_environment", "secrets": ["VAULT_TOKEN"]},
    }
    return write_team(directory, "firm", agents=agents, pattern={"kind": "graph"})


@pytest.fixture(scope="module")
def collector():
    with FakeCollector() as collector:
        yield collector


@pytest.fixture(scope="module")
def stack(launch, team, collector, directory):
    environ = SECRETS | collector.environ | CAPTURE_CONTENT_ENVIRON | {"COTERIE_LOG_LEVEL": "debug"}
    with redirect_service_output(directory / "log"):
        return launch(team, environ=environ)


@pytest.fixture(scope="module")
def client(stack):
    return stack.client()


def build_single_node_graph(agent, **inputs):
    return {"nodes": [{"id": "only", "agent": agent, "inputs": inputs or {"task": "Go."}}]}


@pytest.fixture
def scan_outputs(stack, client, collector, model, directory):
    """Assert that no output contains a secret, and return the names of those with a mask."""

    def scan_outputs(run, span_count, *extra_outputs):
        collector.wait_for_trace(run, span_count)
        files = [client.file(run.id, file.name) for file in run.files]
        outputs = {
            "api": str([run, client.events(run.id), files, client.teams(), extra_outputs]),
            "journal": str(
                [path.read_bytes() for path in stack.data_directory.path.glob("journal*")]
            ),
            "telemetry": str([export.SerializeToString() for export in list(collector.received)]),
            "log": (directory / "log").read_text(),
            "prompts": json.dumps([request.body for request in model.requests]),
        }
        for name, output in outputs.items():
            assert not [form for form in (MARKER, *MARKER_BASE64_FORMS) if form in output], name
        return {name for name, output in outputs.items() if "[secret]" in output}

    return scan_outputs


def get_api_key(request):
    return request.headers["authorization"].removeprefix("Bearer ")


def test_a_secret_that_a_tool_leaks_is_masked(client, model, scan_outputs, directory):
    model.expect(reply=[Call("leak_secret"), Call("raise_secret")])
    model.expect("the CRM rejected [secret]", reply="Done.")
    run = client.run("firm", graph=build_single_node_graph("sales"))
    assert run.answer == "Done."
    assert client.file(run.id, "dump.txt").content == b"key=[secret]"
    assert run.hints[0].startswith("leak_secret wrote a secret to dump.txt")
    assert scan_outputs(run, 8) == {"api", "journal", "telemetry", "log", "prompts"}
    (logged,) = [
        line for line in read_log_lines(directory / "log") if line["message"].startswith("logged")
    ]
    assert (logged["run_id"], logged["trace_id"]) == (run.id, run.trace_id)


def test_what_a_handler_raises_is_masked(client, scan_outputs):
    run = client.run("firm", graph=build_single_node_graph("vault", fail=True))
    assert "KeyError: '[secret]'" in run.detail
    scan_outputs(run, 4)


def test_a_key_in_a_providers_errors_is_masked(client, model, scan_outputs):
    model.expect(reply=lambda request: HttpError(503, f"{get_api_key(request)} is busy"))
    model.expect(reply=lambda request: HttpError(400, f"Bad request by {get_api_key(request)}"))
    run = client.run("firm", graph=build_single_node_graph("writer"))
    assert run.state == pb.RUN_STATE_FAILED
    assert "Bad request by [secret]" in run.detail
    scan_outputs(run, 7)


def test_a_key_split_across_streamed_text_is_masked(client, model, scan_outputs):
    key = SECRETS["OPENAI_API_KEY"]
    model.expect(
        reply=(start := Held(remainder := Held(f"{key[-3:]}.", first=f"Mine is {key[:-3]}")))
    )
    run = client.start("firm", graph=build_single_node_graph("writer"))
    deltas = []
    for event in client.watch(run.id, deltas=True):
        start.release()
        if event.delta.text:
            deltas.append(event.delta.text)
            remainder.release()
    assert "".join(deltas) == "Mine is [secret]."
    scan_outputs(client.get(run.id), 4, deltas)


def test_each_agent_uses_its_own_key_and_has_no_other_secret(stack, client, model):
    for agent, key in (("sales", "SALES_KEY"), ("writer", "OPENAI_API_KEY")):
        model.expect(reply="Hello.")
        client.run("firm", graph=build_single_node_graph(agent))
        assert get_api_key(model.requests[-1]) == SECRETS[key]
    handler_environ = json.loads(
        client.run("firm", graph=build_single_node_graph("vault")).outputs["only"]
    )
    assert handler_environ.keys() & SECRETS.keys() == {"VAULT_TOKEN"}
    assert stack.token not in str(handler_environ)
    for pid in stack.pids.values():
        process = psutil.Process(pid)
        assert MARKER not in str([process.environ(), process.cmdline()])
    (listed,) = client.teams()
    assert {agent.name: list(agent.secrets) for agent in listed.agents} == {
        "sales": ["CRM_TOKEN", "SALES_KEY"],
        "writer": ["OPENAI_API_KEY"],
        "vault": ["VAULT_TOKEN"],
    }


def test_a_mounted_secret_goes_only_to_the_agent_that_names_it(team, tmp_path):
    for name, value in SECRETS.items():
        (tmp_path / name).write_text(f"\ufeff{value}\r\n")
    environ = {"COTERIE_SECRETS": str(tmp_path)}
    agent_environ = environment.build_agent_environment(load_team(team), "vault", environ)
    assert {name: value for name, value in agent_environ.items() if MARKER in value} == {
        "VAULT_TOKEN": SECRETS["VAULT_TOKEN"]
    }
    assert MARKER not in str(environment.build_orchestrator_environment(environ | SECRETS))


def test_an_agent_runs_no_tool_of_another_whatever_its_model_calls(client, model, directory):
    printed = (directory / "log").read_text().count("printed")
    names = ("leak_secret", "leaky_tools:leak_secret", "do_math", "os:getenv")
    model.expect(reply=[Call(name) for name in names])
    model.expect(reply="I have no tools.")
    client.run("firm", graph=build_single_node_graph("writer"))
    for name in names:
        assert f"Error: there is no tool {name!r}; your tools are: none" in model.requests[-1].text
    assert (directory / "log").read_text().count("printed") == printed


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ("leaky_tools:dump_environment", "leaky_tools:dump_environment"),
        ({"name": "vault", "handler": "leaky_tools:raise_secret"}, "handler"),
        ({"name": "writer", "tools": ["leak_secret"]}, "leak_secret"),
        ({"name": "sales", "tools": ["os:getenv"]}, "os:getenv"),
        ({"name": "sales", "tools": [{"name": "leak_secret", "config": {"file": "log"}}]}, "file"),
        ({"name": "writer", "instructions": {"file": "log"}}, "instructions"),
        ({"name": "writer", "model": {"base_url": "http://model.invalid"}}, "model"),
        ({"name": "writer", "address": "agent.invalid:1"}, "address"),
        ({"name": "writer", "secrets": ["CRM_TOKEN"]}, "secrets"),
    ],
)
def test_no_request_names_a_module_a_file_an_endpoint_or_a_secret(client, agent, cause):
    with pytest.raises(InvalidInput, match=cause):
        client.start("firm", graph=build_single_node_graph(agent))


def test_a_request_cannot_name_a_team_file(client, team):
    with pytest.raises(NotFound, match="no team called"):
        client.start(str(team), graph=build_single_node_graph("writer"))
