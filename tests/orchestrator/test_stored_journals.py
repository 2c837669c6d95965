"""A journal of every released format opens intact, and its unfinished runs can be completed."""

import os
import shutil
import sqlite3

import pytest

from coterie.errors import JournalError
from coterie.launcher import Stack
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.journal.migrations import FORMAT_VERSION
from tests.cluster.conftest import postgres, temporal  # noqa: F401
from tests.support.archive_tools import IMAGE_CONTENT
from tests.support.archive_workload import (
    FIXTURES_DIRECTORY,
    PATTERNS,
    ArchiveWorkload,
    parse_exported_runs,
    read_fixture,
)
from tests.support.cluster_servers import execute_sql
from tests.support.tool_team import ToolTeam

RELEASED_FORMAT_VERSIONS = [1]


def test_a_stored_journal_opens_intact_and_its_runs_resume(launch, model, tmp_path):
    shutil.copy(FIXTURES_DIRECTORY / "journal-1.sqlite", tmp_path / "journal.sqlite")
    tool_team = ToolTeam(tmp_path)
    client = launch(tool_team.team_file, environ={"COTERIE_HOME": str(tmp_path)}).client()
    exported_runs = parse_exported_runs((FIXTURES_DIRECTORY / "journal-1.jsonl").read_text())
    assert [run.id for run in client.runs()] == [exported.run.id for exported in exported_runs]
    assert "reader" in [token.name for token in client.tokens()]
    for exported in exported_runs:
        assert client.events(exported.run.id) == list(exported.events)
        if exported.run.state != pb.RUN_STATE_RUNNING:
            assert client.get(exported.run.id) == exported.run

    run_id_by_state = {exported.run.state: exported.run.id for exported in exported_runs}
    model.expect("second step", reply="Finished.", times=2)
    model.expect("refunded stored", reply="Finished.")
    for run in (
        client.resume(run_id_by_state[pb.RUN_STATE_RUNNING]),
        client.resume(run_id_by_state[pb.RUN_STATE_FAILED]),
        client.answer(run_id_by_state[pb.RUN_STATE_WAITING], "approve", question_id="q1"),
    ):
        assert client.wait(run.id).answer == "Finished."


@pytest.mark.parametrize("version", RELEASED_FORMAT_VERSIONS)
@pytest.mark.parametrize(
    "suffix",
    [
        pytest.param("sqlite", marks=pytest.mark.faults),
        pytest.param("sql", marks=pytest.mark.cluster),
    ],
)
def test_runs_of_every_pattern_open_intact_and_finish(request, model, tmp_path, version, suffix):
    environ = os.environ | model.environ | {"COTERIE_HOME": str(tmp_path)}
    if is_cluster := suffix == "sql":
        database_url = request.getfixturevalue("postgres").create_database()
        execute_sql(database_url, read_fixture(version, suffix))
        environ["COTERIE_DATABASE_URL"] = database_url
        environ["TEMPORAL_ADDRESS"] = request.getfixturevalue("temporal").address
    else:
        (tmp_path / "journal.sqlite").write_bytes(read_fixture(version, suffix))
    exported_runs = parse_exported_runs(read_fixture(version, f"{suffix}.jsonl"))
    workload = ArchiveWorkload(tmp_path)
    model.always(reply=workload.build_reply)
    with Stack(workload.team_files, environ=environ, server_mode=is_cluster) as stack:
        client = stack.client()
        assert [run.id for run in client.runs()] == [exported.run.id for exported in exported_runs]
        assert "reader" in [token.name for token in client.tokens()]
        for exported in exported_runs:
            if exported.run.state == pb.RUN_STATE_RUNNING:
                # A cluster has already resumed it.
                events = client.events(exported.run.id)
                assert events[: len(exported.events)] == list(exported.events)
            else:
                assert client.export(exported.run.id) == exported

        stored_runs = [exported.run for exported in exported_runs]
        finished_runs = {run.team: run for run in stored_runs if run.task == "Be finished"}
        assert finished_runs.keys() == PATTERNS.keys()
        for stored_run in stored_runs:
            run, expected = finish_run(client, stored_run.id), finished_runs[stored_run.team]
            assert (run.state, run.detail) == (pb.RUN_STATE_SUCCEEDED, expected.detail)
            assert (run.answer, run.outputs) == (expected.answer, expected.outputs)
            assert run.files == expected.files
            assert client.file(run.id, "images/picture.bin").content == IMAGE_CONTENT
    paid_run_ids = [run.id for run in stored_runs if run.task == "Be waiting"]
    assert workload.payment_log.read_text().split() == paid_run_ids


def finish_run(client, run_id):
    client.resume(run_id)
    while (run := client.wait(run_id)).state == pb.RUN_STATE_WAITING:
        client.answer(run_id, "approve", question_id=run.questions[0].id)
    return run


def test_a_journal_from_a_later_version_is_rejected_and_not_modified(launch, tmp_path):
    path = tmp_path / "journal.sqlite"
    with sqlite3.connect(path) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    original_bytes = path.read_bytes()
    with pytest.raises(JournalError, match="upgrade Coterie"):
        launch(environ={"COTERIE_HOME": str(tmp_path)})
    assert path.read_bytes() == original_bytes
