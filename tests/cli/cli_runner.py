"""Runs `coterie` as a subprocess, with an isolated working directory and COTERIE_HOME."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
import threading

import psutil

from tests.support.helpers import is_process_alive, wait_until

COTERIE_COMMAND = [sys.executable, "-P", "-m", "coterie"]


class CliRunner:
    def __init__(self, directory, model):
        self.directory = directory
        self.environ = os.environ | model.environ | {"COTERIE_HOME": str(directory / "home")}
        self.environ |= {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
        self._processes = []

    def start(self, *arguments, environ=None, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*COTERIE_COMMAND, *map(str, arguments)],
            cwd=self.directory,
            env=self.environ | (environ or {}),
            start_new_session=True,
            **pipes | streams,
        )
        self._processes.append(process)
        return process

    def __call__(self, *arguments, status=0, stdin=b"", environ=None):
        """Run a command, assert its exit status, and return its stdout and stderr."""
        return wait_for_exit(self.start(*arguments, environ=environ), status, stdin)

    def run_json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options)[0])

    def expect_error(self, *arguments, status=2, **options):
        """Run a command that must fail with exactly one error line, and return that line."""
        stdout, stderr = self(*arguments, status=status, **options)
        (message,) = [line for line in stderr.splitlines() if not line.startswith("Using the")]
        assert not stdout and message.startswith("error: ")
        return message

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


def wait_for_exit(process, status, stdin=b""):
    stdout, stderr = (data.decode() for data in process.communicate(stdin, timeout=90))
    assert (process.returncode, "Traceback" in stderr) == (status, False), stdout + stderr
    return stdout, stderr


def list_descendant_pids(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def wait_until_all_exit(pids):
    return wait_until(lambda: not any(map(is_process_alive, pids)))


def extract_run_id(text):
    return re.search(r"\b[0-9a-f]{20}\b", text)[0]


class TerminalSession:
    """A command that runs on a pseudo-terminal."""

    def __init__(self, runner, *arguments):
        self._master_fd, child_fd = pty.openpty()
        self.process = runner.start(*arguments, stdin=child_fd, stdout=child_fd, stderr=child_fd)
        os.close(child_fd)
        self._output_bytes = b""
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    @property
    def output(self):
        return self._output_bytes.decode(errors="replace")

    def answer_prompt(self, prompt, text):
        wait_until(lambda: self.output.endswith(prompt))
        previous_output = self.output
        os.write(self._master_fd, text.encode())
        wait_until(lambda: self.output != previous_output)

    def wait_for_exit(self, status):
        self.process.wait(90)
        self._reader.join(30)
        os.close(self._master_fd)
        assert self.process.returncode == status, self.output
        return self.output

    def _read_output(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._master_fd, 65536):
                self._output_bytes += data
