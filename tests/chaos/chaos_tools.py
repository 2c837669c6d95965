"""Tools that log each execution to calls.jsonl.

Their names and docstrings are sent to the model, and the journal fixtures depend on them.
"""

import json
import time

from coterie import ToolContext, tool


def _log_call(context: ToolContext, kind: str, label: str) -> None:
    call = {"kind": kind, "label": label, "key": context.idempotency_key, "run": context.run_id}
    with (context.folder / "calls.jsonl").open("a") as log_file:
        log_file.write(json.dumps(call | {"time": time.time()}) + "\n")


@tool(repeatable=True)
def look(label: str, context: ToolContext) -> str:
    """Look something up."""
    _log_call(context, "look", label)
    time.sleep(0.01)
    return f"saw {label}"


def charge(label: str, context: ToolContext) -> str:
    """Take money, which must not happen twice."""
    time.sleep(0.02)
    _log_call(context, "side_effect", label)
    time.sleep(0.02)
    return f"charged {label}"


@tool(timeout_seconds=1)
def settle(label: str, context: ToolContext) -> str:
    """Take money only after the timeout, so that an earlier truthful answer would be `retry`."""
    time.sleep(1.5)
    return charge(label, context)


@tool(approval=True)
def refund(label: str, context: ToolContext) -> str:
    """Move money, if a person approves."""
    return charge(label, context)


@tool(concurrent=True)
def notify(label: str, context: ToolContext) -> str:
    """Send one of several messages."""
    time.sleep(0.2)
    return charge(label, context)


def post(inputs: dict, context: ToolContext) -> dict:
    return {"text": charge(inputs["label"], context)}
