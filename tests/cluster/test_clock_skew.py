"""Turns and side effects do not depend on an agent's clock agreeing with the orchestrator's."""

import pytest

from coterie.testing import Call
from tests.support.tool_team import ToolTeam

SHIFT_CLOCK = """
_get_time, _get_time_ns = time.time, time.time_ns
time.time = lambda: _get_time() + {seconds}
time.time_ns = lambda: _get_time_ns() + {seconds} * 10**9
"""


def create_skewed_team(directory, seconds):
    tool_team = ToolTeam(directory)
    with (directory / "desk_tools.py").open("a") as module_file:
        module_file.write(SHIFT_CLOCK.format(seconds=seconds))
    return tool_team


def assert_payment_succeeds(client, tool_team, model):
    model.expect(reply=Call("pay", invoice="skewed"))
    model.expect("paid skewed", reply="Paid.")
    assert client.run("desk", "Pay").answer == "Paid."
    assert len(tool_team.read_log("skewed")) == 1


@pytest.mark.faults
@pytest.mark.parametrize("seconds", [10, -10])
def test_a_side_effect_executes_on_one_machine(launch, model, tmp_path, seconds):
    tool_team = create_skewed_team(tmp_path, seconds)
    assert_payment_succeeds(launch(tool_team.team_file).client(), tool_team, model)


@pytest.mark.cluster
def test_a_side_effect_executes_on_a_cluster(cluster, model, tmp_path):
    (directory := tmp_path / "skewed").mkdir()
    tool_team = create_skewed_team(directory, 10)
    cluster.start_agents(tool_team.team_file)
    (replica,) = cluster.start_replicas()
    assert_payment_succeeds(replica.client, tool_team, model)
