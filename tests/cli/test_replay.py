"""Reading exported runs, and the differences that a replay finds in them."""

import codecs
import json

import pytest
from google.protobuf.json_format import MessageToJson

from coterie.errors import InvalidInput
from coterie.team import load_team
from coterie.testing import HttpError
from coterie_orchestrator.commands.replay import read_export
from coterie_orchestrator.engine.replay import ReplayRunContext
from tests.chaos.workload import PATTERNS, Workload
from tests.support.helpers import write_team

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def exports(launch, module_model, tmp_path_factory):
    """A directory with a team and an export of each pattern, and exports of unusual runs."""
    workload = Workload(directory := tmp_path_factory.mktemp("teams"))
    module_model.always("Reject", reply=HttpError(401))
    module_model.always(reply=workload.build_reply)
    client = launch(*workload.team_files).client()
    runs = {kind: client.run(kind, "One task") for kind in PATTERNS}
    runs["failed"] = client.run("graph", "Reject")
    runs["limited"] = client.run("plan-execute", "One task", limits={"turns": 2})
    runs["lowered"] = client.run("review-loop", "One task", limits={"iterations": 1})
    runs["forked"] = client.wait(client.fork(runs["magentic"].id, 5).id)
    runs["follow-up"] = client.run("discussion", "More", after=runs["discussion"].id)
    for name, run in runs.items():
        (directory / f"{name}.run").write_text(MessageToJson(client.export(run.id)))
    module_model.reset()
    return directory


def test_runs_of_every_pattern_and_ending_replay_without_difference(exports, model, coterie):
    stdout, _ = coterie("replay", *exports.glob("*.run"))
    assert stdout.count("no difference") == 10
    assert not model.requests


def test_the_exported_team_is_used_if_its_file_no_longer_exists(exports, coterie):
    text = (exports / "discussion.run").read_text()
    (coterie.directory / "run.json").write_text(text.replace("discussion.json", "deleted.json"))
    stdout, stderr = coterie("replay", "run.json")
    assert stdout.startswith("run.json: no difference in ")
    assert "deleted.json no longer exists, so the team saved in the export is used" in stderr


@pytest.mark.parametrize(
    ("kind", "agents", "pattern", "difference"),
    [
        ("review-loop", {}, {"cycles": 1}, "is no longer executed"),
        (
            "review-loop",
            {},
            {"reviewer": "worker"},
            "uses agent worker, but the recorded run used lead",
        ),
        ("discussion", {}, {"rounds": 3}, "receives a different request"),
        ("plan-execute", {}, {"sign_off": True}, "sign-off is new"),
        ("magentic", {"lead": {"instructions": "Hm."}}, {}, "lead.instructions has changed"),
        ("graph", {"worker": {"instructions": "You work."}}, {}, "worker.tools has changed"),
        ("graph", {}, {"nodes": [{"id": "z", "agent": "lead"}]}, "the graph of"),
    ],
)
async def test_a_team_edit_is_reported_as_a_difference(
    exports, tmp_path, kind, agents, pattern, difference
):
    team = json.loads((exports / f"{kind}.json").read_text())
    path = write_team(tmp_path, agents=team["agents"] | agents, pattern=team["pattern"] | pattern)
    replay = ReplayRunContext(load_team(path), read_export(exports / f"{kind}.run"))
    assert difference in await replay.find_first_difference()


@pytest.mark.parametrize(
    "corrupt_export",
    [
        lambda run: run | {"events": run["events"][:-1]},
        lambda run: run | {"events": run["events"][::-1]},
        lambda run: run | {"events": [{"number": event["number"]} for event in run["events"]]},
        lambda run: run["run"],
        lambda run: [run],
        lambda run: None,
    ],
)
def test_a_corrupt_export_is_rejected(exports, tmp_path, corrupt_export):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(corrupt_export(json.loads((exports / "graph.run").read_text()))))
    with pytest.raises(InvalidInput, match="is not a run that `coterie export` saved"):
        read_export(path)


def test_an_export_can_be_utf16_with_crlf_line_endings(exports, tmp_path):
    text = (exports / "graph.run").read_text().replace("\n", "\r\n")
    (tmp_path / "run.json").write_bytes(codecs.BOM_UTF16_LE + text.encode("utf-16-le"))
    assert (
        read_export(tmp_path / "run.json").to_run_message()
        == read_export(exports / "graph.run").to_run_message()
    )
