"""Writes a scripted reply to an HTTP response, in the format of the request's API."""

from collections.abc import Iterable, Mapping
from typing import Any

from aiohttp import web

from coterie.testing._apis.registry import APIS
from coterie.testing.replies import Broken, Chunks, HttpError, Reply, Say, build_completion
from coterie.testing.requests import Request


class ReplyWriter:
    def __init__(self, request: Request, http_request: web.Request) -> None:
        self._request = request
        self._http_request = http_request
        self._api = APIS[request.api]
        self._stream = self._api.stream_class(request.body)
        self._response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

    async def write_first_text(self, text: str, later_reply: Reply = "") -> None:
        """Start the stream with `text`, and leave it open for `later_reply`."""
        known_reply = later_reply if isinstance(later_reply, Say) else Say()
        completion = build_completion(known_reply, self._request)
        # A reasoning block precedes the text, so it is sent now if tool calls may follow.
        if not isinstance(later_reply, Say | str):
            completion.has_reasoning_block = self._request.may_call_tools
        await self._response.prepare(self._http_request)
        await self._response.write(
            self._encode(self._stream.build_partial_events(completion, text))
        )

    async def write_reply(self, reply: Say | Chunks | Broken | HttpError) -> web.StreamResponse:
        match reply:
            case HttpError():
                return await self._write_error(reply)
            case Broken():
                await self.write_first_text(reply.text)
                if self._http_request.transport:
                    self._http_request.transport.close()
                return self._response
            case Chunks():
                return await self._end_stream(reply.chunks)
        completion = build_completion(reply, self._request)
        return await self._end_stream(self._stream.build_final_events(completion))

    async def _write_error(self, error: HttpError) -> web.StreamResponse:
        body: Any = error.body
        if isinstance(body, str):
            body = self._api.build_error_body(error.status, body)
        if self._response.prepared:
            return await self._end_stream([self._stream.build_error_event(body)])
        return web.json_response(body, status=error.status, headers=error.headers)

    async def _end_stream(self, events: Iterable[Mapping[str, Any] | bytes]) -> web.StreamResponse:
        await self._response.prepare(self._http_request)
        await self._response.write_eof(self._encode(events) + self._api.stream_terminator)
        return self._response

    def _encode(self, events: Iterable[Mapping[str, Any] | bytes]) -> bytes:
        return b"".join(
            event if isinstance(event, bytes) else self._api.encode_event(event) for event in events
        )
