"""Creates and caches a model's quantized copy."""

import hashlib
import sys
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import platformdirs

from coterie_model.worker_process import ModelWorkerProcess, WorkerPipe, WorkerStalledError

_QUANTIZER_RESERVE_BYTES = 10 * 2**30


def ensure_quantized_copy(model_name: str, source_directory: Path) -> Path:
    """Return the cache directory of the quantized model. Create it on first use."""
    file_versions = sorted(
        (path.name, path.stat().st_mtime_ns) for path in source_directory.iterdir()
    )
    cache_key = repr((source_directory, file_versions, version("mistralrs")))
    digest = hashlib.sha256(cache_key.encode()).hexdigest()
    directory = platformdirs.user_cache_path("coterie") / "models" / digest[:16]
    if not directory.exists():
        print(f"Quantizing {model_name} into {directory}. This is done once.", file=sys.stderr)
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=directory.parent) as staging:
            _quantize_with_retry(source_directory, Path(staging))
            # Another server may have created the directory in the meantime.
            with suppress(OSError):
                Path(staging).rename(directory)
    return directory


def _quantize_with_retry(source_directory: Path, output_directory: Path) -> None:
    """Work around a deadlock in mistral.rs 0.9.5.

    Its memory budget for quantizing is 90% of available memory, minus 10 GiB. If the budget fits
    the small tensors but not a large one, the small ones are scheduled out of order and it
    deadlocks. With a zero budget it processes tensors in order, so the retry first allocates
    enough memory to make the budget zero.
    """
    try:
        ModelWorkerProcess(_run_quantizer, source_directory, output_directory).close()
    except WorkerStalledError as error:
        print("Quantization stalled. Retrying, one tensor at a time.", file=sys.stderr)
        memory_ballast = b"\1" * (error.available_bytes - _QUANTIZER_RESERVE_BYTES)
        ModelWorkerProcess(_run_quantizer, source_directory, output_directory).close()
        del memory_ballast


def _run_quantizer(pipe: WorkerPipe, source_directory: Path, output_directory: Path) -> None:
    from coterie_model.mistralrs_backend import quantize_model

    quantize_model(source_directory, output_directory)
    pipe.send(None)
