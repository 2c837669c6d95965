"""Lists the endpoints that an agent's runtime connects to, which `network: false` still allows."""

import os
from collections.abc import Iterator

from yarl import URL

from coterie._internal.proxies import find_proxy
from coterie._internal.telemetry import settings
from coterie.errors import InvalidInput
from coterie.team import Agent
from coterie_agent.sandbox.confinement.relay import Endpoint

_AZURE_AUTHORITY = "login.microsoftonline.com"
_DEFAULT_COLLECTORS = {
    settings.GRPC: "http://localhost:4317",
    settings.HTTP: "http://localhost:4318",
}


def list_endpoints(agent: Agent) -> list[Endpoint]:
    urls = [URL(url if "://" in url else f"https://{url}") for url in _iter_urls(agent)]
    for url in urls:
        if find_proxy(str(url)):
            raise InvalidInput(
                f"sandbox.network: false cannot be enforced, because {url.host} is reached through "
                "a proxy, which would reach any host; add it to no_proxy"
            )
    return [(url.raw_host, url.port) for url in urls if url.raw_host and url.port]


def _iter_urls(agent: Agent) -> Iterator[str]:
    for route in agent.list_routes(os.environ):
        yield route.url
        if route.settings.azure:
            yield os.environ.get("AZURE_AUTHORITY_HOST") or _AZURE_AUTHORITY
    yield from (server.url for server in agent.mcp.values() if server.url)
    for signal in settings.SIGNALS:
        urls = map(os.environ.get, settings.list_variables(signal, "ENDPOINT"))
        for protocol in _DEFAULT_COLLECTORS.keys() & settings.select_exporters(signal).exporters:
            yield next(filter(None, urls), _DEFAULT_COLLECTORS[protocol])
