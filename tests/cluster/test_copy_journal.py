"""`coterie copy-journal`, as documented in docs/scaling.md."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import Client
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.journal import Journal
from coterie_orchestrator.journal.postgres.store import PostgresStore
from coterie_orchestrator.journal.sqlite.store import SqliteStore
from tests.orchestrator.journal.helpers import read_blob_contents, read_events
from tests.support.archive_tools import IMAGE_CONTENT
from tests.support.archive_workload import parse_exported_runs, read_fixture
from tests.support.cluster_servers import execute_sql

pytestmark = pytest.mark.cluster

JOURNAL_FIXTURE = Path(__file__).parents[1] / "fixtures" / "journal-1.sqlite"
CREATE_CORRUPTING_TRIGGER = """
    CREATE FUNCTION corrupt_event() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {}; END';
    CREATE TRIGGER corrupt_event BEFORE INSERT ON events FOR EACH ROW
    WHEN (NEW.number = 3) EXECUTE FUNCTION corrupt_event()
"""


@pytest.fixture
def data_directory(cluster):
    data_directory = Path(cluster.environ["COTERIE_HOME"])
    data_directory.mkdir(exist_ok=True)
    shutil.copy(JOURNAL_FIXTURE, data_directory / "journal.sqlite")
    return data_directory


def run_copy_journal(cluster, *arguments):
    command = [sys.executable, "-m", "coterie", "copy-journal", *arguments]
    directory = cluster.environ["COTERIE_HOME"]
    return subprocess.run(
        command, env=cluster.environ, cwd=directory, capture_output=True, text=True
    )


def test_a_cluster_resumes_runs_from_the_copy(cluster, data_directory, tool_team, launch, model):
    single_machine = launch(environ={"COTERIE_HOME": str(data_directory)})
    token = single_machine.client().create_token("keeper", admin=True).value
    original_events = {
        run.id: single_machine.client().events(run.id) for run in single_machine.client().runs()
    }
    run_ids_by_state = {run.state: run.id for run in single_machine.client().runs()}
    result = run_copy_journal(cluster)
    event_count = sum(map(len, original_events.values()))
    assert f"Runs: {len(original_events)}, events: {event_count}," in result.stdout
    assert "already has runs or tokens" in run_copy_journal(cluster).stderr

    model.expect("second step", reply="Finished.")
    model.expect("refunded stored", reply="Finished.")
    with Client(cluster.start_replicas()[0].address, token) as client:
        client.answer(run_ids_by_state[pb.RUN_STATE_WAITING], "approve", question_id="q1")
        for state in (pb.RUN_STATE_RUNNING, pb.RUN_STATE_WAITING):
            assert client.wait(run_ids_by_state[state]).answer == "Finished."
        assert [run.id for run in client.runs()] == list(original_events)
        for run_id, events in original_events.items():
            assert client.events(run_id)[: len(events)] == events


@pytest.mark.parametrize("is_migrated", [False, True])
async def test_either_format_is_copied_with_its_blobs_and_is_not_modified(
    cluster, data_directory, is_migrated
):
    (path := data_directory / "journal.sqlite").write_bytes(read_fixture(1, "sqlite"))
    if is_migrated:
        await SqliteStore(path).close()
    original_bytes = path.read_bytes()
    assert run_copy_journal(cluster).stdout.startswith("Copied and verified. Runs: 25,")
    assert path.read_bytes() == original_bytes
    journal = Journal(await PostgresStore.open(cluster.database_url))
    try:
        for exported in parse_exported_runs(read_fixture(1, "sqlite.jsonl")):
            assert await read_events(journal, exported.run.id) == list(exported.events)
        assert (await read_blob_contents(journal)).count(IMAGE_CONTENT) == 1
    finally:
        await journal.close()


@pytest.mark.parametrize(
    "trigger_body", ["RETURN NULL", "NEW.body = NEW.body || NEW.body; RETURN NEW"]
)
def test_a_copy_that_differs_is_rolled_back(cluster, data_directory, trigger_body):
    assert run_copy_journal(cluster).returncode == 0
    execute_sql(cluster.database_url, "TRUNCATE runs, events, tokens, blobs, run_blobs")
    execute_sql(cluster.database_url, CREATE_CORRUPTING_TRIGGER.format(trigger_body))
    result = run_copy_journal(cluster)
    assert result.returncode == 1
    assert "row 3 of table events differs from the source" in result.stderr
    assert execute_sql(cluster.database_url, "SELECT count(*) FROM runs") == [(0,)]


def test_only_a_valid_journal_that_is_not_in_use_is_copied(
    cluster, data_directory, launch, tmp_path
):
    (data_directory / "notes.txt").write_text(
        "Not a database, though long enough to have its header."
    )
    with contextlib.closing(sqlite3.connect(data_directory / "other.sqlite")) as connection:
        connection.execute("CREATE TABLE things (name)")
    result = run_copy_journal(cluster, "missing.sqlite")
    assert "journal file missing.sqlite does not exist" in result.stderr
    assert "cannot be read as a journal" in run_copy_journal(cluster, "notes.txt").stderr
    assert "is not a journal" in run_copy_journal(cluster, "other.sqlite").stderr
    journal_in_use = launch(server_mode=True).data_directory.journal_file
    assert "stop it first" in run_copy_journal(cluster, str(journal_in_use)).stderr
