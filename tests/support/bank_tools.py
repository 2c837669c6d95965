"""Tools that misbehave. Each logs its idempotency key to `NAME.log` when it takes effect."""

import asyncio
import ctypes
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor

from coterie import ToolContext, tool

_pools: list[ProcessPoolExecutor] = []


def _take_effect(context: ToolContext, name: str) -> str:
    with (context.folder / f"{name}.log").open("a") as log_file:
        print(context.idempotency_key, file=log_file)
    return f"paid {name}"


def pay_late(name: str, context: ToolContext) -> str:
    """Take effect only once unblocked, so that a truthful answer until then is `retry`."""
    _take_effect(context, f"{name}-entered")
    while (context.folder / f"{name}.hold").exists():
        time.sleep(0.01)
    return _take_effect(context, name)


@tool(timeout_seconds=0.2)
def pay_overdue(name: str, context: ToolContext) -> str:
    return pay_late(name, context)


@tool(timeout_seconds=0.2)
async def pay_in_thread(name: str, context: ToolContext) -> str:
    return await asyncio.to_thread(pay_late, name, context)


async def pay_async(name: str, context: ToolContext) -> str:
    _take_effect(context, f"{name}-entered")
    try:
        while (context.folder / f"{name}.hold").exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        _take_effect(context, f"{name}-cancelled")
        raise
    return _take_effect(context, name)


@tool(concurrent=True)
def notify(name: str, context: ToolContext) -> str:
    return pay_late(name, context)


def pay_slowly(name: str, context: ToolContext) -> str:
    time.sleep(0.6)
    return _take_effect(context, name)


def pay_and_disconnect(name: str, context: ToolContext) -> str:
    _take_effect(context, name)
    raise ConnectionResetError(104, "Connection reset by peer")


def pay_and_return(name: str, context: ToolContext) -> object:
    _take_effect(context, name)
    if name == "file":
        context.add_file("receipt.pdf", bytes(17 * 2**20))
    cycle: list[object] = []
    cycle.append(cycle)
    return {
        "bytes": {"id": "T1", "label": b"\x89PNG"},
        "cycle": cycle,
        "surrogate": {"text": "\ud800"},
        "huge": "x" * 33 * 2**20 if name == "huge" else "",
    }[name]


def post_without_output(inputs: dict, context: ToolContext) -> None:
    _take_effect(context, inputs["name"])


async def raise_base_exception(name: str) -> str:
    raise {"cancel": asyncio.CancelledError, "interrupt": KeyboardInterrupt}[name]


@tool(repeatable=True, timeout_seconds=1)
async def parse(name: str) -> str:
    if name == "segfault":
        ctypes.string_at(0)
    if name == "exit":
        os._exit(3)
    if name == "block":
        time.sleep(300)
    if name == "pool":
        _pools.append(ProcessPoolExecutor(1))
        await asyncio.wrap_future(_pools[-1].submit(abs, 1))
    return f"parsed {name}"


@tool(repeatable=True, timeout_seconds=0.1)
def hang() -> str:
    threading.Event().wait()
    return "never"
