"""With no server, a command starts temporary services, and none outlives it."""

import json
import os
import signal

import pytest

from coterie.testing import Held
from tests.cli.cli_runner import (
    extract_run_id,
    list_descendant_pids,
    wait_for_exit,
    wait_until_all_exit,
)
from tests.support.helpers import write_team

NODES = [
    {"id": name, "agent": "writer", "inputs": {"task": f"Write {name} after {previous_text}"}}
    for name, previous_text in [
        ("one", "${task}"),
        ("two", "${one.text}"),
        ("three", "${two.text}"),
    ]
]


def write_writer_team(directory, instructions="You write."):
    agents = {"writer": {"instructions": instructions}}
    return write_team(directory, agents=agents, pattern={"kind": "graph", "nodes": NODES})


def start_until_request(coterie, model, phrase, *arguments):
    """Start a command and block it at the model request with `phrase`. Also return its pids."""
    model.expect(phrase, reply=(held := Held()))
    process = coterie.start(*arguments)
    assert held.arrived.wait(60)
    pids = list_descendant_pids(process)
    assert len(pids) >= 3
    return process, pids


def test_ctrl_c_cancels_the_run(coterie, model):
    team = write_writer_team(coterie.directory)
    # Too long to hold a Unix socket.
    (long_tmpdir := coterie.directory / ("t" * 100)).mkdir()
    coterie.environ["TMPDIR"] = str(long_tmpdir)
    process, pids = start_until_request(coterie, model, "Write one", "run", team, "Go", "--json")
    process.send_signal(signal.SIGINT)
    assert json.loads(wait_for_exit(process, 1)[0])["state"] == "RUN_STATE_CANCELLED"
    wait_until_all_exit(pids)


@pytest.mark.faults
def test_a_run_survives_any_kill_and_repeats_no_journaled_turn(coterie, model):
    team = write_writer_team(coterie.directory)
    process, pids = start_until_request(coterie, model, "Write one", "run", team, "Go")
    process.terminate()
    _, stderr = wait_for_exit(process, 1)
    wait_until_all_exit(pids)
    run_id = extract_run_id(stderr)
    assert f"coterie resume {run_id}" in stderr

    model.expect("Write one", reply="first")
    process, pids = start_until_request(coterie, model, "Write two after first", "resume", run_id)
    process.kill()
    wait_until_all_exit(pids)

    model.expect("Write two after first", reply="second")
    process, pids = start_until_request(
        coterie, model, "Write three after second", "resume", run_id
    )
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in (process.pid, *pids):
            os.kill(pid, signal_number)
    wait_until_all_exit(pids)

    write_writer_team(coterie.directory, "You were edited.")
    model.expect("You write.", "Write three after second", reply="third")
    stdout, stderr = coterie("resume", run_id)
    assert stdout == "third\n"
    assert f"--team {team}" in stderr
    assert len(model.requests) == 6
