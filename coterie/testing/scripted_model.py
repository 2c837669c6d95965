"""A model server that replies from a script."""

import asyncio
import json
import threading
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from aiohttp import web

from coterie._internal import limits
from coterie._internal.addresses import format_host_port
from coterie.testing._apis.registry import APIS, ApiName
from coterie.testing._reply_writer import ReplyWriter
from coterie.testing.replies import Broken, Call, Chunks, Held, HttpError, Reply, Say
from coterie.testing.requests import Request

_POLL_INTERVAL_SECONDS = 0.01


@dataclass(eq=False)
class _Expectation:
    phrases: tuple[str, ...]
    reply: Reply
    delay_seconds: float


class ScriptedModel:
    """A strict model server that replies from a script, inside a `with` block.

        with ScriptedModel() as model:
            model.expect("You do sums", reply=Call("do_math", expression="6 * 7"))
            model.expect("You do sums", "42", reply="It is 42.")
            subprocess.run(["coterie", "run", "sums.yaml", "6*7?"], env=os.environ | model.environ)

    It serves Chat Completions, Responses and Anthropic's Messages API from the same script.

    A request consumes the first unused `expect` whose phrases all occur in its messages, so
    concurrent agents can call in any order. If none matches, it uses the first matching `always`.
    A malformed or unexpected request gets HTTP 400.

    A reply is a string, a dict (sent as JSON), a `Call` or a list of them, a `Say`, an `HttpError`,
    `Chunks`, `Broken`, `Held`, or a function that takes the `Request` and returns any of these.

    Args:
        name: The model's name.
        host: The host to listen on.
        port: The port to listen on. Port 0 selects a free port.

    Attributes:
        key: The API key in `environ`. The server does not check it.
        models: The model names that `GET /v1/models` lists.
        requests: The requests received since the last `verify` or `reset`.

    Raises:
        OSError: On entry, if the address cannot be bound.
        AssertionError: On exit without another exception, if `verify` fails.
    """

    def __init__(self, name: str = "scripted", *, host: str = "127.0.0.1", port: int = 0) -> None:
        self.name = name
        self.key = "sk-scripted-0123456789"
        self.models = [name]
        self.requests: list[Request] = []
        self._host, self._port = host, port
        self._single_use: list[_Expectation] = []
        self._reusable: list[_Expectation] = []
        self._errors: list[str] = []
        self._lock = threading.Lock()

    @property
    def url(self) -> str:
        """The base URL, ending in `/v1`. It has the bound port once the server has started."""
        return f"http://{format_host_port(self._host, self._port)}/v1"

    @property
    def environ(self) -> dict[str, str]:
        """The environment variables that make Coterie use this model, on any API."""
        return {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": self.key,
            "ANTHROPIC_BASE_URL": self.url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": self.key,
            "COTERIE_MODEL": self.name,
        }

    def expect(self, *phrases: str, reply: Reply, times: int = 1, delay: float = 0) -> None:
        """Add a reply that must be used exactly `times` times.

        Args:
            *phrases: Substrings that must all occur in `Request.text`. With none, any matches.
            reply: The reply to send.
            times: The number of requests to expect.
            delay: Seconds to wait before replying.
        """
        with self._lock:
            self._single_use += [_Expectation(phrases, reply, delay) for _ in range(times)]

    def always(self, *phrases: str, reply: Reply, delay: float = 0) -> None:
        """Add a reply for any number of requests that match no unused `expect`.

        Args:
            *phrases: Substrings that must all occur in `Request.text`. With none, any matches.
            reply: The reply to send.
            delay: Seconds to wait before replying.
        """
        with self._lock:
            self._reusable.append(_Expectation(phrases, reply, delay))

    def verify(self) -> None:
        """Check that the script was followed, and `reset` whether or not it was.

        Raises:
            AssertionError: A request was malformed or unexpected, a reply function raised, or an
                `expect` is unused.
        """
        with self._lock:
            errors = self._errors + [
                f"unused expectation: {list(unused.phrases)}" for unused in self._single_use
            ]
        self.reset()
        if errors:
            raise AssertionError("The model's script was not followed:\n- " + "\n- ".join(errors))

    def reset(self) -> None:
        """Discard the script, the recorded requests and the recorded errors."""
        with self._lock:
            self._single_use, self._reusable, self._errors, self.requests = [], [], [], []

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run_on_loop(self._start_server())
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._run_on_loop(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if error_type is None:
            self.verify()

    def _run_on_loop(self, coroutine: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start_server(self) -> None:
        app = web.Application(client_max_size=limits.MAX_MESSAGE_BYTES)
        app.router.add_get("/v1/models", self._list_models)
        for api_name, api in APIS.items():
            app.router.add_post(api.path, partial(self._handle_completion, api_name))
        self._runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, self._port, backlog=4096).start()
        self._port = self._runner.addresses[0][1]

    async def _list_models(self, http_request: web.Request) -> web.Response:
        if "anthropic-version" in http_request.headers:
            fields = {"type": "model", "created_at": "1970-01-01T00:00:00Z"}
            models = [{"id": name, "display_name": name, **fields} for name in self.models]
            return web.json_response({"data": models, "has_more": False})
        models = [{"id": name, "object": "model"} for name in self.models]
        return web.json_response({"object": "list", "data": models})

    async def _handle_completion(
        self, api_name: ApiName, http_request: web.Request
    ) -> web.StreamResponse:
        try:
            body = await http_request.json()
        except ValueError:
            body = {}
        request = Request(body, http_request.headers, api_name)
        expectation = self._consume_expectation(request)
        await asyncio.sleep(expectation.delay_seconds)
        writer = ReplyWriter(request, http_request)
        return await writer.write_reply(
            await self._resolve_reply(expectation.reply, request, writer)
        )

    def _consume_expectation(self, request: Request) -> _Expectation:
        with self._lock:
            self.requests.append(request)
            if error := request.find_validation_error():
                self._errors.append(f"malformed request: {error}")
                return _Expectation((), HttpError(400, error), 0)
            for expectation in self._single_use + self._reusable:
                if all(phrase in request.text for phrase in expectation.phrases):
                    if expectation in self._single_use:
                        self._single_use.remove(expectation)
                    return expectation
            excerpt = f"system {request.system[:200]!r}, last message {request.last[:600]!r}"
            self._errors.append(f"unexpected request: {excerpt}")
            return _Expectation((), HttpError(400, "the script has no reply to this request"), 0)

    async def _resolve_reply(
        self, reply: Reply, request: Request, writer: ReplyWriter
    ) -> Say | Chunks | Broken | HttpError:
        match reply:
            case Say() | Chunks() | Broken() | HttpError():
                return reply
            case str():
                return Say(reply)
            case dict():
                return Say(json.dumps(reply, ensure_ascii=False))
            case Call():
                return Say(calls=[reply])
            case list():
                return Say(calls=reply)
            case Held():
                if reply.first:
                    await writer.write_first_text(reply.first, reply.reply)
                await _wait_for_release(reply)
                return await self._resolve_reply(reply.reply, request, writer)
        try:
            returned_reply = reply(request)
        except Exception as error:
            message = f"a reply function raised {error!r}"
            self._errors.append(message)
            return HttpError(400, message)
        return await self._resolve_reply(returned_reply, request, writer)


async def _wait_for_release(held: Held) -> None:
    held.arrived.set()
    try:
        while not held.released.is_set():
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    except asyncio.CancelledError:
        held.hung_up.set()
        raise
