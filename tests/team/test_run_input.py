import pytest

from coterie._internal import limits
from coterie.errors import InvalidInput
from coterie.team import load_team
from coterie.team.run_input import validate_run_input
from tests.support.helpers import write_team


def load_graph_team(directory, *nodes):
    agents = {"writer": {}, "echo": {"handler": "echo"}}
    pattern = {"kind": "graph", "nodes": [{"id": "only", **node} for node in nodes]}
    return load_team(write_team(directory, agents=agents, pattern=pattern))


@pytest.mark.parametrize(
    ("task", "graph", "message"),
    [
        (" \n", "", "the task is empty"),
        ("é" * (limits.MAX_TASK_BYTES // 2 + 1), "", f"the limit is {limits.MAX_TASK_BYTES}"),
        ("Go", "{}", "has pattern plan-execute, so it takes no graph"),
    ],
    ids=["empty_task", "large_task", "unexpected_graph"],
)
def test_invalid_input_is_rejected_with_its_cause(task, graph, message):
    with pytest.raises(InvalidInput, match=message):
        validate_run_input(load_team("solver"), task, graph)


@pytest.mark.parametrize("inputs", [{}, {"task": "${task}"}])
def test_a_graph_needs_a_task_only_if_a_model_would_get_an_empty_prompt(tmp_path, inputs):
    validate_run_input(load_graph_team(tmp_path, {"agent": "echo", "inputs": inputs}), "", "")
    team = load_graph_team(tmp_path, {"agent": "writer", "inputs": inputs})
    with pytest.raises(InvalidInput, match="the task is empty"):
        validate_run_input(team, "", "")


def test_a_team_without_nodes_needs_a_graph_whose_errors_name_its_source(tmp_path):
    team = load_graph_team(tmp_path)
    with pytest.raises(InvalidInput, match="has no nodes, so send a graph"):
        validate_run_input(team, "Go", "")
    with pytest.raises(InvalidInput, match=r"^mine\.json: has no nodes"):
        validate_run_input(team, "Go", "{}", graph_source="mine.json")
