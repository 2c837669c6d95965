"""HTTP helpers for built-ins: timeouts, size limits, and errors that a model can act on."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from pydantic import BaseModel, ValidationError

from coterie._internal import limits
from coterie._internal.config.validation import ModelT, format_validation_error
from coterie.tools import ToolError


class _ServiceErrorBody(BaseModel):
    reason: str = ""
    message: str = ""


def read_urls_from_environment(**variables_by_field: str) -> dict[str, str]:
    """Return the config fields whose environment variable is set, with its value."""
    return {
        field: url for field, name in variables_by_field.items() if (url := os.environ.get(name))
    }


def is_retryable_status(status: int) -> bool:
    return status in (408, 429) or status >= 500


@asynccontextmanager
async def translate_request_errors(server_name: str, timeout: float) -> AsyncIterator[None]:
    """Apply `timeout` to the block, and convert timeouts and network errors to `ToolError`."""
    try:
        async with asyncio.timeout(timeout):
            yield
    except TimeoutError:
        raise ToolError(
            f"{server_name} did not answer within {timeout:g} s.", retryable=True
        ) from None
    except (aiohttp.ClientSSLError, aiohttp.InvalidURL) as error:
        raise ToolError(f"The request to {server_name} failed: {error}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise ToolError(f"The request to {server_name} failed: {error}", retryable=True) from None


async def read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """`max_bytes` applies to the decompressed body."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > max_bytes:
            raise ToolError(f"The reply is larger than the limit of {max_bytes} bytes.")
    return bytes(body)


async def call_service(
    service_name: str, response_model: type[ModelT], method: str, url: str, **request_options: Any
) -> ModelT:
    # Redirects are not followed, because they could send an API key to another host.
    async with aiohttp.request(method, url, allow_redirects=False, **request_options) as response:
        body = await read_body(response, limits.MIB)
    if response.status != 200:
        reason = _parse_error_reason(body) or response.reason
        raise ToolError(
            f"{service_name} answered HTTP {response.status} ({reason}), so there is no result.",
            retryable=is_retryable_status(response.status),
        )
    try:
        return response_model.model_validate_json(body)
    except ValidationError as error:
        raise ToolError(
            f"{service_name} sent a reply that cannot be read: {format_validation_error(error)}"
        ) from None


def _parse_error_reason(body: bytes) -> str:
    try:
        error_body = _ServiceErrorBody.model_validate_json(body)
    except ValidationError:
        return ""
    return (error_body.reason or error_body.message)[:300]
