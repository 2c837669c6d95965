"""`answer`, `resume` and `fork` continue the right question, budget and project."""

import shlex

import pytest

from coterie.testing import Call
from tests.cli.cli_runner import extract_run_id
from tests.support.tool_team import ToolTeam, build_chain_graph

pytestmark = pytest.mark.faults


def create_project(directory, **fields):
    directory.mkdir(parents=True)
    return ToolTeam(directory, **fields)


def extract_command(stderr):
    return shlex.split(stderr.rpartition(" with: coterie ")[2], comments=True)


@pytest.mark.parametrize("has_server", [False, True])
def test_a_repeated_answer_does_not_approve_the_next_call(coterie, launch, model, has_server):
    project = ToolTeam(coterie.directory)
    if has_server:
        launch(project.team_file, environ=coterie.environ, server_mode=True)
    model.expect("Refund twice", reply=Call("refund", invoice="small"))
    model.expect("refunded small", reply=Call("refund", invoice="large"))
    model.expect("refunded large", reply="Done.")
    run_id = extract_run_id(coterie("run", project.team_file, "Refund twice", status=1)[1])
    coterie("answer", run_id, "approve", status=1)
    _, stderr = coterie("answer", run_id, "approve", status=2)
    assert '"invoice": "large"' in stderr and project.read_log("large") == []
    assert extract_command(stderr) == ["answer", run_id, "approve", "--question", "q2"]
    assert coterie(*extract_command(stderr))[0] == "Done.\n"


def test_a_run_at_its_limit_resumes_with_a_new_budget(coterie, model):
    project = ToolTeam(coterie.directory, pattern={"kind": "graph", **build_chain_graph("A", "B")})
    model.always(reply="Done.")
    run_id = extract_run_id(coterie("run", project.team_file, "--turns", 1, status=1)[1])
    message = coterie.expect_error("resume", run_id, "--tokens", 5000, status=1)
    assert message.endswith(f"coterie resume {run_id} --turns N")
    run = coterie.run_json("resume", run_id, "--turns", 1)
    assert (run["state"], run["usage"]["turns"]) == ("RUN_STATE_SUCCEEDED", 2)


def test_commands_avoid_a_server_whose_team_only_shares_the_name(coterie, launch, model):
    served = create_project(coterie.directory / "served")
    project = create_project(coterie.directory / "desk")
    team_file = project.write_team_file("You are the local clerk.")
    (team_file.parent / "team.json").write_text('{"name": "desk",' + team_file.read_text()[1:])
    launch(served.team_file, environ=coterie.environ, server_mode=True)
    model.expect("local clerk", "Refund", reply=Call("refund", invoice="A1"), times=2)
    model.expect("local clerk", "refunded A1", reply="Done.")
    _, stderr = coterie("run", "desk", "Refund", status=1)
    assert "serves another team named desk" in stderr
    coterie("fork", extract_run_id(stderr), "--at", 1, status=1)
    assert coterie(*extract_command(stderr))[0] == "Done.\n"
    assert (len(project.read_log("A1")), served.read_log("A1")) == (1, [])


def test_team_continues_a_run_in_a_project_that_was_moved_and_edited(coterie, model):
    project = create_project(coterie.directory / "old")
    model.expect("Refund", reply=Call("refund", invoice="A1"))
    model.expect("new clerk", "refused", reply="Not refunded.")
    run_id = extract_run_id(coterie("run", project.team_file, "Refund", status=1)[1])
    project.write_team_file("You are the new clerk.")
    project.team_file.parent.rename(coterie.directory / "new")
    assert "If it was moved, add --team" in coterie("answer", run_id, "deny", status=2)[1]
    assert coterie("answer", run_id, "deny", "--team", "new/desk.json")[0] == "Not refunded.\n"
