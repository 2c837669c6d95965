"""Validates a run's task and graph against its team, for the CLI and the API alike."""

from coterie._internal import limits
from coterie.errors import InvalidInput
from coterie.team.graph import parse_graph
from coterie.team.spec import Team


class EmptyTaskError(InvalidInput):
    """The team needs a task, and the run has none."""


def validate_run_input(team: Team, task: str, graph: str, *, graph_source: str = "graph") -> None:
    """Check that `team` can run on `task` and `graph`.

    Args:
        team: The team that the run uses.
        task: The task text.
        graph: The graph sent with the run as JSON text, or an empty string.
        graph_source: The name of `graph` in error messages, such as its file's path.

    Raises:
        EmptyTaskError: `task` is empty, and the team requires one.
        InvalidInput: `task` is too large, or `graph` is invalid, missing or not accepted.
    """
    if (byte_count := len(task.encode())) > limits.MAX_TASK_BYTES:
        raise InvalidInput(f"the task has {byte_count} bytes; the limit is {limits.MAX_TASK_BYTES}")
    pattern = team.pattern
    if graph and pattern.kind != "graph":
        raise InvalidInput(f"team {team.name} has pattern {pattern.kind}, so it takes no graph")
    if graph:
        parse_graph(graph, team.agents, graph_source)
    elif pattern.kind == "graph" and not pattern.nodes:
        raise InvalidInput(f"team {team.name} has no nodes, so send a graph with the run")
    elif not task.strip() and _requires_task(team):
        raise EmptyTaskError("the task is empty")


def _requires_task(team: Team) -> bool:
    """A graph needs no task, unless a model would otherwise receive an empty prompt."""
    return team.pattern.kind != "graph" or any(
        not team.agents[node.agent.name].handler and list(node.inputs.values()) in ([], ["${task}"])
        for node in team.pattern.nodes
    )
