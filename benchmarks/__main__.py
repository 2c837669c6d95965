"""`python -m benchmarks [--repeats N] [SCENARIO...]` prints medians and ratios as Markdown."""

import argparse
import asyncio
import importlib
import os
import platform

import uvloop

from benchmarks.harness import BenchmarkHarness

# Module names in `benchmarks.scenarios`.
SCENARIOS = [
    "chain",
    "models",
    "teams",
    "startup",
    "confinement",
    "scale",
    "interfaces",
    "cluster",
    "fairness",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)}")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown_names := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"unknown scenario {unknown_names.pop()!r}; use {', '.join(SCENARIOS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with (
        BenchmarkHarness(arguments.repeats) as harness,
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
    ):
        for name in arguments.scenarios or SCENARIOS:
            scenario = importlib.import_module(f"benchmarks.scenarios.{name}")
            runner.run(scenario.run_scenario(harness))


main()
