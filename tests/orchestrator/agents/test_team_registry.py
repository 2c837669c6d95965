"""Which runs an orchestrator executes, when several projects share a journal."""

import shutil
from pathlib import Path

import pytest

from coterie._internal.rpc.credentials import ensure_signing_keys
from coterie.deploy.team_files import TeamImageFiles
from coterie.errors import Conflict, InvalidInput
from coterie.team import load_team
from coterie.testing import Call, Held, HttpError
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.agents.team_registry import TeamRegistry
from tests.support.helpers import wait_until, write_team
from tests.support.tool_team import ToolTeam, kill_services


def write_project(directory, instructions="Work.", source="RATE = 1"):
    directory.mkdir(exist_ok=True)
    (directory / "shop.py").write_text(source)
    agents = {"clerk": {"instructions": instructions, "tools": ["shop:pay"]}}
    fields = {"model": {"temperature": 0}, "agents": agents, "pattern": {"kind": "graph"}}
    return load_team(write_team(directory, **fields))


@pytest.fixture
def resolve_team(tmp_path):
    """Return the team with which a server of `served_team` executes a run of `run_team`."""
    ensure_signing_keys(tmp_path / "keys")

    async def resolve_run_team(run_team, served_team, **options):
        addresses = {f"{served_team.name}/{name}": "unix:unused" for name in served_team.agents}
        registry = TeamRegistry([served_team], addresses, tmp_path / "keys", **options)
        started = pb.RunStarted(team=run_team.name, team_json=run_team.snapshot)
        try:
            return registry.resolve_run_team(started).team
        finally:
            await registry.close()

    return resolve_run_team


@pytest.mark.parametrize("is_cluster", [False, True])
@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("difference", [{"instructions": "Rest."}, {"source": "RATE = 2"}])
async def test_another_projects_run_is_refused(
    resolve_team, tmp_path, difference, is_deleted, is_cluster
):
    run_team = write_project(tmp_path / "first")
    served_team = write_project(tmp_path / "second", **difference)
    if is_deleted:
        shutil.rmtree(run_team.directory)
    with pytest.raises(Conflict, match=r"first/team\.json, is not served here.*second/team\.json"):
        await resolve_team(run_team, served_team, is_cluster=is_cluster)


async def test_a_copy_is_another_project_except_in_a_cluster(resolve_team, tmp_path):
    run_team, served_team = (write_project(tmp_path / name) for name in ("first", "second"))
    with pytest.raises(Conflict):
        await resolve_team(run_team, served_team)
    assert await resolve_team(run_team, served_team, is_cluster=True) == run_team


async def test_an_edited_team_keeps_its_runs_by_any_path_to_its_directory(resolve_team, tmp_path):
    run_team = write_project(tmp_path / "first")
    edited_team = write_project(tmp_path / "first", "Rest.", "RATE = 2")
    (tmp_path / "link").symlink_to("first")
    for served_team in (edited_team, load_team(tmp_path / "link")):
        assert await resolve_team(run_team, served_team) == run_team


@pytest.mark.parametrize("has_digests", [True, False])
async def test_a_moved_project_keeps_its_runs(resolve_team, tmp_path, has_digests):
    run_team = write_project(tmp_path / "first")
    if not has_digests:
        run_team = run_team.model_copy(update={"module_digests": {}})
    moved_directory = run_team.directory.rename(tmp_path / "moved")
    assert (await resolve_team(run_team, load_team(moved_directory))).directory == moved_directory


async def test_a_container_serves_the_runs_of_its_source_project(resolve_team, tmp_path):
    run_team = write_project(tmp_path / "first")
    (image_directory := tmp_path / "image").mkdir()
    for name, data in TeamImageFiles(run_team, image_directory).files.items():
        (image_directory / name).write_bytes(data)
    assert await resolve_team(run_team, load_team(image_directory), is_cluster=True) == run_team


async def test_a_shipped_team_is_the_same_in_every_installation(resolve_team):
    served_team = load_team("solver")
    fields = {"description": "Older.", "path": Path("/venv/coterie/teams/solver/team.yaml")}
    run_team = served_team.model_copy(update=fields)
    user_team = run_team.model_copy(update={"path": Path("/home/ada/solver/team.yaml")})
    assert (await resolve_team(run_team, served_team)).description == "Older."
    with pytest.raises(Conflict):
        await resolve_team(user_team, served_team)


@pytest.mark.parametrize("field_name", ["module_digests", "replaced_path"])
def test_a_team_file_cannot_set_the_fields_that_identify_it(tmp_path, field_name):
    with pytest.raises(InvalidInput, match=f"unknown field '{field_name}'"):
        load_team(write_team(tmp_path, **{field_name: "x"}))


@pytest.mark.faults
def test_a_server_leaves_another_projects_runs_alone(launch, model, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    first, second = ToolTeam(tmp_path / "first"), ToolTeam(tmp_path / "second")
    environ = {"COTERIE_HOME": str(tmp_path / "home")}
    model.expect("Refund", reply=Call("refund", invoice="A1"))
    model.expect("Fail", reply=HttpError(401))
    model.expect("Stall", reply=(held_reply := Held()))
    first_stack = launch(first.team_file, environ=environ)
    waiting, failed = (first_stack.client().run("desk", task) for task in ("Refund", "Fail"))
    running = first_stack.client().start("desk", "Stall")
    assert held_reply.arrived.wait(30)
    kill_services(first_stack, "orchestrator")

    client = launch(second.team_file, environ=environ, server_mode=True).client()
    original_events = [client.events(run.id) for run in (waiting, failed, running)]
    assert str(first.team_file) in wait_until(lambda: client.get(running.id).detail)
    for send_request in (
        lambda: client.answer(waiting.id, "approve"),
        lambda: client.resume(failed.id),
        lambda: client.resume(running.id),
        lambda: client.fork(failed.id, 1),
    ):
        with pytest.raises(Conflict, match="is not served here"):
            send_request()
    assert [client.events(run.id) for run in (waiting, failed, running)] == original_events
    assert second.read_log("A1") == []
