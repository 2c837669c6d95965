"""Measures a peer framework on the chain, with its default client. Runs in the peer's environment.

Usage: measure_chain.py PEER run|watch RUN_COUNT CONCURRENCY
"""

import asyncio
import itertools
import json
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypedDict

CHAIN_TURNS = 10
MODEL = os.environ["COTERIE_MODEL"]
INSTRUCTIONS, TASK = "Improve the text you are given.", "Write a plan."
RunFunction = Callable[[], Awaitable[str]]


async def build_agent_framework_chain(mode: str) -> RunFunction:
    """An in-memory loop over one agent, which is the framework's fastest configuration."""
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatCompletionClient

    writer = Agent(client=OpenAIChatCompletionClient(model=MODEL), instructions=INSTRUCTIONS)

    async def improve_text(text: str) -> str:
        if mode == "watch":
            return "".join([part.text async for part in writer.run(text, stream=True)])
        return (await writer.run(text)).text

    async def run_once() -> str:
        text = TASK
        for _ in range(CHAIN_TURNS):
            text = await improve_text(text)
        return text

    return run_once


async def build_langgraph_chain(_mode: str) -> RunFunction:
    """A graph that commits a checkpoint before each node starts."""
    import aiosqlite
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph

    class DraftState(TypedDict):
        text: str

    chat_model, thread_ids = ChatOpenAI(model=MODEL), itertools.count()

    async def improve_text(state: DraftState) -> DraftState:
        reply = await chat_model.ainvoke([("system", INSTRUCTIONS), ("user", state["text"])])
        return {"text": reply.content}

    builder = StateGraph(DraftState)
    for previous_node, node in itertools.pairwise(
        [START, *(f"n{turn}" for turn in range(CHAIN_TURNS))]
    ):
        builder.add_node(node, improve_text).add_edge(previous_node, node)
    database = await aiosqlite.connect(Path(os.environ["COTERIE_HOME"], "checkpoints"))
    graph = builder.compile(checkpointer=AsyncSqliteSaver(database))

    async def run_once() -> str:
        config = {"configurable": {"thread_id": str(next(thread_ids))}}
        return (await graph.ainvoke({"text": TASK}, config, durability="sync"))["text"]

    return run_once


async def main(peer_name: str, mode: str, run_count: int, concurrency: int) -> None:
    builders = {"agent-framework": build_agent_framework_chain, "langgraph": build_langgraph_chain}
    run_once = await builders[peer_name](mode)

    async def run_concurrently(count: int) -> None:
        remaining_runs = iter(range(count))

        async def run_worker() -> None:
            for _ in remaining_runs:
                assert (await run_once()).startswith("[reply ")

        await asyncio.gather(*(run_worker() for _ in range(concurrency)))

    await run_concurrently(3 if mode == "watch" else max(concurrency, 3))
    start_time, start_cpu_seconds = time.perf_counter(), time.process_time()
    await run_concurrently(run_count)
    elapsed_seconds = time.perf_counter() - start_time
    cpu_seconds = time.process_time() - start_cpu_seconds
    pss_kilobytes = re.search(r"Pss: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[1]
    metrics = {
        "turns/s": run_count * CHAIN_TURNS / elapsed_seconds,
        "CPU ms/turn": 1000 * cpu_seconds / (run_count * CHAIN_TURNS),
        "MB": int(pss_kilobytes) * 1024 / 1e6,
    }
    print(json.dumps(metrics), flush=True)
    os._exit(0)  # The database's thread would keep the process alive.


asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
