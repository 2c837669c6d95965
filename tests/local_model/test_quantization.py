"""Stall detection and retry, with fake quantizers that need no model."""

import os
import time

import psutil
import pytest

from coterie.errors import Unavailable
from coterie_model import quantization, worker_process


def stall_once(pipe, source_directory, output_directory):
    pid_file = output_directory / "pid"
    if not pid_file.exists():
        pid_file.write_text(str(os.getpid()))
        time.sleep(600)
    (output_directory / "done").touch()
    pipe.send(None)


def stall_always(pipe, source_directory, output_directory):
    time.sleep(600)


def use_cpu_for_two_seconds(pipe, source_directory, output_directory):
    with (output_directory / "attempts").open("a") as attempts_file:
        attempts_file.write("x")
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        pass
    pipe.send(None)


@pytest.fixture
def run_quantization(monkeypatch, tmp_path):
    def run_quantization(quantizer):
        monkeypatch.setattr(worker_process, "STALL_TIMEOUT_SECONDS", 0.5)
        total_bytes = psutil.virtual_memory().total
        monkeypatch.setattr(quantization, "_QUANTIZER_RESERVE_BYTES", total_bytes)
        monkeypatch.setattr(quantization, "_run_quantizer", quantizer)
        quantization._quantize_with_retry(tmp_path, tmp_path)

    return run_quantization


def test_a_quantizer_that_stalls_is_killed_and_retried(run_quantization, tmp_path):
    run_quantization(stall_once)
    assert (tmp_path / "done").exists()
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_second_stall_is_an_error(run_quantization):
    with pytest.raises(Unavailable, match="stalled"):
        run_quantization(stall_always)


def test_a_slow_quantizer_is_not_restarted(run_quantization, tmp_path):
    run_quantization(use_cpu_for_two_seconds)
    assert (tmp_path / "attempts").read_text() == "x"
