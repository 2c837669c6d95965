"""Sends the responses of `WatchRun` as server-sent events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from aiohttp import web

from coterie.errors import CoterieError
from coterie.v1.orchestrator_pb2 import WatchRunResponse
from coterie_orchestrator.transports.http.error_responses import encode_error
from coterie_orchestrator.transports.http.protojson import encode_message

MEDIA_TYPE = "text/event-stream"
_HEADERS = {"Content-Type": f"{MEDIA_TYPE}; charset=utf-8", "X-Accel-Buffering": "no"}
_HEARTBEAT_FRAME = b": heartbeat\n\n"
# The headers wait this long for the first response, so that an early error gets its HTTP status.
# After that, the stream opens with status 200 even if it is idle.
_FIRST_RESPONSE_TIMEOUT_SECONDS = 1


async def send_event_stream(
    request: web.Request, responses: AsyncGenerator[WatchRunResponse, None]
) -> web.StreamResponse:
    stream = web.StreamResponse(headers=_HEADERS)
    first_response = asyncio.ensure_future(anext(responses))
    try:
        await asyncio.wait([first_response], timeout=_FIRST_RESPONSE_TIMEOUT_SECONDS)
        if first_response.done():
            first_response.result()
        with contextlib.suppress(ConnectionError):
            await stream.prepare(request)
            try:
                await stream.write(_encode_frames(await first_response))
                async for response in responses:
                    await stream.write(_encode_frames(response))
            except CoterieError as error:
                await stream.write(b"event: error\ndata: %b\n\n" % encode_error(error))
    finally:
        first_response.cancel()
        await asyncio.wait([first_response])
        await responses.aclose()
    return stream


def _encode_frames(response: WatchRunResponse) -> bytes:
    frames = [
        # A delta has no id, so that a client's Last-Event-ID stays at the last stored event.
        (b"id: %d\n" % event.number if event.number else b"")
        + b"data: %b\n\n" % encode_message(event)
        for event in response.events
    ]
    if response.HasField("run"):
        frames.append(b"event: run\ndata: %b\n\n" % encode_message(response.run))
    return b"".join(frames) or _HEARTBEAT_FRAME
