"""The fetcher's SSRF protection: which addresses and hosts it may connect to."""

from collections.abc import Iterable
from ipaddress import IPv4Address, ip_address, ip_network

from yarl import URL

# Listed explicitly, because `ipaddress.is_global` differs between patch releases of Python.
_NON_PUBLIC_NETWORKS = [
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "127.0.0.0/8"),  # this host
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),  # private, shared
        *("169.254.0.0/16", "168.63.129.16/32"),  # link-local and cloud platform services
        *("192.0.0.0/24", "198.18.0.0/15", "2001::/23"),  # protocols, Teredo, benchmarks
        *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"),  # documentation
        *("2001:db8::/32", "3fff::/20"),  # documentation
        *("192.88.99.0/24", "2002::/16"),  # 6to4 tunnels
        "224.0.0.0/3",  # multicast, reserved and broadcast
    )
]
_GLOBAL_UNICAST = ip_network("2000::/3")
_IPV4_EMBEDDING_NETWORKS = [ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")]


def is_public_address(text: str) -> bool:
    """Return False for any `text` that is not an IP address in standard notation."""
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if any(address in network for network in _IPV4_EMBEDDING_NETWORKS):
        address = IPv4Address(address.packed[-4:])
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return not any(address in network for network in _NON_PUBLIC_NETWORKS)


def parse_allowed_host(entry: str) -> URL:
    """Parse one entry of `allow_hosts`."""
    url = URL(f"//{entry}")
    if not url.raw_host or any(character in entry for character in "/@?#* "):
        raise ValueError(f"{entry!r} should be a host or host:port, such as wiki.internal:8080")
    return url


def is_allowed_host(url: URL, allow_hosts: Iterable[str]) -> bool:
    return any(
        allowed_host.raw_host == url.raw_host and allowed_host.explicit_port in (None, url.port)
        for allowed_host in map(parse_allowed_host, allow_hosts)
    )
