"""Parses a model's base URL."""

from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx2

from coterie.errors import InvalidInput
from coterie.team.models import ModelApi

_APIS_BY_PATH: dict[str, ModelApi] = {
    "/chat/completions": "chat_completions",
    "/responses": "responses",
    "/messages": "anthropic",
}


@dataclass(frozen=True, slots=True)
class BaseUrl:
    url: str
    """Without a query, and without the path of an API."""
    query: str
    """With its `?`, or empty."""
    host: str
    port: int
    api: ModelApi | None
    """The API that the path names."""


def parse_base_url(url: str, url_variable: str) -> BaseUrl:
    # The message omits `url`, which may contain a password.
    invalid_url_error = InvalidInput(
        f"model.base_url or {url_variable} must be an http(s) URL without a user name or password, "
        "such as http://localhost:11434/v1"
    )
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        httpx2.URL(url)
    except (ValueError, KeyError, httpx2.InvalidURL):
        raise invalid_url_error from None
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise invalid_url_error
    path = parts.path.rstrip("/")
    api_path = next(filter(path.endswith, _APIS_BY_PATH), "")
    # Providers that imitate Anthropic's API serve it under this path.
    api = _APIS_BY_PATH.get(api_path, "anthropic" if path.endswith("/anthropic") else None)
    base_url = f"{parts.scheme}://{parts.netloc}{path.removesuffix(api_path)}"
    return BaseUrl(base_url, parts.query and f"?{parts.query}", parts.hostname, port, api)
