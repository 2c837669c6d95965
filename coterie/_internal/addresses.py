"""Parses and rewrites `HOST:PORT` addresses."""

import ipaddress

from coterie.errors import InvalidInput

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def parse_host_port(address: str) -> tuple[str, int]:
    """Return the host, without IPv6 brackets, and the port.

    Raises:
        InvalidInput: `address` has no host, or its port is not in the range 0 to 65535.
    """
    host, port = _split_address(address)
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise InvalidInput(f"address {address!r} should be HOST:PORT, such as 127.0.0.1:7411")
    return host, int(port)


def format_host_port(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def replace_port(address: str, port: int) -> str:
    """Return a listen address with the port that was bound. A Unix socket has none."""
    if is_unix_address(address):
        return address
    return f"{address.removesuffix(_split_address(address)[1])}{port}"


def replace_wildcard_host(address: str) -> str:
    """Return an address at which a client on this machine reaches a server on `address`."""
    host, port = _split_address(address)
    loopback_host = _LOOPBACK_BY_WILDCARD.get(host)
    return format_host_port(loopback_host, port) if loopback_host else address


def is_unix_address(address: str) -> bool:
    return address.startswith("unix:")


def is_local_address(address: str) -> bool:
    """Whether `address` is a Unix socket or a loopback host, with or without a URI scheme."""
    host, _ = _split_address(address.rpartition("/")[2])
    try:
        return is_unix_address(address) or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _split_address(address: str) -> tuple[str, str]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), port
