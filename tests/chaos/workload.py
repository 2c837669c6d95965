"""Teams of all five patterns, a deterministic scripted model, and a person who answers."""

import contextlib
import hashlib
import itertools
import json
import random
import shutil
import time
from collections import Counter, defaultdict
from pathlib import Path

from coterie.errors import Conflict
from coterie.testing import Broken, Call, Chunks, HttpError, Say
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import write_team

WORKER = {"instructions": "You work.", "tools": ["chaos_tools:look", "chaos_tools:charge"]}
OTHER_TOOLS = ["chaos_tools:settle", "chaos_tools:refund", "chaos_tools:notify"]
OTHER_CALLS = [[], [], ["settle"], ["refund"], ["notify"] * 3]
LEAD = {"instructions": "You lead."}
NODES = [
    {"id": "left", "agent": "worker", "inputs": {"task": "Left of ${task}"}},
    {"id": "right", "agent": "worker", "inputs": {"task": "Right of ${task}"}},
    {"id": "post", "agent": "poster", "inputs": {"label": "posted ${left.text}"}},
    {"id": "join", "agent": "lead", "inputs": {"a": "${post.text}", "b": "${right.text}"}},
]
PATTERNS = {
    "plan-execute": {"planner": "lead", "executors": ["worker"], "reviewer": "lead"},
    "review-loop": {"analyst": "lead", "author": "worker", "reviewer": "lead"},
    "magentic": {"manager": "lead", "members": ["worker", "other"], "summarizer": "lead"},
    "graph": {"nodes": NODES},
    "discussion": {"host": "lead", "participants": ["worker", "other"], "parallel": True},
}
EXTRA_AGENTS = {
    "magentic": {"other": {"instructions": "You help."}},
    "discussion": {"other": {"instructions": "You help."}},
    "graph": {"poster": {"handler": "chaos_tools:post"}},
}


class Workload:
    """Pass `build_reply` to `ScriptedModel.always`. Each team is named after its pattern.

    With `has_all_tools`, some turns also make slow, approved or concurrent calls.
    """

    def __init__(self, directory, seed=0, *, has_all_tools=False, api=None):
        self.seed, self._log_path = seed, directory / "calls.jsonl"
        self._log_path.touch()
        worker = WORKER | {"tools": WORKER["tools"] + OTHER_TOOLS * has_all_tools}
        self.model_error_rate = 0.0
        shutil.copy(Path(__file__).with_name("chaos_tools.py"), directory)
        self.team_files = [
            write_team(
                directory,
                kind,
                model={"api": api},
                agents={"lead": LEAD, "worker": worker, **EXTRA_AGENTS.get(kind, {})},
                pattern={"kind": kind, **settings},
            )
            for kind, settings in PATTERNS.items()
        ]
        self.reset_records()

    def reset_records(self):
        """Exclude the calls made so far, such as those of the baseline runs, from the audit."""
        self.start_time = time.time()
        self.request_times = defaultdict(list)
        self.counts = Counter()

    @staticmethod
    def build_tasks(count):
        """Return `count` pairs of team name and task."""
        return [
            (kind, f"Task {index}") for index, kind in zip(range(count), itertools.cycle(PATTERNS))
        ]

    def build_reply(self, request):
        contents = [message.get("content") or "" for message in request.messages]
        # Letters only, so that no answer contains a number that no tool returned.
        digest = hashlib.sha256(
            json.dumps([contents[1:], request.system[:9], request.schema]).encode()
        )
        fingerprint = digest.hexdigest()[:16].translate(str.maketrans("0123456789", "ghijklmnop"))
        self.request_times[fingerprint].append(time.time())
        rng = random.Random(f"{self.seed} {fingerprint} {len(self.request_times[fingerprint])}")
        if rng.random() < self.model_error_rate:
            self.counts["model errors"] += 1
            rate_limit_error = HttpError(429, headers={"Retry-After": "0.1"})
            return rng.choice([rate_limit_error, HttpError(500), Broken()])
        reply = _build_scripted_reply(request, fingerprint)
        if request.api != "chat_completions":
            return reply
        # The journal stores the model name, so it identifies the request of each stored reply.
        chunks = reply.build_chunks(request)
        return Chunks(*({**chunk, "model": fingerprint} for chunk in chunks))

    def build_answer(self, question):
        """Return the text and comment with which a person would answer at this moment."""
        if question.kind == pb.QUESTION_KIND_APPROVAL:
            return "approve", ""
        assert question.kind == pb.QUESTION_KIND_OUTCOME_UNKNOWN, question
        if question.call.idempotency_key not in self._log_path.read_text():
            self.counts["unknown outcomes: retry"] += 1
            return "retry", ""
        self.counts["unknown outcomes: done"] += 1
        result = f"charged {json.loads(question.call.arguments)['label']}"
        return "done", json.dumps({"text": result}) if question.call.name == "post" else result

    def read_tool_calls(self):
        return [json.loads(line) for line in self._log_path.read_text().splitlines()]


def _build_scripted_reply(request, fingerprint):
    if request.schema:
        return Say(json.dumps(_build_structured_output(request, fingerprint)))
    if request.tool_names and not request.tool_results:
        calls = [Call("look", label=fingerprint), Call("charge", label=fingerprint)]
        if "settle" in request.tool_names:
            tool_names = random.Random(fingerprint).choice(OTHER_CALLS)
            calls += [
                Call(name, label=fingerprint + letter)
                for name, letter in zip(tool_names, "xyz", strict=False)
            ]
        return Say(calls=calls)
    suffix = " (again)" if "once more" in request.last or "once more" in request.text else ""
    return Say(f"Work {fingerprint}{suffix}")


def _build_structured_output(request, fingerprint):
    """Make each pattern request one revision, and then approve it."""
    fields, is_revised = request.schema["properties"], "(again)" in request.text
    revision = "once more" if "once more" in request.text else "first"
    if "steps" in fields:
        needs = [[], [], [1, 2]]
        return {
            "steps": [
                {
                    "executor": "worker",
                    "task": f"Part {part} of {fingerprint}, {revision}",
                    "needs": step_needs,
                }
                for part, step_needs in zip("abc", needs, strict=True)
            ]
        }
    if "plan" in fields:
        assignments = [
            {"member": member, "task": f"Start {fingerprint}"} for member in ("worker", "other")
        ]
        return {"plan": [f"Plan {fingerprint}"], "assignments": assignments}
    if "done" in fields:
        assignments = (
            [] if is_revised else [{"member": "worker", "task": f"Do {fingerprint} once more"}]
        )
        return {"done": is_revised, "progress": True, "looping": False, "assignments": assignments}
    verdict = {"approved": is_revised, "reason": "Good." if is_revised else "Do it once more."}
    return verdict | (
        {"answer": f"Answer {fingerprint}"} if "answer" in fields else {"missing": []}
    )


def run_to_completion(client, workload, run_id):
    """Wait until the run ends, and answer its questions in the meantime."""
    while (run := client.wait(run_id)).state == pb.RUN_STATE_WAITING:
        text, comment = workload.build_answer(question := run.questions[0])
        # An answer that is sent again after a lost response finds its question closed.
        with contextlib.suppress(Conflict):
            client.answer(run_id, text, comment=comment, question_id=question.id)
    return run
