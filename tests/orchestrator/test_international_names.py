"""Teams and agents whose names are not ASCII, through real processes."""

import contextlib

import pytest
from rich.cells import cell_len

from coterie.v1 import run_pb2 as pb
from tests.cli.cli_runner import CliRunner
from tests.support.helpers import wait_until, write_team
from tests.support.http_client import HttpApiClient, expect_json
from tests.support.international_teams import (
    CHINESE,
    FRENCH,
    GRAPH_TEAM,
    HINDI,
    THAI,
    decompose_text,
    expect_graph_run,
    write_graph_team,
)
from tests.support.otlp_collector import FakeCollector
from tests.support.prometheus import scrape_metrics

PATTERNS = {
    "经理": {"kind": "magentic", "manager": THAI, "members": [decompose_text(FRENCH)]},
    "计划": {"kind": "plan-execute", "planner": THAI, "executors": [FRENCH], "reviewer": THAI},
    "讨论": {"kind": "discussion", "host": THAI, "participants": [HINDI], "rounds": 1},
}


@pytest.fixture(scope="module")
def collector():
    with FakeCollector() as collector:
        yield collector


@pytest.fixture(scope="module")
def stack(collector, launch, tmp_path_factory):
    directory = tmp_path_factory.mktemp("teams")
    team_files = [
        write_team(directory, name, name=name, agents={THAI: {}, member: {}}, pattern=pattern)
        for (name, pattern), member in zip(PATTERNS.items(), (FRENCH, FRENCH, HINDI), strict=True)
    ]
    team_files.append(write_graph_team(directory))
    return launch(*team_files, environ=collector.environ, http="127.0.0.1:0", server_mode=True)


def test_a_graph_runs_over_http_with_a_scoped_token_and_is_observable(stack, model, collector):
    expected_answer, team_name = expect_graph_run(model), decompose_text(GRAPH_TEAM)
    token = stack.client().create_token("ada", teams=[team_name])
    with HttpApiClient(stack, token.value) as http:
        run = http.run_task("Count", team=team_name)
        listed_runs = expect_json(http.get("/v1/runs", params={"team": team_name}))["runs"]
    assert (run["team"], run["answer"]) == (GRAPH_TEAM, expected_answer)
    assert run["id"] in [listed_run["id"] for listed_run in listed_runs]
    with HttpApiClient(stack) as http:
        assert scrape_metrics(http, GRAPH_TEAM)["agent_up", CHINESE] == 1
    service = f"{GRAPH_TEAM}/{CHINESE}"
    wait_until(lambda: service in {span.service for span in collector.get_spans(run["traceId"])})


def test_a_manager_assigns_a_task_with_the_name_in_either_form(stack, model):
    assignment = {"member": decompose_text(FRENCH), "task": "Draft it."}
    model.expect("Make a plan", reply={"plan": ["Draft"], "assignments": [assignment]})
    model.expect("Draft it.", reply="A draft.")
    model.expect("Judge the reports", reply={"done": True, "progress": True, "looping": False})
    model.expect("Write the final answer", reply="Done.")
    run = stack.client().run("经理", "Write")
    assert (run.answer, set(run.usage_by_agent)) == ("Done.", {THAI, FRENCH})
    assert FRENCH in model.requests[0].text


def test_a_planner_names_its_executor(stack, model):
    model.expect(FRENCH, reply={"steps": [{"executor": FRENCH, "task": "Draft it."}]})
    model.expect("Draft it.", reply="A draft.")
    model.expect("A draft.", reply={"approved": True, "answer": "Done."})
    run = stack.client().run("计划", "Write")
    assert (run.answer, set(run.usage_by_agent)) == ("Done.", {THAI, FRENCH})


def test_a_discussion_names_its_speakers(stack, model):
    model.expect("Debate", reply="I agree.")
    model.expect(HINDI, "I agree.", reply="All agree.")
    assert stack.client().run("讨论", "Debate").state == pb.RUN_STATE_SUCCEEDED


def test_the_cli_aligns_columns_by_display_width(stack, model, tmp_path):
    expect_graph_run(model)
    run = stack.client().run(GRAPH_TEAM, "Count")
    environ = {"COTERIE_SERVER": stack.address, "COTERIE_TOKEN": stack.token}
    with contextlib.closing(CliRunner(tmp_path, model)) as coterie:
        lines = "".join(coterie("show", run.id, environ=environ)).splitlines()
    symbol_columns = [cell_len(line.partition("✓")[0]) for line in lines if "✓" in line]
    assert len(symbol_columns) == 3 and len(set(symbol_columns)) == 1
    assert [line for line in lines if line.startswith(f"{CHINESE}        1  ")]
