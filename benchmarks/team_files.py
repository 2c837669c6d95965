"""Writes the team files that several scenarios use."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.harness import BenchmarkHarness
from coterie.team import load_team

CHAIN_TURNS = 10
CHAIN_TASK = "Write a plan."
TRIP_MEMBERS = ["weather", "events", "activities", "restaurants", "transport", "budget"]
DELIVERY_MEMBERS = ["analyst", "engineer", "owner"]


def build_agents(names: Sequence[str]) -> dict[str, dict[str, str]]:
    """The fake model recognizes an agent by this description and these instructions."""
    return {
        name: {"description": f"Knows {name}.", "instructions": f"You handle {name}."}
        for name in names
    }


def write_chain_team(
    harness: BenchmarkHarness,
    turn_count: int = CHAIN_TURNS,
    model: Mapping[str, object] | None = None,
) -> Path:
    sources = ["task", *(f"n{index}.text" for index in range(turn_count - 1))]
    nodes = [
        {"id": f"n{index}", "agent": "writer", "inputs": {"task": f"${{{source}}}"}}
        for index, source in enumerate(sources)
    ]
    agents = {"writer": {"instructions": "Improve the text you are given.", "model": model or {}}}
    return harness.write_team_file(
        "chain", agents=agents, pattern={"kind": "graph", "nodes": nodes}
    )


def write_trip_team(harness: BenchmarkHarness, member_names: Sequence[str] = TRIP_MEMBERS) -> Path:
    shipped_agents = load_team("trip").agents
    coordinators = {
        name: {"instructions": shipped_agents[name].instructions}
        for name in ("manager", "summarizer")
    }
    roles = {"manager": "manager", "summarizer": "summarizer", "members": member_names}
    agents = coordinators | build_agents(member_names)
    return harness.write_team_file("trip", agents=agents, pattern={"kind": "magentic", **roles})


def write_delivery_team(harness: BenchmarkHarness) -> Path:
    roles = dict(zip(("analyst", "author", "reviewer"), DELIVERY_MEMBERS, strict=True))
    return harness.write_team_file(
        "delivery", agents=build_agents(DELIVERY_MEMBERS), pattern={"kind": "review-loop", **roles}
    )
