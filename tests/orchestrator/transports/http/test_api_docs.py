"""Checks docs/api.md with curl and grpcurl, and the OpenAPI document with schemathesis."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from coterie.testing import Call
from coterie_orchestrator.transports.http.routes import ROUTES
from tests.support.doc_examples import DOCS_DIRECTORY, read_example, read_examples
from tests.support.http_client import HttpApiClient

BIN_DIRECTORY = Path(sys.executable).parent
EXAMPLE_SEPARATOR = "=== next example ==="


def test_the_table_of_operations_lists_every_route():
    rows = re.findall(
        r"^\| `(\w+)` \| `(\w+) (\S+)` \|", (DOCS_DIRECTORY / "api.md").read_text(), re.M
    )
    assert sorted(rows) == sorted(
        (route.rpc.name, route.http_method, route.openapi_path) for route in ROUTES
    )


@pytest.mark.browser
def test_the_curl_and_grpcurl_examples_run(launch_http_server, model, tmp_path):
    step = {"executor": "executor", "task": "Multiply.", "needs": []}
    model.always("You are the planner", reply={"steps": [step]})
    model.always(
        "You are the reviewer", reply={"approved": True, "answer": "Solved.", "reason": ""}
    )
    model.always("Your step", reply="Solved.")
    stack = launch_http_server("solver", "toolbox")
    script = f"echo {EXAMPLE_SEPARATOR}\n".join(read_examples("api.md", "sh"))
    script = script.replace("127.0.0.1:7410", stack.address)
    script = script.replace("127.0.0.1:7411", stack.http_address)
    overrides = {
        "PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}",
        "COTERIE_HOME": str(stack.data_directory.path),
    }
    result = subprocess.run(
        ["bash", "-euc", script],
        env=os.environ | overrides,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr

    _, run_output, graph_output, events_output, _, grpc_output = result.stdout.split(
        EXAMPLE_SEPARATOR
    )
    assert (json.loads(run_output)["answer"], json.loads(run_output)["owner"]) == ("Solved.", "me")
    assert json.loads(json.loads(graph_output)["outputs"]["total"])["sum"] == 42
    full_stream, resumed_stream, _ = re.split(r"event: run\ndata: .*\n\n", events_output.lstrip())
    assert full_stream.startswith("id: 1\n")
    assert resumed_stream == full_stream[full_stream.index("id: 4\n") :]
    assert "<svg" in (tmp_path / "sales.svg").read_text()
    assert re.search(r'"SERVING".*"answer": "Solved\.".*"run": \{', grpc_output, re.S), grpc_output
    with HttpApiClient(stack) as http:
        assert http.post("/v1/runs", json={"tsak": ""}).json() == json.loads(
            read_example("api.md", "json")
        )


@pytest.mark.browser
@pytest.mark.timeout(600)
def test_schemathesis_finds_no_server_error(stack, http, model, tmp_path):
    model.always("Kept text", reply="Done.")
    model.always(reply=Call("save", name="notes", text="Kept text"))
    run_ids = [http.run_task("Save it")["id"] for _ in range(20)]
    # Generated names would always return 404, so most requests use an existing team and runs.
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        dictionaries.runs.values = {json.dumps(run_ids)}
        dictionaries.teams.values = ["office"]
        dictionaries.files.values = ["notes"]
        [parameters]
        "path.name" = {{dictionary = "files", probability = 0.5}}
        "path.id" = {{dictionary = "runs", probability = 0.8}}
        "body.team" = {{dictionary = "teams", probability = 0.8}}
        """
    )
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    command = [
        *(
            BIN_DIRECTORY / "schemathesis",
            "run",
            f"{http.base_url}/openapi.json",
            f"--checks={checks}",
        ),
        *(f"--header=Authorization: Bearer {stack.token}", "--seed=1", "--max-examples=40"),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"Tested: {len(ROUTES)}" in result.stdout
