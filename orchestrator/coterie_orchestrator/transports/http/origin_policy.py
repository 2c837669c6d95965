"""CORS and Host checks. Only the console and COTERIE_ALLOWED_ORIGINS may call from a browser."""

import re

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from coterie.errors import Forbidden, InvalidInput
from coterie_orchestrator.transports.http.routes import ROUTES

ALLOWED_ORIGINS_VARIABLE = "COTERIE_ALLOWED_ORIGINS"
_WILDCARD = "*"
_PORT_SUFFIX = re.compile(r":\d*$")
# `localhost` names and IP literals, which DNS rebinding cannot point at this machine.
_TRUSTED_HOST = re.compile(r"([\w.-]+\.)?localhost\.?|\d+(\.\d+){3}|\[[0-9a-f:.]+\]")
_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": ", ".join(sorted({route.http_method for route in ROUTES})),
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Last-Event-ID, *",
    "Access-Control-Max-Age": "3600",
}


class OriginPolicy:
    def __init__(self, raw_origins: str, is_loopback: bool) -> None:
        entries = raw_origins.replace(",", " ").split()
        self._allowed_origins = {_normalize_origin(entry) for entry in entries}
        self._allowed_hosts = {URL(origin).raw_host for origin in self._allowed_origins}
        # A server that listens beyond loopback cannot know all of its host names.
        self._is_host_check_enabled = is_loopback and _WILDCARD not in self._allowed_origins

    @web.middleware
    async def check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Reject a disallowed Host or Origin, and respond to CORS preflight requests."""
        if self._is_host_check_enabled:
            self._check_host(request.headers.get("Host", "localhost"))
        origin = request.headers.get("Origin")
        if origin is None or _is_same_origin(origin, request):
            return await handler(request)
        if not self._is_allowed(origin):
            raise Forbidden(
                f"origin {origin[:200]!r} is not allowed; add it to {ALLOWED_ORIGINS_VARIABLE}"
            )
        if request.method == "OPTIONS":
            return web.Response(status=204, headers=_PREFLIGHT_HEADERS)
        return await handler(request)

    async def add_cors_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        if not self._allowed_origins:
            return
        response.headers.add("Vary", "Origin")
        if (origin := request.headers.get("Origin")) and self._is_allowed(origin):
            response.headers["Access-Control-Allow-Origin"] = (
                _WILDCARD if _WILDCARD in self._allowed_origins else origin
            )
            response.headers["Access-Control-Expose-Headers"] = "*"

    def _check_host(self, host_header: str) -> None:
        """Block DNS rebinding, with which another site would pass the same-origin check."""
        host = _PORT_SUFFIX.sub("", host_header.lower())
        if not (_TRUSTED_HOST.fullmatch(host) or host in self._allowed_hosts):
            raise Forbidden(
                f"host {host[:200]!r} is not allowed; add its origin to {ALLOWED_ORIGINS_VARIABLE}"
            )

    def _is_allowed(self, origin: str) -> bool:
        return origin in self._allowed_origins or _WILDCARD in self._allowed_origins


def _is_same_origin(origin: str, request: web.Request) -> bool:
    # A proxy may rewrite Host, but no page can forge Sec-Fetch-Site.
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        return fetch_site == "same-origin"
    return origin.partition("://")[2] == request.host


def _normalize_origin(entry: str) -> str:
    """Serialize an origin as browsers do: lowercase, with no default port or trailing slash."""
    if entry == _WILDCARD:
        return entry
    try:
        url = URL(entry)
        if url.scheme and url.path == "/" and _WILDCARD not in entry:
            return str(url.origin())
    except ValueError:
        pass
    raise InvalidInput(
        f"{ALLOWED_ORIGINS_VARIABLE}: {entry!r} is not an origin, such as https://app.example.com"
    )
