"""Formats the notes that patterns record."""

import json
from typing import Any

from coterie.cli.output.formatting import format_count
from coterie.v1.run_pb2 import Note

FormattedNote = tuple[str, str, list[str]]
"""A title, its style, and the items under it."""

_STYLE_BY_TEST_STATUS = {"passed": "green", "failed": "red"}


def format_note(turn_key: str, note: Note) -> FormattedNote:
    content = json.loads(note.json)
    try:
        return _format_builtin_note(turn_key, note.kind, content)
    except (KeyError, TypeError, AttributeError):
        # A custom pattern may record any value, even under a built-in kind.
        return note.kind, "bold", _format_fields(content)


def _format_builtin_note(turn_key: str, kind: str, note: Any) -> FormattedNote:
    match kind:
        case "plan":
            return "Plan", "bold", _number_items([_format_step(step) for step in note["steps"]])
        case "verdict":
            verdict, style = ("Approved", "green") if note["approved"] else ("Sent back", "yellow")
            missing = [f"missing: {item}" for item in note.get("missing", ())]
            answer = [f"answer: {note['answer']}"] if note.get("answer") else []
            return _append_reason(verdict, note["reason"]), style, missing + answer
        case "ledger" | "replan":
            title = _append_reason("New plan", note["reason"]) if kind == "replan" else "Plan"
            facts = [
                f"{category.replace('_', ' ')}: {'; '.join(entries)}"
                for category, entries in note["facts"].items()
                if entries
            ]
            return title, "bold", facts + _number_items(note["plan"])
        case "judgement":
            progress = "Making progress" if note["progress"] else "No progress"
            state = "Done" if note["done"] else "Looping" if note["looping"] else progress
            assignments = [
                f"{assignment['member']}: {assignment['task']}"
                for assignment in note["assignments"]
            ]
            return _append_reason(state, note["reason"]), "bold", assignments
        case "stall":
            return _append_reason("Stalled", note["reason"]), "yellow", []
        case "graph":
            return f"Graph of {format_count(len(note['nodes']), 'node')}", "bold", []
        case "skipped":
            return _append_reason(f"{turn_key} is skipped", note["because"]), "yellow", []
        case "requirements":
            return f"Requirements, {format_count(len(note['text'].split()), 'word')}", "bold", []
        case "files":
            return f"Files: {', '.join(note['names']) or 'none'}", "bold", []
        case "tests":
            status = note["status"]
            title = "Untested" if status == "untested" else f"Tests {status}"
            output = [note["output"]] if status == "failed" and note["output"] else []
            style = _STYLE_BY_TEST_STATUS.get(status, "yellow")
            return _append_reason(title, note["summary"]), style, output
    raise KeyError(kind)


def _format_step(step: dict[str, Any]) -> str:
    dependencies = f" (after {', '.join(map(str, step['needs']))})" if step.get("needs") else ""
    return f"{step['executor']}: {step['task']}{dependencies}"


def _number_items(items: list[str]) -> list[str]:
    return [f"{number}. {item}" for number, item in enumerate(items, 1)]


def _append_reason(title: str, reason: str) -> str:
    return f"{title}: {reason}" if reason else title


def _format_fields(content: Any) -> list[str]:
    fields = content if isinstance(content, dict) else {"value": content}
    return [
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in fields.items()
    ]
