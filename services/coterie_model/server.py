"""The OpenAI-compatible HTTP API over one engine."""

import asyncio
import hmac
import socket
import time
import uuid
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from threading import Event
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from coterie._internal import limits
from coterie._internal.addresses import format_host_port
from coterie_model.chat_types import (
    ChatApiError,
    ChatRequest,
    CompletionSummary,
    InferenceEngine,
    parse_chat_request,
)


class ModelServer:
    def __init__(
        self, engine: InferenceEngine, api_key: str = "", keep_alive_seconds: float = 10
    ) -> None:
        self._engine = engine
        self._api_key = api_key
        self._keep_alive_seconds = keep_alive_seconds
        # One request already uses every core, so the others queue for a single thread.
        self._executor = ThreadPoolExecutor(1, "engine")
        app = web.Application(
            middlewares=[self._authenticate_and_format_errors],
            client_max_size=limits.MAX_MESSAGE_BYTES,
        )
        app.router.add_get("/v1/models", self._list_models)
        app.router.add_post("/v1/chat/completions", self._handle_completion)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)

    async def start(self, server_socket: socket.socket) -> str:
        """Start serving, and return the base URL."""
        await self._runner.setup()
        await web.SockSite(self._runner, server_socket).start()
        host, port = server_socket.getsockname()[:2]
        return f"http://{format_host_port(host, port)}/v1"

    async def stop(self) -> None:
        await self._runner.cleanup()
        self._executor.shutdown(wait=False, cancel_futures=True)

    @web.middleware
    async def _authenticate_and_format_errors(
        self, request: web.Request, handler: Handler
    ) -> web.StreamResponse:
        try:
            authorization = request.headers.get("Authorization", "").encode(errors="replace")
            if self._api_key and not hmac.compare_digest(
                authorization, f"Bearer {self._api_key}".encode()
            ):
                message = "Incorrect API key. Send the value of COTERIE_MODEL_KEY."
                raise ChatApiError(message, status=401, code="invalid_api_key")
            return await handler(request)
        except web.HTTPError as error:
            api_error = ChatApiError(
                f"{error.reason}: {request.method} {request.path}", status=error.status
            )
        except ChatApiError as error:
            api_error = error
        return web.json_response(api_error.body, status=api_error.status)

    async def _list_models(self, request: web.Request) -> web.Response:
        model = {"id": self._engine.name, "object": "model", "created": 0, "owned_by": "coterie"}
        return web.json_response({"object": "list", "data": [model]})

    async def _handle_completion(self, request: web.Request) -> web.StreamResponse:
        # CSRF guard: a web page cannot POST this content type without a CORS preflight.
        if request.content_type != "application/json":
            raise ChatApiError("Send Content-Type: application/json.", status=415)
        try:
            chat_request = parse_chat_request(orjson.loads(await request.read()))
        except orjson.JSONDecodeError as error:
            raise ChatApiError(f"The request body is not valid JSON: {error}") from None
        common_fields = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": self._engine.name,
        }
        if chat_request.stream:
            return await self._stream_completion(
                request, chat_request, common_fields | {"object": "chat.completion.chunk"}
            )
        *deltas, summary = [
            output async for output in self._iter_engine_output(chat_request) if output
        ]
        assert isinstance(summary, CompletionSummary)
        message = {"role": "assistant", "content": "".join(map(str, deltas))}
        choice = {"index": 0, "message": message, "finish_reason": summary.finish_reason}
        return web.json_response(
            common_fields
            | {"object": "chat.completion", "choices": [choice], "usage": summary.usage}
        )

    async def _stream_completion(
        self, request: web.Request, chat_request: ChatRequest, common_fields: dict[str, Any]
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        def encode_chunk(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            return _encode_event(common_fields | {"choices": [choice]})

        async def send_event(data: bytes) -> None:
            # Headers are deferred until the first write, so an earlier error can set the status.
            if not response.prepared:
                await response.prepare(request)
                await response.write(encode_chunk({"role": "assistant", "content": ""}))
            await response.write(data)

        try:
            async with aclosing(self._iter_engine_output(chat_request)) as outputs:
                async for output in outputs:
                    if not isinstance(output, CompletionSummary):
                        await send_event(
                            encode_chunk({"content": output}) if output else b": waiting\n\n"
                        )
                        continue
                    await send_event(encode_chunk({}, output.finish_reason))
                    if chat_request.stream_options.include_usage:
                        await send_event(
                            _encode_event(common_fields | {"choices": [], "usage": output.usage})
                        )
                    await send_event(b"data: [DONE]\n\n")
        except ChatApiError as api_error:
            if not response.prepared:
                raise
            await send_event(_encode_event(api_error.body))
        except ConnectionResetError:
            pass
        return response

    async def _iter_engine_output(
        self, chat_request: ChatRequest
    ) -> AsyncGenerator[str | CompletionSummary, None]:
        """Yield the engine's deltas and summary, and `""` after each idle keep-alive interval."""
        loop = asyncio.get_running_loop()
        queue: asyncio.Queue[str | CompletionSummary | None] = asyncio.Queue()
        cancelled = Event()

        def run_engine() -> None:
            with closing(self._engine.generate_reply(chat_request)) as outputs:
                for output in outputs:
                    if cancelled.is_set():
                        return
                    loop.call_soon_threadsafe(queue.put_nowait, output)

        engine_future = loop.run_in_executor(self._executor, run_engine)
        engine_future.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            output: str | CompletionSummary | None = ""
            while not isinstance(output, CompletionSummary):
                try:
                    output = await asyncio.wait_for(queue.get(), self._keep_alive_seconds)
                except TimeoutError:
                    output = ""
                if output is None:
                    await engine_future
                    raise ChatApiError("The model stopped before its reply ended.", status=500)
                yield output
        finally:
            cancelled.set()
            engine_future.cancel()


def _encode_event(data: dict[str, Any]) -> bytes:
    return b"data: " + orjson.dumps(data) + b"\n\n"
