"""Each user error produces one message that names its location, and no traceback."""

import socket

import pytest

from coterie._internal import limits
from coterie.team import SHIPPED_TEAMS_DIRECTORY
from coterie.testing import HttpError
from tests.cli.cli_runner import extract_run_id
from tests.support.helpers import write_team

PATTERN = {"kind": "discussion", "host": "clerk", "participants": ["clerk"], "rounds": 1}


def write_clerk_team(coterie, clerk, **other_agents):
    return write_team(
        coterie.directory, agents={"clerk": clerk, **other_agents}, pattern=PATTERN
    ).name


@pytest.fixture
def unreachable_url():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}/v1"


@pytest.mark.parametrize(
    ("clerk", "message"),
    [
        ({"tool": []}, "team.json: agents.clerk: unknown field 'tool'; did you mean 'tools'?"),
        ({"secrets": ["CRM_TOKEN"]}, "team.json: agents.clerk needs the secret CRM_TOKEN"),
    ],
)
def test_an_invalid_team_is_rejected(coterie, clerk, message):
    assert message in coterie.expect_error("run", write_clerk_team(coterie, clerk), "Go", "--json")


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["solver", "Go", "--detach"], b"", "--detach needs a server"),
        ([SHIPPED_TEAMS_DIRECTORY.parent / "cli/template"], b"", "the task is empty"),
        (["solver", "Go", "--turns", "0"], b"", "--turns must be greater than 0"),
        (["solver", "-"], "Go".encode("utf-16"), "standard input is not UTF-8"),
        (["solver", "-"], b"x" * (limits.MAX_TASK_BYTES + 1), "larger than 4 MiB"),
        (["toolbox", "--graph", "none.json"], b"", "none.json: No such file"),
        (["A task with no team. " * 20], b"", "neither a file nor a shipped team"),
    ],
    ids=["detach", "task", "limit", "encoding", "size", "graph", "team"],
)
def test_invalid_arguments_are_rejected(coterie, arguments, stdin, message):
    assert message in coterie.expect_error("run", *arguments, stdin=stdin)


@pytest.mark.faults
def test_a_rejected_key_and_an_unreachable_endpoint_name_the_agent(coterie, model, unreachable_url):
    model.expect(reply=HttpError(401, f"Incorrect API key: {model.key}"))
    stdout, stderr = coterie("run", write_clerk_team(coterie, {"max_retries": 0}), "Go", status=1)
    (cause,) = [line for line in stderr.splitlines() if "OPENAI_API_KEY" in line]
    assert "clerk" in cause and model.key not in stderr and not stdout

    stdout, stderr = coterie(
        "resume", extract_run_id(stderr), status=1, environ={"OPENAI_BASE_URL": unreachable_url}
    )
    (cause,) = [line for line in stderr.splitlines() if unreachable_url in line]
    assert "clerk" in cause and "cannot be reached" in cause and not stdout


def test_check_reports_every_agents_error_at_once(coterie, unreachable_url):
    (coterie.directory / "broken.py").write_text("1 / 0\n")
    other_agents = {
        "keyless": {"secrets": ["CRM_TOKEN"]},
        "toolless": {"tools": ["broken:look"]},
        "offline": {"model": {"base_url": unreachable_url}},
    }
    stdout, _ = coterie("check", write_clerk_team(coterie, {}, **other_agents), status=2)
    assert [line.split()[1] for line in stdout.splitlines()[1:5]] == ["ok", *["error"] * 3]
    assert "agents.keyless needs the secret CRM_TOKEN" in stdout
    assert "ZeroDivisionError: division by zero (broken.py, line 1)" in stdout
    assert f"team/offline: The model's endpoint {unreachable_url} cannot be reached" in stdout


def test_check_probes_the_fallbacks_of_the_local_model(coterie, model, unreachable_url):
    healthy_agent = {"model": {"fallbacks": [{"name": model.name, "base_url": model.url}]}}
    clerk = {"model": {"fallbacks": [{"name": "spare", "base_url": unreachable_url}]}}
    team_path = write_clerk_team(coterie, clerk, healthy=healthy_agent)
    stdout, _ = coterie("check", team_path, status=2, environ=dict.fromkeys(model.environ, ""))
    assert [line.split()[1] for line in stdout.splitlines()[1:3]] == ["error", "ok"]
    assert f"team/clerk: fallbacks.0: The model's endpoint {unreachable_url}" in stdout
    assert stdout.count("cannot be reached") == 1
