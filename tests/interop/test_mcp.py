"""Runs the MCP client against the protocol's own conformance suite and reference server."""

import contextlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from coterie.testing import Call
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import filter_events, wait_until, write_team

pytestmark = pytest.mark.interop

PACKAGES = {
    "stable": "@modelcontextprotocol/conformance@0.1.16",
    "alpha": "@modelcontextprotocol/conformance@0.2.0-alpha.12",
    "everything": "@modelcontextprotocol/server-everything@2026.8.31",
}
STABLE_SCENARIOS = ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"]
ALPHA_SCENARIOS = [
    *STABLE_SCENARIOS,
    "request-metadata",
    "sep-2322-client-request-state",
    "http-standard-headers",
    "http-custom-headers",
    "http-invalid-tool-headers",
    "json-schema-ref-no-deref",
    "json-schema-2020-12-preservation",
]
SCENARIOS = {"stable": STABLE_SCENARIOS, "alpha": ALPHA_SCENARIOS}
CASES = [
    *(f"{version} {name}" for version, names in SCENARIOS.items() for name in names),
    "alpha tools_call --spec-version 2026-07-28",
]
# OAuth, and the optional extension for skills, are not supported.
UNSUPPORTED_PREFIXES = ("auth/", "sep-2640-")


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    """The command that runs each of `PACKAGES`."""
    node = shutil.which("node")
    assert node and shutil.which("npm"), "these tests need Node.js 22 or newer, and npm, on PATH"
    version = subprocess.check_output([node, "--version"], text=True).strip()
    assert int(version[1:].partition(".")[0]) >= 22, f"{node} is {version}; expected 22 or newer"
    directory = tmp_path_factory.mktemp("npm")
    specifiers = [f"{alias}@npm:{package}" for alias, package in PACKAGES.items()]
    options = ["--prefix", directory, "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(["npm", "install", *options, *specifiers], check=True)
    return {
        alias: [node, str(directory / "node_modules" / alias / "dist" / "index.js")]
        for alias in PACKAGES
    }


def isolate_network(command):
    """A scenario's server listens on every interface, so give it only a private loopback."""
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


@pytest.mark.parametrize("version", SCENARIOS)
def test_every_supported_scenario_is_listed(commands, version):
    listing = subprocess.check_output([*commands[version], "list", "--client"], text=True)
    names = re.findall(r"^  - (\S+)", listing, re.MULTILINE)
    supported_names = [name for name in names if not name.startswith(UNSUPPORTED_PREFIXES)]
    assert supported_names == SCENARIOS[version]


def run_scenario(commands, case, output_directory):
    version, scenario, *options = case.split()
    client_command = shlex.join([sys.executable, "-m", "tests.interop.mcp_conformance_client"])
    arguments = ["--command", client_command, "--scenario", scenario, "-o", output_directory]
    command = isolate_network([*commands[version], "client", *arguments, *options])
    return subprocess.run(command, capture_output=True, text=True), output_directory


@pytest.fixture(scope="module")
def scenario_futures(commands, tmp_path_factory):
    """Starting the processes takes most of the time, so two scenarios run at once."""
    with ThreadPoolExecutor(2) as pool:
        yield {
            case: pool.submit(run_scenario, commands, case, tmp_path_factory.mktemp("report"))
            for case in CASES
        }


@pytest.mark.parametrize("case", CASES)
def test_a_conformance_scenario_passes(scenario_futures, case):
    process, output_directory = scenario_futures[case].result()
    assert process.returncode == 0, process.stdout + process.stderr
    (report_path,) = output_directory.rglob("checks.json")
    statuses = {check["status"] for check in json.loads(report_path.read_text())}
    assert statuses - {"INFO", "SKIPPED"} == {"SUCCESS"}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serve_over_http(command, port, directory):
    # The server has no option for its address, and one of its tools returns its environment.
    preload_path = directory / "bind_loopback.cjs"
    preload_path.write_text(
        'const { prototype } = require("node:net").Server, { listen } = prototype;\n'
        "prototype.listen = function (port, callback) {\n"
        '  return listen.call(this, port, "127.0.0.1", callback);\n'
        "};\n"
    )
    node, script = command
    arguments = [node, "--require", preload_path, script, "streamableHttp"]
    with subprocess.Popen(arguments, env={"PORT": str(port)}) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield
        finally:
            process.kill()


def test_a_run_survives_a_restart_of_the_reference_server(commands, launch, model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused_socket:
        port = unused_socket.getsockname()[1]
    stdio_command = [*commands["everything"], "stdio"]
    servers = {
        "http": {"url": f"http://127.0.0.1:{port}/mcp", "tools": ["echo"]},
        "stdio": {"command": stdio_command, "tools": ["echo"]},
    }
    path = write_team(
        tmp_path,
        agents={"clerk": {"tools": ["ask_user"], "mcp": servers}},
        pattern={
            "kind": "graph",
            "nodes": [{"id": "a", "agent": "clerk", "inputs": {"task": "x"}}],
        },
    )
    model.expect(reply=[Call(f"{name}_echo", message="before") for name in servers])
    model.expect(reply=Call("ask_user", question="Continue?"))
    model.expect(reply=[Call(f"{name}_echo", message="after") for name in servers])
    model.expect(reply="done")
    with serve_over_http(commands["everything"], port, tmp_path):
        stack = launch(path)
        with stack.client() as client:
            run = client.run("team", "go")
    descendants = psutil.Process(stack.pids["team/clerk"]).children(recursive=True)
    (stdio_process,) = [process for process in descendants if process.cmdline() == stdio_command]
    stdio_process.kill()
    with serve_over_http(commands["everything"], port, tmp_path), stack.client() as client:
        client.answer(run.id, "yes")
        run = client.wait(run.id)
        assert (run.state, run.answer) == (pb.RUN_STATE_SUCCEEDED, "done"), run.questions
        results = [
            result.result for result in filter_events(client.events(run.id), "tool_finished")
        ]
    assert results == [*["Echo: before"] * 2, "yes", *["Echo: after"] * 2]
