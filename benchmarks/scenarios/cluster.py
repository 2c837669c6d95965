"""The chain on a cluster: throughput against a plain Temporal workflow, and resource costs."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import psutil
from temporalio.client import Client as TemporalClient

from benchmarks.harness import (
    PEERS_DIRECTORY,
    BenchmarkHarness,
    assert_succeeded,
    create_server_stack,
    get_pss_megabytes,
    run_concurrently,
)
from benchmarks.report import Metrics, print_table
from benchmarks.team_files import CHAIN_TASK, CHAIN_TURNS, write_chain_team
from coterie import AsyncClient
from coterie.launcher import Stack
from tests.support.cluster_servers import PostgresServer, TemporalServer, execute_sql

CONCURRENCY = 64
COTERIE_RUN_COUNT = 320
TEMPORAL_RUN_COUNT = 128
WAITING_RUN_COUNT = 100
CPU_SAMPLE_SECONDS = 10
# A run's cost in Temporal depends on how many arrive together. This is a busy replica's rate.
STARTS_PER_SECOND = 60
_STORAGE_QUERY = """
    SELECT (SELECT count(*) FROM runs) + (SELECT count(*) FROM events),
    pg_total_relation_size('runs') + pg_total_relation_size('events'),
    (pg_current_wal_lsn() - '0/0')::bigint
"""


async def run_scenario(harness: BenchmarkHarness) -> None:
    with PostgresServer() as postgres, TemporalServer() as temporal:
        benchmark = ClusterBenchmark(harness, postgres, temporal)
        rows = await harness.measure_medians(
            {"Coterie": benchmark.measure_coterie, "Plain Temporal": benchmark.measure_temporal}
        )
        print_table(
            f"Chain on a cluster, {CONCURRENCY} concurrent runs",
            rows,
            [("turns/s", "Coterie", "Plain Temporal")],
        )
        costs = await harness.measure_medians(
            {"turn": benchmark.measure_turn_costs, "waiting": benchmark.measure_waiting_costs}
        )
    print_table("Cost per turn of the chain", {"Coterie": costs["turn"]})
    print_table("Cost per second of a run waiting for its model", {"Coterie": costs["waiting"]})


class ClusterBenchmark:
    def __init__(
        self, harness: BenchmarkHarness, postgres: PostgresServer, temporal: TemporalServer
    ) -> None:
        self._harness = harness
        self._postgres = postgres
        self._temporal = temporal

    async def measure_coterie(self) -> Metrics:
        async with self._start_cluster() as (_, client, _):
            return await self._measure_throughput(lambda: _run_chain(client), COTERIE_RUN_COUNT)

    async def measure_temporal(self) -> Metrics:
        address, task_queue = self._temporal.address, os.urandom(8).hex()
        client = await TemporalClient.connect(address)

        async def run_workflow() -> None:
            answer = await client.execute_workflow(
                "Chain",
                args=[CHAIN_TASK, CHAIN_TURNS],
                id=os.urandom(8).hex(),
                task_queue=task_queue,
            )
            assert answer.startswith("[reply ")

        command = [sys.executable, str(PEERS_DIRECTORY / "temporal_chain_worker.py"), task_queue]
        environ = self._harness.create_environment() | {"TEMPORAL_ADDRESS": address}
        with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE) as worker:
            try:
                assert worker.stdout and worker.stdout.readline()
                return await self._measure_throughput(run_workflow, TEMPORAL_RUN_COUNT)
            finally:
                worker.kill()

    async def measure_turn_costs(self) -> Metrics:
        async with self._start_cluster() as (stack, client, database_url):
            await run_concurrently(lambda: _run_chain(client), CONCURRENCY, CONCURRENCY)
            before = self._get_cpu_metrics(stack) | _get_storage_metrics(database_url)
            await run_concurrently(lambda: _run_chain(client), COTERIE_RUN_COUNT, CONCURRENCY)
            after = self._get_cpu_metrics(stack) | _get_storage_metrics(database_url)
            return _compute_increase_per_unit(before, after, COTERIE_RUN_COUNT * CHAIN_TURNS)

    async def measure_waiting_costs(self) -> Metrics:
        async with self._start_cluster(delay_seconds=600) as (stack, client, _):
            orchestrator = psutil.Process(stack.pids["orchestrator"])
            await self._start_waiting_runs(client, 10)
            baseline_cpu_rates = await self._sample_cpu_rates(stack)
            baseline_megabytes = get_pss_megabytes(orchestrator)
            await self._start_waiting_runs(client, WAITING_RUN_COUNT)
            cpu_rates = await self._sample_cpu_rates(stack)
            costs = _compute_increase_per_unit(baseline_cpu_rates, cpu_rates, WAITING_RUN_COUNT)
            added_megabytes = get_pss_megabytes(orchestrator) - baseline_megabytes
            costs["orchestrator KB"] = 1000 * added_megabytes / WAITING_RUN_COUNT
            async for run in client.runs():
                await client.cancel(run.id)
        return costs

    @contextlib.asynccontextmanager
    async def _start_cluster(
        self, delay_seconds: float = 0
    ) -> AsyncIterator[tuple[Stack, AsyncClient, str]]:
        database_url = self._postgres.create_database()
        environ = self._harness.create_environment(delay_seconds=delay_seconds) | {
            "COTERIE_DATABASE_URL": database_url,
            "TEMPORAL_ADDRESS": self._temporal.address,
            "TEMPORAL_CONFIG_FILE": os.devnull,
        }
        with create_server_stack([write_chain_team(self._harness)], environ) as stack:
            async with AsyncClient(stack.address, stack.token) as client:
                yield stack, client, database_url
            # An open workflow would add to the next measurement's CPU time.
            await self._wait_for_workflows()

    async def _measure_throughput(
        self, run_once: Callable[[], Awaitable[None]], run_count: int
    ) -> Metrics:
        metrics = await self._harness.measure_throughput(
            run_once, run_count, CONCURRENCY, CHAIN_TURNS
        )
        return {name: metrics[name] for name in ("turns/s", "CPU ms/turn")}

    async def _start_waiting_runs(self, client: AsyncClient, run_count: int) -> None:
        """Start runs, and return when each has called the model."""
        self._harness.read_and_reset_model_counters()
        for _ in range(run_count):
            await asyncio.gather(
                client.start("chain", CHAIN_TASK), asyncio.sleep(1 / STARTS_PER_SECOND)
            )
        call_count = self._harness.read_and_reset_model_counters()["calls"]
        while call_count < run_count:
            await asyncio.sleep(0.2)
            call_count += self._harness.read_and_reset_model_counters()["calls"]

    async def _wait_for_workflows(self) -> None:
        client = await TemporalClient.connect(self._temporal.address)
        while (await client.count_workflows("ExecutionStatus = 'Running'")).count:
            await asyncio.sleep(0.5)

    async def _sample_cpu_rates(self, stack: Stack) -> Metrics:
        """Return each service's CPU milliseconds per second."""
        await asyncio.sleep(3)
        before, start_time = self._get_cpu_metrics(stack), time.perf_counter()
        await asyncio.sleep(CPU_SAMPLE_SECONDS)
        after = self._get_cpu_metrics(stack)
        return _compute_increase_per_unit(before, after, time.perf_counter() - start_time)

    def _get_cpu_metrics(self, stack: Stack) -> Metrics:
        pids = {
            "orchestrator": stack.pids["orchestrator"],
            "agent": stack.pids["chain/writer"],
            "PostgreSQL": self._postgres.process.pid,
            "Temporal": self._temporal.process.pid,
        }
        return {f"{name} CPU ms": 1000 * _get_cpu_seconds(pid) for name, pid in pids.items()}


async def _run_chain(client: AsyncClient) -> None:
    assert assert_succeeded(await client.run("chain", CHAIN_TASK)).usage.model_calls == CHAIN_TURNS


def _get_cpu_seconds(pid: int) -> float:
    """Include running and exited children, because PostgreSQL forks one per connection."""
    parent = psutil.Process(pid)
    return sum(sum(process.cpu_times()[:4]) for process in (parent, *parent.children()))


def _get_storage_metrics(database_url: str) -> Metrics:
    row = execute_sql(database_url, _STORAGE_QUERY)[0]
    return dict(zip(("rows", "bytes stored", "bytes of WAL"), row, strict=True))


def _compute_increase_per_unit(before: Metrics, after: Metrics, unit_count: float) -> Metrics:
    return {name: (after[name] - before[name]) / unit_count for name in before}
