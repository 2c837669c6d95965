"""The teams and the scripted model of the stored journals `journal-N-patterns.*.gz`."""

import gzip
import json
import shutil
from pathlib import Path

from google.protobuf.json_format import ParseDict

from coterie.testing import Call, Held, HttpError, Say
from coterie.v1 import run_pb2 as pb

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures"
LARGE_REPLY = "Voilà, a long reply. " * 3300
AGENTS = {
    "lead": {"instructions": "You lead."},
    "worker": {"instructions": "You work.", "tools": ["archive_tools:draw", "archive_tools:pay"]},
}
NODES = [
    {"id": "plan", "agent": "lead", "inputs": {"task": "${task}"}},
    {"id": "work", "agent": "worker", "inputs": {"task": "${plan.text}"}},
]
PATTERNS = {
    "plan-execute": {"planner": "lead", "executors": ["worker"], "reviewer": "lead"},
    "review-loop": {"analyst": "lead", "author": "worker", "reviewer": "lead"},
    "magentic": {"manager": "lead", "members": ["worker"]},
    "graph": {"nodes": NODES},
    "discussion": {"host": "lead", "participants": ["worker"], "rounds": 1},
    "custom": {"function": "archive_tools:write_and_measure"},
}


class ArchiveWorkload:
    """Pass `build_reply` to `ScriptedModel.always`. Each team is named after its pattern."""

    def __init__(self, directory):
        shutil.copy(Path(__file__).with_name("archive_tools.py"), directory)
        self.team_files = []
        for kind, settings in PATTERNS.items():
            path = directory / f"{kind}.json"
            pattern = {"kind": kind, **settings}
            path.write_text(json.dumps({"name": kind, "agents": AGENTS, "pattern": pattern}))
            self.team_files.append(path)
        self.payment_log = directory / "payments.log"
        self.target_state = "finished"
        """The state that the worker's reply after `draw` leaves its run in."""
        self.held_replies = []

    def build_reply(self, request):
        if request.schema:
            return Say(json.dumps(_build_structured_output(request.schema["properties"])))
        if not request.tool_names:
            return Say("Draw a picture.")
        if not request.tool_results:
            return Call("draw")
        if self.target_state == "interrupted":
            self.held_replies.append(Held())
            return self.held_replies[-1]
        replies = {"finished": Say(LARGE_REPLY), "failed": HttpError(401), "waiting": Call("pay")}
        return replies[self.target_state]


def get_fixture_path(version, suffix):
    return FIXTURES_DIRECTORY / f"journal-{version}-patterns.{suffix}.gz"


def read_fixture(version, suffix):
    return gzip.decompress(get_fixture_path(version, suffix).read_bytes())


def parse_exported_runs(json_lines):
    return [ParseDict(json.loads(line), pb.ExportedRun()) for line in json_lines.splitlines()]


def _build_structured_output(fields):
    if "steps" in fields:
        return {"steps": [{"executor": "worker", "task": "Draw it.", "needs": []}]}
    if "plan" in fields:
        return {"plan": ["Draw it."], "assignments": [{"member": "worker", "task": "Draw it."}]}
    if "done" in fields:
        return {"done": True, "progress": True, "looping": False, "assignments": []}
    verdict = {"approved": True, "reason": "Good."}
    return verdict | ({"answer": "It is drawn."} if "answer" in fields else {"missing": []})
