"""The sandbox's isolation, limits and cleanup, tested through the `run_tests` handler."""

import asyncio
import time
import uuid

import psutil
import pytest

from coterie_agent.tools.builtin.run_tests import MAX_CONCURRENT_SANDBOXES
from tests.support.fake_services import FakeSite
from tests.support.sandbox_projects import PASSING_TEST, requires_bubblewrap, run_project_tests


def has_process_with_argument(argument):
    return any(
        argument in (process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])
    )


CONFINEMENT_TESTS = """
import ctypes, multiprocessing, os, socket, subprocess, pytest
def test_files(): assert not os.path.exists({private!r}) and not os.path.exists({source!r})
def test_environment(): assert "PLANTED" not in os.environ
def test_network():
    with pytest.raises(OSError): socket.create_connection(("127.0.0.1", {port}))
def test_private_loopback():
    with socket.create_server(("localhost", 0)) as server:
        socket.create_connection(server.getsockname()).close()
def test_workers():
    with multiprocessing.Pool(2) as pool: assert pool.map(abs, [-1]) == [1]
def test_memory():
    with pytest.raises(MemoryError): bytearray(1100 << 20)
def test_unaccounted_memory():
    with pytest.raises(OSError): os.memfd_create("x")
def test_processes():
    started = []
    with pytest.raises(OSError):
        for _ in range(40): started.append(subprocess.Popen(["sleep", "60"]))
    assert len(started) > 5
@pytest.mark.parametrize("directory", ["/", "/dev", "/dev/shm", "/tmp", "/coterie", "/usr/lib"])
def test_disk(directory):
    with pytest.raises(OSError), open(directory + "/big", "wb") as file:
        os.remove(file.name)
        file.write(bytes(40 << 20))
"""


@requires_bubblewrap
async def test_the_code_is_confined(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED", "dummy")
    with FakeSite() as site:
        code = CONFINEMENT_TESTS.format(private=str(tmp_path), source=__file__, port=site.port)
        summary, output = await run_project_tests({"test_a.py": code}, processes=20, disk_mib=32)
    assert summary == "passed: 14 passed.", output


@requires_bubblewrap
async def test_memory_is_limited_in_total():
    allocate_source = "import time; held = b'x' * (60 << 20); time.sleep(60)"
    spawn_source = f"subprocess.Popen(['python', '-c', {allocate_source!r}])"
    code = f"import subprocess\nfor child in [{spawn_source} for _ in range(3)]: child.wait()"
    summary, _ = await run_project_tests({"test_a.py": code}, memory_mib=160)
    assert summary == "failed: The tests were stopped at the limit of 160 MiB of memory."


@requires_bubblewrap
async def test_output_is_limited():
    code = "def test_a(): print('\\x1b[2J' + 'x' * (5 << 20)); assert False"
    summary, output = await run_project_tests({"test_a.py": code})
    assert summary == "failed: The tests were stopped at the limit of 4 MiB of output."
    assert len(output) < 6100 and "\x1b" not in output


@requires_bubblewrap
async def test_the_timeout_stops_the_tests():
    summary, _ = await run_project_tests({"test_a.py": "import time; time.sleep(60)"}, timeout=0.3)
    assert summary == "failed: The tests were stopped at the limit of 0.3 s."


@requires_bubblewrap
async def test_sandboxes_are_isolated_and_cancellation_kills_every_process():
    marker = f"600.{uuid.uuid4().int % 10**9}"
    sleep_source = f"subprocess.run(['sleep', '{marker}'], start_new_session=True)"
    code = f"import subprocess\nopen('/tmp/mine', 'w')\n{sleep_source}"
    first_run = asyncio.create_task(run_project_tests({"test_a.py": code}))
    while not has_process_with_argument(marker):
        assert not first_run.done(), first_run.result()
        await asyncio.sleep(0.1)
    if MAX_CONCURRENT_SANDBOXES > 1:
        listing_test = "import os\ndef test_a(): assert os.listdir('/tmp') == ['project']"
        assert (await run_project_tests({"test_a.py": listing_test}))[0] == "passed: 1 passed."
    first_run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await first_run
    while has_process_with_argument(marker):
        await asyncio.sleep(0.1)


@requires_bubblewrap
async def test_cancellation_during_startup_leaves_no_process():
    disk_mib = 1000 + uuid.uuid4().int % 10**6
    for iteration_count in range(1, 30):
        run = asyncio.create_task(run_project_tests({"test_a.py": PASSING_TEST}, disk_mib=disk_mib))
        for _ in range(iteration_count):
            await asyncio.sleep(0)
            time.sleep(0.001)  # Lets bubblewrap progress while the event loop is blocked.
        run.cancel()
        await asyncio.wait([run])
    while has_process_with_argument(str(disk_mib << 20)):
        await asyncio.sleep(0.1)


@pytest.mark.parametrize("has_failing_bwrap", [False, True])
async def test_nothing_runs_without_a_sandbox(tmp_path, monkeypatch, has_failing_bwrap):
    if has_failing_bwrap:
        (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    summary, _ = await run_project_tests({"test_a.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    assert (
        summary.startswith("untested")
        and ("No permissions" if has_failing_bwrap else "not installed") in summary
    )
    assert not (tmp_path / "ran").exists()
