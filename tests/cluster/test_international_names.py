import pytest

from tests.support.international_teams import GRAPH_TEAM, expect_graph_run, write_graph_team

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(240)]


def test_replicas_share_the_runs_of_a_team_whose_name_is_not_ascii(cluster, model, tmp_path):
    cluster.start_agents(write_graph_team(tmp_path))
    first, second = cluster.start_replicas(2)
    expected_answer = expect_graph_run(model)
    run = first.client.run(GRAPH_TEAM, "Count")
    assert run.answer == expected_answer
    assert [listed_run.id for listed_run in second.client.runs(team=GRAPH_TEAM)] == [run.id]
