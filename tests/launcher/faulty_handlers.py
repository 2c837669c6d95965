"""A handler that injects a fault on its first call. Files in the team's directory control it."""

import asyncio
import ctypes
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from coterie import tool

DIRECTORY = Path(__file__).parent
process_pools = []

if (DIRECTORY / "hang_on_import").exists():
    (DIRECTORY / "hang_on_import").unlink()
    time.sleep(300)


async def block_event_loop():
    time.sleep(300)


async def hold_gil_in_thread():
    await asyncio.to_thread(hold_gil)


def hold_gil():
    ctypes.PyDLL(None).sleep(300)


async def wait_for_restart():
    await asyncio.sleep(300)


async def use_process_pool():
    process_pools.append(pool := ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
    await asyncio.wrap_future(pool.submit(abs, -1))


async def fork_in_native_code():
    libc = ctypes.PyDLL(None)
    if libc.fork() == 0:
        libc.sleep(300)
        os._exit(0)


async def terminate_forked_child():
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(300,))
    child.start()
    await asyncio.sleep(0.2)
    child.terminate()
    await asyncio.to_thread(child.join)


async def saturate_event_loop():
    """Make one iteration of the event loop take 3.5 s."""

    async def run_short_step():
        time.sleep(0.001)

    await asyncio.gather(*(run_short_step() for _ in range(3500)))


@tool(repeatable=True)
async def inject_fault(inputs: dict) -> dict:
    marker_file = DIRECTORY / f"{inputs['fault']}.started"
    if not marker_file.exists():
        marker_file.touch()
        await globals()[inputs["fault"]]()
    return {"text": str(os.getpid())}
