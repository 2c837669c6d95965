"""`python -m coterie_model`: loads a model and serves it until it is stopped."""

import argparse
import asyncio
import os
import signal
import socket
import sys
from importlib.util import find_spec

from coterie._internal import control_socket
from coterie._internal.addresses import parse_host_port
from coterie._internal.service_settings import ReadyReport, ServiceSettings
from coterie.errors import InvalidInput, Unavailable
from coterie_model.server import ModelServer
from coterie_model.subprocess_engine import SubprocessEngine

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def main() -> None:
    control_socket.receive_settings(ServiceSettings)
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda signal_number, _: sys.exit(128 + signal_number))
    parser = argparse.ArgumentParser(prog="coterie model", description="Serve a local model.")
    parser.add_argument(
        "--model",
        default=os.environ.get("COTERIE_MODEL") or DEFAULT_MODEL,
        help="a Hugging Face id or a directory (default: %(default)s)",
    )
    parser.add_argument("--listen", default="127.0.0.1:7412", metavar="HOST:PORT")
    options = parser.parse_args()
    with control_socket.exit_on_error():
        server_socket = _bind_socket(options.listen)
        asyncio.run(_serve_until_stopped(_load_engine(options.model), server_socket))


def _bind_socket(address: str) -> socket.socket:
    """Called before the model loads, which is slow, so that a bad address fails immediately."""
    host, port = parse_host_port(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise Unavailable(
            f"cannot listen on {address}: {error.strerror}; choose another address with --listen"
        ) from None


def _load_engine(model: str) -> SubprocessEngine:
    if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
        raise InvalidInput(
            "the local model is not installed. In a checkout of Coterie, run: "
            'pip install ".[local]". Or set OPENAI_API_KEY, ANTHROPIC_API_KEY or OPENAI_BASE_URL.'
        )
    from coterie_model.weights import resolve_model_directory

    return SubprocessEngine(model, resolve_model_directory(model))


async def _serve_until_stopped(engine: SubprocessEngine, server_socket: socket.socket) -> None:
    stop_requested = asyncio.Event()
    for signal_number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_requested.set)
    server = ModelServer(engine, os.environ.get("COTERIE_MODEL_KEY", "").strip())
    base_url = await server.start(server_socket)
    print(f"Serving the model at {base_url}", file=sys.stderr)
    control_socket.report_ready(ReadyReport(base_url))
    await stop_requested.wait()
    await server.stop()
    engine.close()


if __name__ == "__main__":
    main()
