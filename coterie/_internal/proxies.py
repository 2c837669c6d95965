"""Selects the HTTP proxy for a URL from the standard proxy variables."""

import urllib.request

from yarl import URL

from coterie._internal.addresses import format_host_port, is_local_address, replace_wildcard_host
from coterie.errors import InvalidInput


def find_proxy(url: str) -> str | None:
    """Return the proxy's URL, or `None` for a direct connection, as always to this machine.

    Raises:
        InvalidInput: The proxy for `url` is not an HTTP proxy.
    """
    target = URL(url)
    address = format_host_port(target.host or "", target.port or 0)
    proxies = urllib.request.getproxies()
    scheme = next((scheme for scheme in (target.scheme, "all") if scheme in proxies), None)
    is_local = is_local_address(replace_wildcard_host(address))
    if not scheme or is_local or urllib.request.proxy_bypass(address):
        return None
    proxy = proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}"
    if (proxy_scheme := proxy.partition("://")[0].lower()) not in ("http", "https"):
        raise InvalidInput(
            f"{scheme.upper()}_PROXY is a {proxy_scheme} proxy, and SOCKS is not supported; set "
            f"{target.scheme.upper()}_PROXY to an HTTP proxy, or add {target.host} to NO_PROXY"
        )
    return proxy
