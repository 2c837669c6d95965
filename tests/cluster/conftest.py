import os

import pytest

from tests.cluster.local_cluster import LocalCluster
from tests.support.cluster_servers import PostgresServer, TemporalServer
from tests.support.tool_team import ToolTeam


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with TemporalServer() as server:
        yield server


@pytest.fixture
def cluster(postgres, temporal, model, tmp_path):
    """A cluster with a new database and no running process."""
    settings = {
        "COTERIE_HOME": str(tmp_path / "home"),
        "COTERIE_DATABASE_URL": postgres.create_database(),
        "TEMPORAL_ADDRESS": temporal.address,
        "TEMPORAL_CONFIG_FILE": os.devnull,
    }
    with LocalCluster({**os.environ, **model.environ, **settings}) as cluster:
        yield cluster


@pytest.fixture
def tool_team(cluster, tmp_path):
    tool_team = ToolTeam(tmp_path)
    cluster.start_agents(tool_team.team_file)
    return tool_team
