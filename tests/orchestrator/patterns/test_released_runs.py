"""Runs that release 0.1.0 (commit 586bc6b) exported must replay with no difference.

A failure means that a prompt, a reply schema, a turn key, a note, an answer or a shipped team has
changed, so `coterie replay` would also report a difference for users' saved runs.

Each file is the output of `coterie export` for a run against the scripted model, with two edits:
it is formatted as one event per line, and the exporting machine's directories are replaced by
`/nonexistent`. A run of a shipped team replays against the current team of that name, and the
custom pattern against `custom_team/`. The other runs replay against their team snapshot.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.faults

EXPORTS_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "exported_runs"
EXPORT_PATHS = sorted(EXPORTS_DIRECTORY.glob("*.json"))


def read_pattern_kind(export_path):
    return json.loads(export_path.read_bytes())["run"]["pattern"]


def run_replay_command(export_path):
    command = [sys.executable, "-m", "coterie", "replay", export_path]
    if read_pattern_kind(export_path) == "custom":
        command += ["--team", EXPORTS_DIRECTORY / "custom_team"]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("export_path", EXPORT_PATHS, ids=lambda path: path.stem)
def test_a_released_run_replays_with_no_difference(export_path):
    result = run_replay_command(export_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "no difference" in result.stdout


def test_the_exports_cover_every_released_pattern():
    expected = {"plan-execute", "review-loop", "magentic", "graph", "discussion", "custom"}
    assert set(map(read_pattern_kind, EXPORT_PATHS)) == expected


def test_a_changed_prompt_is_reported_as_a_difference(tmp_path):
    original = (EXPORTS_DIRECTORY / "discussion.json").read_bytes()
    export_path = tmp_path / "changed_task.json"
    export_path.write_bytes(original.replace(b"four-day week", b"three-day week"))
    result = run_replay_command(export_path)
    assert result.returncode == 1
    assert "first difference" in result.stdout
    assert "round-1/enthusiast" in result.stdout
