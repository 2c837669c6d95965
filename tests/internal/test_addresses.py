import pytest
from hypothesis import given
from hypothesis import strategies as st

from coterie._internal import addresses
from coterie.errors import InvalidInput

HOSTS = st.ip_addresses().map(str) | st.from_regex(r"[a-z][a-z0-9.-]{0,20}", fullmatch=True)
PORTS = st.integers(0, 65535)


@given(HOSTS.filter(lambda host: host != "unix"), PORTS, PORTS)
def test_a_formatted_address_parses_to_its_host_and_port(host, port, bound_port):
    address = addresses.format_host_port(host, port)
    assert addresses.parse_host_port(address) == (host, port)
    bound_address = addresses.replace_port(address, bound_port)
    assert addresses.parse_host_port(bound_address) == (host, bound_port)


@pytest.mark.parametrize("address", ["", "7411", ":7411", "host", "host:", "host:x", "host:65536"])
def test_an_address_without_a_host_or_a_valid_port_is_rejected(address):
    with pytest.raises(InvalidInput, match=f"{address!r} should be HOST:PORT"):
        addresses.parse_host_port(address)


def test_a_unix_socket_has_no_port_to_replace():
    assert addresses.replace_port("unix:/run/agent", 1) == "unix:/run/agent"


@pytest.mark.parametrize(
    ("address", "expected"),
    [("0.0.0.0:1", "127.0.0.1:1"), ("[::]:1", "[::1]:1"), ("10.0.0.0:1", "10.0.0.0:1")],
)
def test_only_a_wildcard_host_becomes_loopback(address, expected):
    assert addresses.replace_wildcard_host(address) == expected


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("dns:///localhost:1", True),
        ("127.0.0.2:1", True),
        ("unix:relative", True),
        ("dns://127.0.0.1:53/remote.test", False),
        ("dns://127.0.0.1/remote.test:1", False),
        ("ipv4:192.0.2.1:1,127.0.0.1:1", False),
    ],
)
def test_an_address_is_local_only_if_its_target_is(address, expected):
    assert addresses.is_local_address(address) is expected
