"""The `data_fetcher` tool and the `http_get` handler."""

import asyncio
import socket
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from pydantic import Field, PositiveFloat, field_validator
from yarl import URL

from coterie._internal import limits
from coterie._internal.config.validation import StrictModel
from coterie.tools import ToolContext, ToolError, tool
from coterie_agent.tools.builtin.address_policy import (
    is_allowed_host,
    is_public_address,
    parse_allowed_host,
)
from coterie_agent.tools.builtin.catalog import BUILTINS
from coterie_agent.tools.builtin.html_text import extract_text
from coterie_agent.tools.builtin.http_client import (
    is_retryable_status,
    read_body,
    translate_request_errors,
)
from coterie_agent.tools.builtin.validation import validate_fields

MAX_REDIRECTS = 5
MAX_URL_LENGTH = 8000
MAX_TEXT_LENGTH = 8000

_DEFAULT_CONFIG = BUILTINS["data_fetcher"].default_config
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)


class FetcherConfig(StrictModel):
    timeout: PositiveFloat = _DEFAULT_CONFIG["timeout"]
    max_bytes: int = Field(_DEFAULT_CONFIG["max_bytes"], ge=1, le=limits.MAX_REPLY_BYTES)
    allow_hosts: tuple[str, ...] = ()

    @field_validator("allow_hosts")
    @classmethod
    def _validate_allow_hosts(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        for entry in entries:
            parse_allowed_host(entry)
        return entries


class _HttpGetInputs(StrictModel):
    url: str


@dataclass(frozen=True)
class _FetchResult:
    """The field names are the output keys of `http_get`."""

    status: int
    length: int
    headers: dict[str, str]
    body: str


class _PinnedResolver(AbstractResolver):
    """Returns the addresses that were validated, which prevents DNS rebinding."""

    def __init__(self, addresses: list[ResolveResult]) -> None:
        self._addresses = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return self._addresses

    async def close(self) -> None:
        """There is nothing to release."""


def parse_config(context: ToolContext) -> FetcherConfig:
    return validate_fields(FetcherConfig, context.config, "config")


@tool(repeatable=True, timeout_seconds=600)
async def http_get(inputs: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Fetch `inputs["url"]`, and return the response whatever its status."""
    url = validate_fields(_HttpGetInputs, inputs, "inputs").url
    return vars(await _fetch_url(url, parse_config(context)))


@tool(repeatable=True, timeout_seconds=600)
async def data_fetcher(url: str, context: ToolContext) -> str:
    """Fetch the text at an http or https URL."""
    result = await _fetch_url(url, parse_config(context))
    text = result.body
    if "html" in result.headers.get("content-type", "").lower():
        text = await asyncio.to_thread(extract_text, text)
    if result.status >= 300:
        message = f"The server answered HTTP {result.status}. {text[:300]}".strip()
        raise ToolError(message, retryable=is_retryable_status(result.status))
    if "\0" in text:
        raise ToolError(f"The reply is {result.length} bytes of something other than text.")
    if len(text) > MAX_TEXT_LENGTH:
        return f"{text[:MAX_TEXT_LENGTH]} [cut short, from {len(text)} characters]"
    return text or f"The server answered HTTP {result.status} with no text."


async def _fetch_url(raw_url: str, config: FetcherConfig) -> _FetchResult:
    url = _parse_url(raw_url.strip(), URL())
    async with translate_request_errors(str(url.host), config.timeout):
        for _ in range(MAX_REDIRECTS + 1):
            resolver = _PinnedResolver(await _resolve_allowed_addresses(url, config))
            # Use a new session for each redirect, so that no cookie or connection is reused.
            async with (
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(resolver=resolver),
                    timeout=aiohttp.ClientTimeout(),
                ) as session,
                session.get(url, allow_redirects=False) as response,
            ):
                if response.status not in _REDIRECT_STATUSES or "Location" not in response.headers:
                    body = await read_body(response, config.max_bytes)
                    return _build_fetch_result(response, body)
                url = _parse_url(response.headers["Location"], url)
    raise ToolError(f"The URL redirects more than {MAX_REDIRECTS} times.")


def _parse_url(text: str, base: URL) -> URL:
    if len(text) > MAX_URL_LENGTH:
        raise ToolError(f"The URL is over {MAX_URL_LENGTH} characters.")
    try:
        url = base.join(URL(text))
        if url.user is not None or url.password is not None:
            raise ToolError("A URL with a user name or password is not fetched.")
        if url.scheme in ("http", "https") and url.host and url.host.encode("idna"):
            return url
    except ValueError:
        pass
    raise ToolError(f"{text[:200]!r} is not an http or https URL, such as https://example.com/")


async def _resolve_allowed_addresses(url: URL, config: FetcherConfig) -> list[ResolveResult]:
    host, port = str(url.raw_host), url.port or 0
    addresses = await aiohttp.ThreadedResolver().resolve(host, port, socket.AF_UNSPEC)
    are_public = all(is_public_address(address["host"]) for address in addresses)
    if are_public or is_allowed_host(url, config.allow_hosts):
        return addresses
    raise ToolError(
        f"{url.host} is not a public address, so it was not fetched."
        " Only the team file can allow it, in allow_hosts."
    )


def _build_fetch_result(response: aiohttp.ClientResponse, body: bytes) -> _FetchResult:
    headers: dict[str, str] = {}
    for raw_name, raw_value in response.raw_headers:
        name, value = raw_name.decode(errors="replace").lower(), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    try:
        text = body.decode(response.charset or "utf-8", errors="replace").removeprefix("\ufeff")
    except (LookupError, ValueError):
        raise ToolError(f"the response has the unsupported charset {response.charset!r}") from None
    # Some charsets can yield a lone surrogate, which a protobuf string cannot contain.
    text = text.encode(errors="replace").decode()
    return _FetchResult(response.status, len(body), headers, text)
