"""Starts the fake model, stacks and peer frameworks, and measures their time, CPU and memory."""

import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.report import Metrics
from coterie.launcher import Stack
from coterie.v1 import run_pb2 as pb

REPOSITORY_ROOT = Path(__file__).parent.parent
PEERS_DIRECTORY = Path(__file__).with_name("peers")
COTERIE_EXECUTABLE = Path(sys.executable).with_name("coterie")


class BenchmarkHarness:
    """A context manager that owns the fake model and a scratch directory."""

    def __init__(self, repeats: int) -> None:
        self.repeats = repeats
        self._exit_stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        # Inside the checkout, because the system's temporary directory may be a tmpfs.
        cache_directory = REPOSITORY_ROOT / ".cache"
        cache_directory.mkdir(exist_ok=True)
        scratch_directory = tempfile.TemporaryDirectory(prefix="bench-", dir=cache_directory)
        self._scratch_directory = Path(self._exit_stack.enter_context(scratch_directory))
        self._excluded_pids: set[int] = set()
        self._model_port = self.start_server("benchmarks.fake_model")
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def start_server(self, module_name: str) -> int:
        """Run a module, and return the port that it prints. Its CPU and memory are not measured."""
        command = [sys.executable, "-m", module_name]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=REPOSITORY_ROOT)
        self._exit_stack.enter_context(server)
        self._exit_stack.callback(server.kill)
        self._excluded_pids.add(server.pid)
        assert server.stdout
        return int(server.stdout.readline())

    def create_environment(
        self, *, delay_seconds: float = 0, chunk_count: int = 1, members_per_round: int = 1
    ) -> dict[str, str]:
        """Return variables for a new data directory, and for the fake model with these settings."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("OTEL_", "COTERIE_"))
        }
        model_settings = f"{delay_seconds}/{chunk_count}/{members_per_round}"
        return inherited | {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self._model_port}/{model_settings}/v1",
            "OPENAI_API_KEY": "sk-fake-key-0123456789",
            "COTERIE_MODEL": "gpt-4o",
            "COTERIE_HOME": tempfile.mkdtemp(dir=self._scratch_directory),
        }

    def read_and_reset_model_counters(self) -> Metrics:
        """Return the fake model's calls and prompt bytes since the last reset."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self._model_port}/counts") as response:
            return dict(json.load(response))

    def write_team_file(self, name: str, **fields: Any) -> Path:
        path = self._scratch_directory / f"{name}.json"
        path.write_text(json.dumps(fields))
        return path

    async def measure_medians(
        self, cases: Mapping[str, Callable[[], Awaitable[Metrics]]]
    ) -> dict[str, Metrics]:
        """Repeat the cases round-robin, so that a change in machine load affects all alike."""
        samples_by_case: dict[str, list[Metrics]] = {name: [] for name in cases}
        for _ in range(self.repeats):
            for name, measure_case in cases.items():
                samples_by_case[name].append(await measure_case())
        return {
            name: {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
            for name, samples in samples_by_case.items()
        }

    async def measure_throughput(
        self,
        run_once: Callable[[], Awaitable[object]],
        run_count: int,
        concurrency: int,
        turns_per_run: int,
    ) -> Metrics:
        warmup_count = max(concurrency, 3)
        await run_concurrently(run_once, warmup_count, concurrency)
        start_time, start_cpu_seconds = time.perf_counter(), self._get_cpu_seconds()
        await run_concurrently(run_once, run_count, concurrency)
        elapsed_seconds = time.perf_counter() - start_time
        cpu_seconds = self._get_cpu_seconds() - start_cpu_seconds
        return {
            "turns/s": run_count * turns_per_run / elapsed_seconds,
            "CPU ms/turn": 1000 * cpu_seconds / (run_count * turns_per_run),
            "MB": self.get_service_megabytes(),
        }

    def get_service_megabytes(self) -> float:
        return sum(get_pss_megabytes(process) for process in self._list_measured_processes()[1:])

    def _get_cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._list_measured_processes())

    def _list_measured_processes(self) -> list[psutil.Process]:
        """Return this process, which is the client, and then all of Coterie's processes."""
        client_process = psutil.Process()
        processes = (client_process, *client_process.children(recursive=True))
        return [process for process in processes if process.pid not in self._excluded_pids]


async def run_concurrently(
    run_once: Callable[[], Awaitable[object]], run_count: int, concurrency: int
) -> None:
    remaining_runs = iter(range(run_count))

    async def run_worker() -> None:
        for _ in remaining_runs:
            await run_once()

    await asyncio.gather(*(run_worker() for _ in range(concurrency)))


def get_pss_megabytes(process: psutil.Process) -> float:
    """Proportional set size, which divides a shared page among its processes. Linux only."""
    return float(process.memory_full_info().pss / 1e6)


def assert_succeeded(run: pb.Run, expected_text: str = "[reply ") -> pb.Run:
    assert run.state == pb.RUN_STATE_SUCCEEDED, f"{pb.RunState.Name(run.state)}: {run.detail}"
    assert expected_text in run.answer, run.answer[:200]
    return run


def create_server_stack(teams: Iterable[Path | str], environ: Mapping[str, str]) -> Stack:
    """Return a stack that is configured like `coterie up`."""
    return Stack(teams, environ=environ, http="127.0.0.1:0", server_mode=True)


def run_peer_script(
    peer_name: str, environ: Mapping[str, str], script_name: str, *arguments: object
) -> Metrics:
    """Run a script in `peers/` with the peer's virtual environment, and parse its last line."""
    python = _ensure_peer_installed(peer_name)
    command = [str(part) for part in (python, PEERS_DIRECTORY / script_name, *arguments)]
    result = subprocess.run(command, env=environ, stdout=subprocess.PIPE, check=True)
    return dict(json.loads(result.stdout.splitlines()[-1]))


def _ensure_peer_installed(peer_name: str) -> Path:
    """Return the Python interpreter of the peer's virtual environment."""
    requirements_file = PEERS_DIRECTORY / f"{peer_name}.txt"
    venv = REPOSITORY_ROOT / ".cache" / "peers" / peer_name
    stamp_file = venv / "installed.txt"
    if not stamp_file.exists() or stamp_file.read_text() != requirements_file.read_text():
        print(f"Installing {peer_name} into {venv.relative_to(REPOSITORY_ROOT)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        pip = venv / "bin/pip"
        subprocess.run([pip, "install", "--quiet", "-r", requirements_file], check=True)
        stamp_file.write_text(requirements_file.read_text())
    return venv / "bin" / "python"
