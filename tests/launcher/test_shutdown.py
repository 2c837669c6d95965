"""A stop request lets a side effect in flight finish, unless it is repeated or cancels the run."""

import os
import signal
import time

import pytest

from coterie.testing import Call
from tests.cli.cli_runner import (
    extract_run_id,
    list_descendant_pids,
    wait_for_exit,
    wait_until_all_exit,
)
from tests.launcher.faulty_team import FaultyTeam
from tests.support.helpers import wait_until
from tests.support.tool_team import ToolTeam

pytestmark = pytest.mark.faults

# Well under the grace period of a side effect.
PROMPT_EXIT_SECONDS = 12


@pytest.fixture
def tool_team(tmp_path, model):
    team = ToolTeam(tmp_path)
    team.block_calls("bill")
    model.expect("Pay", reply=Call("pay", invoice="bill"))
    return team


def start_payment(coterie, tool_team, command):
    """Return the process that serves the run, once the payment is in flight."""
    if command == "run":
        process = coterie.start("run", tool_team.team_file, "Pay")
    else:
        process = coterie.start("up", tool_team.team_file, "--grpc=127.0.0.1:0", "--http=")
        assert process.stderr.readline().startswith(b"Ready")
        coterie("run", "desk", "Pay", "--detach")
    wait_until(lambda: tool_team.read_log("bill"))
    return process


@pytest.mark.parametrize(
    ("command", "exit_status", "effect_seconds", "signals_services"),
    [("up", 0, 8, False), ("run", 1, 3, True)],
)
def test_sigterm_lets_a_side_effect_finish(
    coterie, tool_team, model, command, exit_status, effect_seconds, signals_services
):
    model.always("paid bill", reply="Paid.")
    process = start_payment(coterie, tool_team, command)
    pids = list_descendant_pids(process)
    # systemd signals every process, and `timeout` signals the command twice.
    for pid in (process.pid, *pids, process.pid) if signals_services else (process.pid,):
        os.kill(pid, signal.SIGTERM)
        time.sleep(0.002)
    time.sleep(effect_seconds)
    tool_team.unblock_calls("bill")
    assert "waiting up to 25 s for side effects" in wait_for_exit(process, exit_status)[1]
    wait_until_all_exit(pids)
    assert coterie("resume", extract_run_id(coterie("runs")[0]))[0] == "Paid.\n"
    assert len(tool_team.read_log("bill")) == 1


def test_a_second_signal_stops_every_service(coterie, tool_team):
    process = start_payment(coterie, tool_team, "run")
    pids = list_descendant_pids(process)
    process.terminate()
    time.sleep(0.5)
    assert process.poll() is None
    process.terminate()
    assert process.wait(PROMPT_EXIT_SECONDS) == 1
    wait_until_all_exit(pids)


def test_ctrl_c_does_not_wait_for_a_side_effect(coterie, tool_team):
    process = start_payment(coterie, tool_team, "run")
    process.send_signal(signal.SIGINT)
    assert process.wait(PROMPT_EXIT_SECONDS) == 1


def test_ctrl_c_does_not_wait_for_a_blocked_agent(coterie, tmp_path):
    arguments = ("run", FaultyTeam(tmp_path).team_file, "hold_gil_in_thread")
    process = coterie.start(*arguments, environ={"COTERIE_LIVENESS_TIMEOUT": "0"})
    wait_until((tmp_path / "hold_gil_in_thread.started").exists)
    pids = list_descendant_pids(process)
    process.send_signal(signal.SIGINT)
    assert process.wait(PROMPT_EXIT_SECONDS) == 1
    wait_until_all_exit(pids)
