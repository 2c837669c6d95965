"""Throughput on a chain of ten turns, each taking the previous reply, with no model latency."""

import functools
from collections.abc import Mapping

import aiohttp

from benchmarks.harness import (
    BenchmarkHarness,
    assert_succeeded,
    create_server_stack,
    run_peer_script,
)
from benchmarks.report import Metrics, print_table
from benchmarks.team_files import CHAIN_TASK, CHAIN_TURNS, write_chain_team
from coterie import AsyncClient


async def run_scenario(harness: BenchmarkHarness) -> None:
    measure_coterie = functools.partial(measure_chain, harness)
    measure_peer = functools.partial(_measure_peer, harness)
    collector_url = f"http://127.0.0.1:{harness.start_server('benchmarks.null_otlp_collector')}"
    tracing_environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector_url}
    rows = await harness.measure_medians(
        {
            "Coterie": lambda: measure_coterie(640, 64),
            "Coterie, traced": lambda: measure_coterie(640, 64, extra_environ=tracing_environ),
            "Coterie, over HTTP": lambda: measure_coterie(640, 64, "http"),
            "LangGraph + SQLite": lambda: measure_peer("langgraph", 128, 64),
            "Agent Framework": lambda: measure_peer("agent-framework", 256, 64),
        }
    )
    print_table(
        "Chain, 64 concurrent runs",
        rows,
        [
            ("turns/s", "Coterie", "LangGraph + SQLite"),
            ("CPU ms/turn", "Coterie", "LangGraph + SQLite"),
            ("turns/s", "Coterie", "Agent Framework"),
            ("turns/s", "Coterie, traced", "Coterie"),
            ("turns/s", "Coterie, over HTTP", "Coterie"),
        ],
    )
    rows = await harness.measure_medians(
        {
            "Coterie": lambda: measure_coterie(256, 64, "watch"),
            "Agent Framework": lambda: measure_peer("agent-framework", 64, 64, "watch"),
        }
    )
    print_table("300 chunks per reply, watched", rows, [("turns/s", "Coterie", "Agent Framework")])
    rows = await harness.measure_medians(
        {
            "Coterie": lambda: measure_coterie(100, 1),
            "LangGraph + SQLite": lambda: measure_peer("langgraph", 50, 1),
        }
    )
    print_table("Chain, one run at a time", rows, [("turns/s", "Coterie", "LangGraph + SQLite")])


async def measure_chain(
    harness: BenchmarkHarness,
    run_count: int,
    concurrency: int,
    mode: str = "run",
    extra_environ: Mapping[str, str] | None = None,
    model: Mapping[str, object] | None = None,
) -> Metrics:
    environ = _create_environment(harness, mode) | dict(extra_environ or {})
    with create_server_stack([write_chain_team(harness, model=model)], environ) as stack:
        headers = {"Authorization": f"Bearer {stack.token}"}
        async with (
            AsyncClient(stack.address, stack.token) as client,
            aiohttp.ClientSession(f"http://{stack.http_address}", headers=headers) as http_session,
        ):

            async def run_over_grpc() -> None:
                run = assert_succeeded(await client.run("chain", CHAIN_TASK))
                assert run.usage.model_calls == CHAIN_TURNS

            async def start_and_watch() -> None:
                run = await client.start("chain", CHAIN_TASK)
                events = [event async for event in client.watch(run.id, deltas=True)]
                replies = [
                    event.turn_finished.text for event in events if event.HasField("turn_finished")
                ]
                # The first turn may finish before the watch begins.
                assert "".join(event.delta.text for event in events).endswith(replies[-1])
                assert len(replies) == CHAIN_TURNS and events[-1].run_ended.answer == replies[-1]

            async def run_over_http() -> None:
                request = {"team": "chain", "task": CHAIN_TASK, "wait": True}
                async with http_session.post("/v1/runs", json=request) as response:
                    run = await response.json()
                assert run["state"] == "RUN_STATE_SUCCEEDED", run
                assert run["answer"].startswith("[reply ")

            run_once = {"run": run_over_grpc, "watch": start_and_watch, "http": run_over_http}[mode]
            return await harness.measure_throughput(run_once, run_count, concurrency, CHAIN_TURNS)


async def _measure_peer(
    harness: BenchmarkHarness, peer_name: str, run_count: int, concurrency: int, mode: str = "run"
) -> Metrics:
    environ = _create_environment(harness, mode)
    return run_peer_script(
        peer_name, environ, "measure_chain.py", peer_name, mode, run_count, concurrency
    )


def _create_environment(harness: BenchmarkHarness, mode: str) -> dict[str, str]:
    return harness.create_environment(chunk_count=300 if mode == "watch" else 1)
