"""The chain on each model API, and on a fallback while the primary endpoint is down."""

import functools
import socket

from benchmarks.harness import BenchmarkHarness
from benchmarks.report import print_table
from benchmarks.scenarios.chain import measure_chain


async def run_scenario(harness: BenchmarkHarness) -> None:
    url = harness.create_environment()["OPENAI_BASE_URL"]
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        models: dict[str, dict[str, object]] = {
            api: {"base_url": url, "api": api}
            for api in ("chat_completions", "responses", "anthropic")
        }
        models["fallback"] = {
            "base_url": f"http://127.0.0.1:{unused_socket.getsockname()[1]}/v1",
            "fallbacks": [{"base_url": url, "name": "gpt-4o"}],
        }
        rows = await harness.measure_medians(
            {
                name: functools.partial(measure_chain, harness, 640, 64, model=model)
                for name, model in models.items()
            }
        )
    ratios = [("turns/s", name, "chat_completions") for name in list(models)[1:]]
    print_table("Chain, 64 concurrent runs", rows, ratios)
