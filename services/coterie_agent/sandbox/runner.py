"""Runs a Python script on untrusted files in bubblewrap, and enforces resource limits."""

import asyncio
import json
import os
import platform
import shutil
import signal
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import psutil
from pydantic import Field

from coterie._internal.config.validation import StrictModel
from coterie._internal.limits import MIB
from coterie_agent.sandbox.mounts import build_mount_options
from coterie_agent.sandbox.seccomp import ARCHITECTURES, build_seccomp_filter

MAX_OUTPUT_BYTES = 4 * MIB

_NOBODY_ID = 65534
_START_MARKER = b"started\n"


class SandboxLimits(StrictModel):
    timeout: float = Field(60, gt=0, le=600)
    memory_mib: int = Field(1024, ge=128)
    disk_mib: int = Field(128, ge=32)
    processes: int = Field(128, ge=4)
    """Includes threads."""


class SandboxUnavailableError(Exception):
    """The sandbox could not be set up, so none of the code ran."""


@dataclass(frozen=True)
class ProcessResult:
    stdout: bytes
    stderr: bytes
    exceeded_limit: str
    """The limit that caused the sandbox to be killed, such as "60 s", or an empty string."""


async def run_script(
    script: str, arguments: list[str], files: dict[str, str], limits: SandboxLimits
) -> ProcessResult:
    """Run `script` from `scripts/` in a new working directory that contains `files`."""
    job = {
        "command": [f"/coterie/{script}", *arguments],
        "files": files,
        "nobody_id": _NOBODY_ID,
        "limits": {
            "RLIMIT_AS": limits.memory_mib * MIB,
            "RLIMIT_NPROC": limits.processes,
            "RLIMIT_STACK": 4 * MIB,
            "RLIMIT_NOFILE": 256,
            "RLIMIT_CORE": 0,
        },
    }
    sandbox = _SandboxProcess(limits)
    try:
        async with asyncio.timeout(limits.timeout):
            await sandbox.start()
            await sandbox.run_job(json.dumps(job).encode())
    except TimeoutError:
        sandbox.stop(f"{limits.timeout:g} s")
    except OSError as error:
        raise SandboxUnavailableError(f"bubblewrap could not be set up: {error}") from None
    finally:
        await sandbox.close()
    if not (sandbox.stdout.startswith(_START_MARKER) or sandbox.exceeded_limit):
        last_error_line = sandbox.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SandboxUnavailableError(
            f"bubblewrap did not start: {last_error_line or 'it gave no reason'}"
        )
    stdout = bytes(sandbox.stdout).removeprefix(_START_MARKER)
    return ProcessResult(stdout, bytes(sandbox.stderr), sandbox.exceeded_limit)


class _SandboxProcess:
    def __init__(self, limits: SandboxLimits) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.exceeded_limit = ""
        self._limits = limits
        self._process: asyncio.subprocess.Process | None = None
        self._spawn_task: asyncio.Task[None] | None = None
        self._reader_tasks: list[asyncio.Task[None]] = []
        self._exit_stack = ExitStack()

    async def start(self) -> None:
        bwrap_path = shutil.which("bwrap")
        if not bwrap_path:
            raise SandboxUnavailableError("bubblewrap (bwrap, for Linux) is not installed")
        if platform.machine() not in ARCHITECTURES:
            raise SandboxUnavailableError(
                f"the sandbox does not support {platform.machine()} processors"
            )
        is_root = os.getuid() == 0
        info_read_fd, info_write_fd = os.pipe()
        block_read_fd, block_write_fd = os.pipe()
        self._exit_stack.callback(os.close, block_write_fd)
        seccomp_fd = _create_pipe_with_data(build_seccomp_filter(platform.machine()))
        hosts_fd = _create_pipe_with_data(b"127.0.0.1 localhost sandbox\n")
        inherited_fds = (info_write_fd, block_read_fd, seccomp_fd, hosts_fd)
        options = [
            *("--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"),
            *(("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID") if is_root else ()),
            *("--userns-block-fd" if is_root else "--block-fd", str(block_read_fd)),
            *("--info-fd", str(info_write_fd), "--seccomp", str(seccomp_fd)),
            *("--hostname", "sandbox", "--dir", "/etc"),
            *("--perms", "0444", "--file", str(hosts_fd), "/etc/hosts"),
            *build_mount_options(self._limits.disk_mib),
        ]
        with os.fdopen(info_read_fd, "rb") as info_file:
            # On cancellation, asyncio would kill only bubblewrap and orphan its blocked child.
            self._spawn_task = asyncio.create_task(
                self._spawn_process([bwrap_path, *options], inherited_fds)
            )
            await asyncio.shield(self._spawn_task)
            info_json = await _read_to_end(info_file)
        # If bubblewrap has already failed, its stderr is more informative than these errors.
        with suppress(json.JSONDecodeError, FileNotFoundError, ProcessLookupError, BrokenPipeError):
            _configure_init_process(Path("/proc", str(json.loads(info_json)["child-pid"])), is_root)
            os.write(block_write_fd, b"go")

    async def run_job(self, job: bytes) -> None:
        assert self._process and self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(job)
            self._process.stdin.close()
        while (await asyncio.wait(self._reader_tasks, timeout=0.1))[1]:
            memory_bytes = await asyncio.to_thread(_get_descendant_rss_bytes, self._process.pid)
            if memory_bytes > self._limits.memory_mib * MIB:
                self.stop(f"{self._limits.memory_mib} MiB of memory")

    def stop(self, exceeded_limit: str = "") -> None:
        """Kill the process group. It includes the sandbox's init, whose exit kills all others."""
        self.exceeded_limit = self.exceeded_limit or exceeded_limit
        if self._process and not (
            self._reader_tasks and all(task.done() for task in self._reader_tasks)
        ):
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def close(self) -> None:
        if self._spawn_task:
            await asyncio.wait([self._spawn_task])
        with self._exit_stack:
            self.stop()
        if self._process:
            await asyncio.gather(self._process.wait(), *self._reader_tasks)

    async def _spawn_process(self, command: list[str], inherited_fds: tuple[int, ...]) -> None:
        try:
            self._process = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env={},
                pass_fds=inherited_fds,
                start_new_session=True,
            )
        finally:
            for descriptor in inherited_fds:
                os.close(descriptor)
        streams = ((self._process.stdout, self.stdout), (self._process.stderr, self.stderr))
        self._reader_tasks = [
            asyncio.create_task(self._read_stream(stream, buffer))
            for stream, buffer in streams
            if stream
        ]

    async def _read_stream(self, stream: asyncio.StreamReader, buffer: bytearray) -> None:
        while chunk := await stream.read(MIB):
            if len(buffer) > MAX_OUTPUT_BYTES:
                self.stop(f"{MAX_OUTPUT_BYTES // MIB} MiB of output")
            else:
                buffer += chunk


def _configure_init_process(proc_directory: Path, is_root: bool) -> None:
    # Make the sandboxed code the OOM killer's first choice.
    (proc_directory / "oom_score_adj").write_text("1000")
    if is_root:
        # RLIMIT_NPROC does not apply to root, so map a second user for the code to switch to.
        (proc_directory / "uid_map").write_text(f"0 0 1\n{_NOBODY_ID} {_NOBODY_ID} 1")
        (proc_directory / "gid_map").write_text(f"0 {os.getgid()} 1\n{_NOBODY_ID} {_NOBODY_ID} 1")


def _create_pipe_with_data(data: bytes) -> int:
    read_fd, write_fd = os.pipe()
    with os.fdopen(write_fd, "wb") as file:
        file.write(data)
    return read_fd


async def _read_to_end(pipe: BinaryIO) -> bytes:
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    with closing(transport):
        return await reader.read()


def _get_descendant_rss_bytes(pid: int) -> int:
    total_bytes = 0
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total_bytes += process.memory_info().rss
    return total_bytes
