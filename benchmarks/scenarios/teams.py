"""Whole teams at 0.25 s per model call. Every framework has the same members, without tools."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    BenchmarkHarness,
    assert_succeeded,
    create_server_stack,
    run_peer_script,
)
from benchmarks.report import Metrics, print_table
from benchmarks.team_files import (
    DELIVERY_MEMBERS,
    TRIP_MEMBERS,
    write_delivery_team,
    write_trip_team,
)
from coterie import AsyncClient

MODEL_DELAY_SECONDS = 0.25
TRIP_TASK = "Plan a family weekend in Barcelona for four, on 600 euros."
DELIVERY_TASK = "Build a simple calculator app."
PEER_NAMES_BY_LABEL = {"AutoGen": "autogen", "Agent Framework": "agent-framework"}


async def run_scenario(harness: BenchmarkHarness) -> None:
    await _compare_trip_teams(harness)
    await _compare_delivery_teams(harness)


async def _compare_trip_teams(harness: BenchmarkHarness) -> None:
    team = write_trip_team(harness)
    measure_trip = partial(_measure_coterie, harness, team, TRIP_TASK, TRIP_MEMBERS)
    coterie_cases = {
        "Coterie, three rounds of two": partial(measure_trip, members_per_round=2),
        "Coterie, sequential": partial(measure_trip, members_per_round=1),
    }
    peer_cases = {
        label: partial(_measure_peer, harness, peer_name, TRIP_TASK, TRIP_MEMBERS)
        for label, peer_name in PEER_NAMES_BY_LABEL.items()
    }
    rows = await harness.measure_medians(coterie_cases | peer_cases)
    ratios = [
        (column, label, _find_best_peer(rows, column))
        for label in coterie_cases
        for column in ("seconds", "calls", "prompt bytes")
    ]
    print_table("Trip, six specialists", rows, ratios)


async def _compare_delivery_teams(harness: BenchmarkHarness) -> None:
    team = write_delivery_team(harness)
    coterie_cases = {
        "Coterie": partial(_measure_coterie, harness, team, DELIVERY_TASK, DELIVERY_MEMBERS)
    }
    peer_cases = {
        label: partial(_measure_peer, harness, peer_name, DELIVERY_TASK, DELIVERY_MEMBERS)
        for label, peer_name in PEER_NAMES_BY_LABEL.items()
    }
    rows = await harness.measure_medians(coterie_cases | peer_cases)
    ratios = [("seconds", "Coterie", _find_best_peer(rows, "seconds"))]
    print_table("Delivery, approved on the first review", rows, ratios)


async def _measure_coterie(
    harness: BenchmarkHarness,
    team: Path,
    task: str,
    member_names: Sequence[str],
    members_per_round: int = 1,
) -> Metrics:
    environ = harness.create_environment(
        delay_seconds=MODEL_DELAY_SECONDS, members_per_round=members_per_round
    )
    with create_server_stack([team], environ) as stack:
        async with AsyncClient(stack.address, stack.token) as client:
            await client.run(team.stem, task)  # Warm-up.
            harness.read_and_reset_model_counters()
            start_time = time.perf_counter()
            run = assert_succeeded(await client.run(team.stem, task))
            assert run.usage_by_agent.keys() >= set(member_names)
            elapsed_seconds = time.perf_counter() - start_time
            return {"seconds": elapsed_seconds} | harness.read_and_reset_model_counters()


async def _measure_peer(
    harness: BenchmarkHarness, peer_name: str, task: str, member_names: Sequence[str]
) -> Metrics:
    environ = harness.create_environment(delay_seconds=MODEL_DELAY_SECONDS)
    return run_peer_script(
        peer_name, environ, "measure_magentic.py", peer_name, task, *member_names
    )


def _find_best_peer(rows: dict[str, Metrics], column: str) -> str:
    return min(PEER_NAMES_BY_LABEL, key=lambda label: rows[label][column])
