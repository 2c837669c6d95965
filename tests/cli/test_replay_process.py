"""The child process of `coterie replay`: its reports, its environment and its lifetime."""

import os
import signal

import pytest
from google.protobuf.json_format import MessageToJson

from tests.cli.cli_runner import list_descendant_pids, wait_for_exit, wait_until_all_exit
from tests.support.helpers import write_team

pytestmark = pytest.mark.faults

PATTERN_SOURCE = """
import os, time
from coterie.pattern import Outcome

async def answer(run, settings):
    {statement}
    return Outcome("42")
"""


def write_custom_team(directory, statement="pass"):
    (directory / "answering.py").write_text(PATTERN_SOURCE.format(statement=statement))
    pattern = {"kind": "custom", "function": "answering:answer"}
    return write_team(directory, agents={"clerk": {}}, pattern=pattern)


@pytest.fixture(scope="module")
def exported_run(launch, tmp_path_factory):
    client = launch(write_custom_team(tmp_path_factory.mktemp("team"))).client()
    return MessageToJson(client.export(client.run("team", "Go").id))


@pytest.fixture(autouse=True)
def export_file(coterie, exported_run):
    (path := coterie.directory / "run.json").write_text(exported_run)
    return path


def test_a_patterns_prints_stay_in_order_and_it_sees_no_secret(coterie):
    team = write_custom_team(coterie.directory, 'print("{", os.environ.get("OPENAI_API_KEY"))')
    stdout, stderr = coterie("replay", "run.json", "run.json", "--team", team)
    assert stdout.splitlines() == ["{ None", "run.json: no difference in 0 turns"] * 2
    assert not stderr


def test_an_unreadable_export_is_an_input_error_after_the_earlier_results(coterie):
    stdout, stderr = coterie("replay", "run.json", "missing.json", status=2)
    assert stdout == "run.json: no difference in 0 turns\n"
    assert stderr == "error: missing.json: No such file or directory\n"


def test_a_replay_process_that_exits_early_is_an_error(coterie):
    team = write_custom_team(coterie.directory, "os._exit(0)")
    message = coterie.expect_error("replay", "run.json", "--team", team, status=1)
    assert "exited with status 0 before it finished run.json" in message


@pytest.mark.parametrize(
    ("send_signal", "signal_number", "status"),
    [
        (os.killpg, signal.SIGINT, 1),
        (os.kill, signal.SIGTERM, 1),
        (os.kill, signal.SIGKILL, -signal.SIGKILL),
    ],
    ids=["ctrl-c", "terminate", "kill"],
)
def test_a_signal_leaves_no_process_behind(coterie, send_signal, signal_number, status):
    team = write_custom_team(coterie.directory, 'print("blocked", flush=True); time.sleep(600)')
    process = coterie.start("replay", "run.json", "--team", team)
    assert process.stdout.readline() == b"blocked\n"
    (child_pid,) = list_descendant_pids(process)
    send_signal(process.pid, signal_number)
    assert wait_for_exit(process, status) == ("", "")
    wait_until_all_exit([child_pid])
