"""Runs inference in a worker process, which is replaced if it dies or uses too much memory.

mistral.rs holds the GIL while it loads, and on a CPU it never evicts a cached prompt (0.2 MB per
token for the default model). A new worker starts in seconds from the quantized copy.
"""

import sys
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

import psutil

from coterie.errors import CoterieError, InvalidInput
from coterie_model.chat_types import ChatApiError, ChatRequest, CompletionSummary
from coterie_model.quantization import ensure_quantized_copy
from coterie_model.worker_process import WORKER_DIED_MESSAGE, ModelWorkerProcess, WorkerPipe

MAX_PROMPT_CACHE_BYTES = min(psutil.virtual_memory().total // 4, 6 * 2**30)


class SubprocessEngine:
    def __init__(self, name: str, source_directory: Path) -> None:
        self.name = name
        try:
            self._model_directory = ensure_quantized_copy(name, source_directory)
            print(f"Loading the local model {name}...", file=sys.stderr)
            self._start_worker()
        except (CoterieError, OSError) as error:
            raise InvalidInput(f"cannot load the model {name}: {error}") from None

    def generate_reply(
        self, request: ChatRequest
    ) -> Generator[str | CompletionSummary, None, None]:
        try:
            if (
                not self._worker.process.is_alive()
                or self._worker.get_rss_bytes() > self._max_rss_bytes
            ):
                self.close()
                self._start_worker()
            pipe = self._worker.pipe
            pipe.send(request)
            try:
                while isinstance(output := pipe.recv(), str):
                    yield output
                    pipe.send(True)
            except GeneratorExit:
                with suppress(OSError):
                    pipe.send(False)
                raise
        except (EOFError, OSError, CoterieError, psutil.Error):
            self.close()
            raise ChatApiError(f"No reply: {WORKER_DIED_MESSAGE}.", status=503) from None
        if isinstance(output, ChatApiError):
            raise output
        yield output

    def close(self) -> None:
        self._worker.close()

    def _start_worker(self) -> None:
        self._worker = ModelWorkerProcess(_serve_requests, self._model_directory)
        self._max_rss_bytes = self._worker.get_rss_bytes() + MAX_PROMPT_CACHE_BYTES


def _serve_requests(pipe: WorkerPipe, model_directory: Path) -> None:
    from coterie_model.mistralrs_backend import QuantizedModel

    model = QuantizedModel(model_directory)
    pipe.send(None)
    while True:
        try:
            with closing(model.generate_reply(pipe.recv())) as outputs:
                for output in outputs:
                    pipe.send(output)
                    # The parent acknowledges each text delta: True to continue, False to cancel.
                    if isinstance(output, CompletionSummary) or not pipe.recv():
                        break
                else:
                    raise ChatApiError("The model stopped before its reply ended.", status=500)
        except ChatApiError as error:
            pipe.send(error)
