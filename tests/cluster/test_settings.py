"""The environment variables that enable cluster mode, and the optional `cluster` extra."""

import os
import re
import subprocess
import sys

import pytest

from coterie.errors import CoterieError, InvalidInput
from coterie.launcher import environment
from coterie.team import load_team
from tests.support.cluster_servers import find_free_port
from tests.support.doc_examples import DOCS_DIRECTORY

CLUSTER_ENVIRON = {
    "COTERIE_DATABASE_URL": "postgresql://127.0.0.1/unused",
    "TEMPORAL_ADDRESS": "127.0.0.1:1",
}


@pytest.fixture
def environ_without_extra(tmp_path):
    block_imports_source = (
        "import sys; sys.modules.update(psycopg=None, psycopg_pool=None, temporalio=None)"
    )
    (tmp_path / "sitecustomize.py").write_text(block_imports_source)
    environ = {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", "import psycopg"], env=environ, stderr=subprocess.DEVNULL
    )
    assert result.returncode
    return environ


@pytest.mark.parametrize("variable", CLUSTER_ENVIRON)
def test_each_cluster_variable_requires_the_other(launch, variable):
    with pytest.raises(InvalidInput, match=f"{variable} is set and .* is not"):
        launch(environ={variable: CLUSTER_ENVIRON[variable]}, server_mode=True)


def test_a_single_command_does_not_join_a_cluster(launch):
    with pytest.raises(InvalidInput, match="set COTERIE_SERVER"):
        launch(environ=CLUSTER_ENVIRON)


def test_only_a_cluster_needs_the_extra(launch, environ_without_extra):
    assert list(launch(environ=environ_without_extra, server_mode=True).client().runs()) == []
    with pytest.raises(InvalidInput, match=r"coterie\[cluster\]"):
        launch(environ=CLUSTER_ENVIRON | environ_without_extra, server_mode=True)


def test_copy_journal_reports_the_missing_extra(environ_without_extra):
    result = subprocess.run(
        [sys.executable, "-m", "coterie", "copy-journal"],
        env=os.environ | CLUSTER_ENVIRON | environ_without_extra,
        capture_output=True,
        text=True,
    )
    assert result.returncode
    assert "a cluster needs an extra: pip install 'coterie[cluster]'" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_concurrent_run_limit_must_be_a_positive_integer(launch):
    with pytest.raises(InvalidInput, match="COTERIE_RUNS_IN_FLIGHT must be an integer from 1 to"):
        launch(environ={"COTERIE_RUNS_IN_FLIGHT": "0"})


def test_only_the_orchestrator_gets_the_settings():
    settings = CLUSTER_ENVIRON | dict.fromkeys(
        ["PGPASSFILE", "TEMPORAL_API_KEY", "TEMPORAL_TLS"], "x"
    )
    assert environment.build_orchestrator_environment(settings).items() >= settings.items()
    agent_environ = environment.build_agent_environment(load_team("solver"), "planner", settings)
    assert not settings.keys() & (
        agent_environ.keys() | environment.build_model_environment(settings).keys()
    )


@pytest.mark.cluster
def test_an_invalid_setting_is_reported_without_the_password(cluster):
    url = cluster.database_url
    for setting, value, expected_message in [
        (
            "COTERIE_DATABASE_URL",
            "mysql://ann:hunter2@127.0.0.1/db",
            "must have the form postgresql",
        ),
        ("COTERIE_DATABASE_URL", url.replace("@", "hunter2@"), "password authentication failed"),
        ("COTERIE_DATABASE_URL", f"{url}_missing", "does not exist"),
        ("TEMPORAL_ADDRESS", f"127.0.0.1:{find_free_port()}", "cannot connect to Temporal at"),
        ("TEMPORAL_NAMESPACE", "missing", "missing is not found"),
        (
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH",
            f"{os.devnull}/ca.pem",
            r"invalid TEMPORAL_\* settings",
        ),
    ]:
        with pytest.raises(CoterieError, match=expected_message) as error_info:
            cluster.start_replicas(**{setting: value})
        assert "hunter2" not in str(error_info.value)


def test_the_documented_estimate_follows_from_its_measurements():
    page = (DOCS_DIRECTORY / "scaling.md").read_text()
    rows = re.findall(r"^\| (.+) \| ([\d.]+) \| ([\d.]+) \| ([\d,]+) \|$", page, re.M)
    assert len(rows) == 7
    assert {name: estimate for name, _, _, estimate in rows} == {
        name: f"{20_000 * float(turn_cost) + 100_000 * float(second_cost):,.0f}"
        for name, turn_cost, second_cost, _ in rows
    }
