"""Polling, event filters and team files for tests of every package."""

import json
import time

import psutil


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.02)
    return value


def is_process_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def filter_events(events, kind):
    """Return the payloads of the events of one kind."""
    return [getattr(event, kind) for event in events if event.HasField(kind)]


def filter_notes(events, kind):
    return [json.loads(note.json) for note in filter_events(events, "noted") if note.kind == kind]


def write_team(directory, file_stem="team", /, **fields):
    path = directory / f"{file_stem}.json"
    path.write_text(json.dumps(fields))
    return path
