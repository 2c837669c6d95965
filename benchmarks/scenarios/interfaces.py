"""The latency of every pattern through every interface, at 1x and 10x size, with no model latency.

The size is the number of nodes of a graph, rounds of a discussion or members of a Magentic team.
For the other two patterns it is the length of the task.
"""

import json
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc
from google.protobuf import json_format

from benchmarks.harness import (
    COTERIE_EXECUTABLE,
    BenchmarkHarness,
    assert_succeeded,
    create_server_stack,
)
from benchmarks.report import Metrics, print_table
from benchmarks.team_files import (
    build_agents,
    write_chain_team,
    write_delivery_team,
    write_trip_team,
)
from coterie.v1 import run_pb2 as pb
from coterie.v1.orchestrator_pb2 import StartRunRequest
from coterie.v1.orchestrator_pb2_grpc import OrchestratorServiceStub

SCALE_FACTORS = (1, 10)
SENTENCE = "Weigh the options with care, and say which one is best and why it is. "


async def run_scenario(harness: BenchmarkHarness) -> None:
    rows = {}
    for scale in SCALE_FACTORS:
        for pattern, team, task in _iter_cases(harness, scale):
            metrics = _measure_interfaces(harness, team, task, members_per_round=2 * scale)
            rows[f"{pattern}, {scale}x"] = metrics
    rows_by_pattern = dict(sorted(rows.items(), key=lambda row: row[0].split(",")[0]))
    print_table("Milliseconds per run", rows_by_pattern)


def _iter_cases(harness: BenchmarkHarness, scale: int) -> Iterator[tuple[str, Path | str, str]]:
    """Yield (pattern, team, task)."""
    yield "plan-execute", "solver", SENTENCE * 15 * scale
    yield "review-loop", write_delivery_team(harness), SENTENCE * 15 * scale
    member_names = [f"member{index}" for index in range(6 * scale)]
    yield "magentic", write_trip_team(harness, member_names), SENTENCE
    yield "graph", write_chain_team(harness, 10 * scale), SENTENCE
    agents = build_agents(["host", "a", "b"])
    settings = {"host": "host", "participants": ["a", "b"], "rounds": 2 * scale}
    team = harness.write_team_file(
        "panel", agents=agents, pattern={"kind": "discussion", **settings}
    )
    yield "discussion", team, SENTENCE


def _measure_interfaces(
    harness: BenchmarkHarness, team: Path | str, task: str, members_per_round: int
) -> Metrics:
    team_name = Path(team).stem
    environ = harness.create_environment(members_per_round=members_per_round)

    def measure_median_ms(run_once: Callable[[], pb.Run]) -> float:
        durations = []
        for _ in range(harness.repeats + 1):
            start_time = time.perf_counter()
            assert_succeeded(run_once())
            durations.append(time.perf_counter() - start_time)
        # The first run is a warm-up.
        return 1000 * statistics.median(durations[1:])

    def run_cli(team_reference: Path | str) -> pb.Run:
        command: list[Path | str] = [COTERIE_EXECUTABLE, "run", team_reference, task, "--json"]
        result = subprocess.run(command, env=environ, capture_output=True, check=True)
        return json_format.Parse(result.stdout, pb.Run())

    standalone_cli_ms = measure_median_ms(lambda: run_cli(team))
    with (
        create_server_stack([team], environ) as stack,
        grpc.insecure_channel(stack.address) as channel,
    ):
        client, stub = stack.client(), OrchestratorServiceStub(channel)
        headers = {"authorization": f"Bearer {stack.token}"}
        request = StartRunRequest(team=team_name, task=task, wait=True)

        def run_over_grpc() -> pb.Run:
            return stub.StartRun(request, metadata=tuple(headers.items()))

        def run_over_http() -> pb.Run:
            http_request = urllib.request.Request(
                f"http://{stack.http_address}/v1/runs",
                json.dumps({"team": team_name, "task": task, "wait": True}).encode(),
                headers | {"content-type": "application/json"},
            )
            with urllib.request.urlopen(http_request) as response:
                return json_format.Parse(response.read(), pb.Run())

        return {
            "gRPC": measure_median_ms(run_over_grpc),
            "Python": measure_median_ms(lambda: client.run(team_name, task)),
            "HTTP": measure_median_ms(run_over_http),
            "CLI with a server": measure_median_ms(lambda: run_cli(team_name)),
            "CLI standalone": standalone_cli_ms,
        }
