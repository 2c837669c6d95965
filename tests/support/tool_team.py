"""A fixture team whose agent has one tool of each kind, and builders of graphs for it."""

import os
import shutil
import signal
from pathlib import Path

from tests.support.helpers import is_process_alive, wait_until, write_team

TOOL_NAMES = ["pay", "pay_briefly", "refund", "read", "doze", "ship"]


class ToolTeam:
    """Stored journal fixtures refer to the names `desk`, `clerk`, `poster` and `desk_tools`."""

    def __init__(self, directory, **fields):
        self._directory = directory
        shutil.copy(Path(__file__).with_name("desk_tools.py"), directory)
        self.team_file = self.write_team_file(**fields)

    def write_team_file(self, instructions="You are the clerk.", **fields):
        clerk = {
            "instructions": instructions,
            "tools": [*(f"desk_tools:{name}" for name in TOOL_NAMES), "ask_user"],
        }
        default_fields = {
            "model": {"prices": {"input": 1000, "output": 1000}},
            "agents": {"clerk": clerk, "poster": {"handler": "desk_tools:post"}},
            "pattern": {"kind": "graph", "nodes": [build_node("only", "${task}")]},
        }
        return write_team(self._directory, "desk", **(default_fields | fields))

    def read_log(self, name):
        """Return the lines that tool calls with the argument `name` have logged."""
        path = self._directory / f"{name}.log"
        return path.read_text().splitlines() if path.exists() else []

    def block_calls(self, name):
        """Block tool calls with the argument `name`, after they have logged their start."""
        (self._directory / f"{name}.hold").touch()

    def unblock_calls(self, name):
        (self._directory / f"{name}.hold").unlink()


def build_node(node_id, task, **fields):
    return {"id": node_id, "agent": "clerk", "inputs": {"task": task}, **fields}


def build_chain_graph(*tasks):
    """Build a graph with one node for each task, each depending on the previous node."""
    nodes = [build_node(f"n{index}", task) for index, task in enumerate(tasks)]
    edges = [{"source": f"n{index}", "target": f"n{index + 1}"} for index in range(len(tasks) - 1)]
    return {"nodes": nodes, "edges": edges}


def kill_services(stack, *names, signal_number=signal.SIGKILL):
    pids = [wait_until(lambda name=name: stack.pids.get(name)) for name in names]
    for pid in pids:
        os.kill(pid, signal_number)
    wait_until(lambda: not any(map(is_process_alive, pids)))
