"""The providers' SDK clients on aiohttp, with their redundant per-request work removed."""

import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import anyio
import httpx2
import openai

from coterie._internal.proxies import find_proxy
from coterie.team.models import ModelSettings

if TYPE_CHECKING:
    import anthropic

CONNECT_TIMEOUT_SECONDS = 10
_KEEPALIVE_SECONDS = 30
_COMMON_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "coterie"}
_parse_url = lru_cache(maxsize=64)(httpx2.URL)


@dataclass(frozen=True, slots=True)
class SdkClient:
    """What the two SDKs define separately, with the same interface."""

    client: "openai.AsyncOpenAI | anthropic.AsyncAnthropic"
    status_error: "type[openai.APIStatusError | anthropic.APIStatusError]"
    connection_error: type[Exception]
    options: dict[str, Any]
    """Complete, because an SDK deep-copies the default of every option that a call omits."""


def preload_http_client() -> None:
    """Run the imports that the libraries defer to the first request."""
    anyio.run(anyio.sleep, 0)
    create_openai_client("http://localhost", "", ModelSettings(), {})


def create_openai_client(
    url: str,
    api_key: str | Callable[[], Awaitable[str]],
    settings: ModelSettings,
    headers: dict[str, str],
) -> SdkClient:
    client = _LowOverheadOpenAI(
        api_key=api_key or "none",
        base_url=url,
        max_retries=0,
        http_client=_create_http_client(url, settings),
    )
    options = _build_options(settings, headers, None if api_key else openai.omit)
    # The SDK would generate a key for each request, although it never sends one.
    options |= {"security": {"bearer_auth": True}, "idempotency_key": "unused"}
    return SdkClient(client, openai.APIStatusError, openai.APIConnectionError, options)


def create_anthropic_client(
    url: str, api_key: str, settings: ModelSettings, headers: dict[str, str]
) -> SdkClient:
    import anthropic

    client = anthropic.AsyncAnthropic(
        # Without a key, the SDK would search the environment and the home directory for one.
        api_key=api_key or "none",
        base_url=url,
        max_retries=0,
        http_client=_create_http_client(url, settings),
        open_telemetry=False,
    )
    # Servers that imitate this API may read only the older header.
    headers = ({"x-api-key": api_key} if api_key else {}) | headers
    options = _build_options(
        settings, _COMMON_HEADERS | headers, None if api_key else anthropic.omit
    )
    return SdkClient(client, anthropic.APIStatusError, anthropic.APIConnectionError, options)


def _build_options(
    settings: ModelSettings, headers: dict[str, str], authorization: object
) -> dict[str, Any]:
    """`authorization` replaces the SDK's header, unless it is `None` or `headers` has one."""
    merged_headers: dict[str, object] = (
        {"Authorization": authorization} if authorization is not None else {}
    )
    merged_headers |= {name.title(): value for name, value in headers.items()}
    return {
        "headers": merged_headers,
        "params": {},
        "max_retries": 0,
        "timeout": settings.timeout_seconds,
    }


def _create_http_client(url: str, settings: ModelSettings) -> httpx2.AsyncClient:
    timeout, proxy = settings.timeout_seconds, find_proxy(url)
    # CA certificates take time and memory to load, and plain HTTP needs none.
    uses_tls = url.startswith("https:") or (proxy or "").startswith("https:")
    return _LowOverheadHttpClient(
        verify=httpx2.create_ssl_context() if uses_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        proxy=proxy,
        trust_env=False,
        # The client's semaphore is the limit, and may admit more than `max_concurrency`.
        limits=httpx2.Limits(
            max_connections=2 * settings.max_concurrency, keepalive_expiry=_KEEPALIVE_SECONDS
        ),
        timeout=httpx2.Timeout(timeout, connect=min(timeout, CONNECT_TIMEOUT_SECONDS), pool=None),
        follow_redirects=False,
    )


class _LowOverheadOpenAI(openai.AsyncOpenAI):
    @cached_property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        # Each header is copied five times per call, and the others describe the platform or come
        # from variables that were set for another endpoint.
        return {"Accept": "application/json", "Content-Type": "application/json", **_COMMON_HEADERS}


class _LowOverheadHttpClient(openai.DefaultAioHttpClient):
    def build_request(self, method: str, url: httpx2.URL | str, **kwargs: Any) -> httpx2.Request:
        headers = kwargs["headers"]
        pairs = headers.items() if isinstance(headers, httpx2.Headers) else headers
        # There are no client-level headers, cookies or query parameters to merge.
        return httpx2.Request(
            method,
            _parse_url(url),
            headers=[pair for pair in pairs if not pair[0].startswith("x-stainless")],
            content=kwargs.get("content"),
            extensions={"timeout": self.timeout.as_dict()},
        )
