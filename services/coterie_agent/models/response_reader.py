"""Sends one request, and reads its streamed response."""

import asyncio
import time
from contextlib import aclosing, suppress

from coterie_agent.models.endpoint import ModelEndpoint
from coterie_agent.models.errors import ProviderHttpError
from coterie_agent.models.request_body import RequestBody
from coterie_agent.models.stream_parser import StreamParser

_DRAIN_TIMEOUT_SECONDS = 1


async def stream_response(
    endpoint: ModelEndpoint, path: str, body: RequestBody, parser: StreamParser
) -> float:
    """Feed `parser` until the response ends or is too large. Return the first chunk's time."""
    max_output_bytes = body.output_cap.max_bytes
    response = await endpoint.post_request(path, body.fields)
    first_chunk_time, first_bytes = 0.0, b""
    try:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                if not first_bytes:
                    first_chunk_time, first_bytes = time.monotonic(), chunk[:1000]
                parser.feed_bytes(chunk)
                if parser.output_bytes > max_output_bytes:
                    return first_chunk_time
                if parser.is_done:
                    # The pool reuses a connection only if its response was fully read.
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
                            await anext(chunks, None)
                    break
    except endpoint.network_errors:
        if not parser.finish_reason:
            raise
    finally:
        await response.aclose()
    parser.feed_eof()
    if not parser.finish_reason and first_bytes.lstrip().startswith((b"<", b"{")):
        excerpt = first_bytes.decode(errors="replace")
        raise ProviderHttpError(200, f"expected server-sent events, got: {excerpt}", {})
    return first_chunk_time
