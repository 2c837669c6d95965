import ipaddress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from coterie_agent.tools.builtin.address_policy import is_allowed_host, is_public_address

NON_PUBLIC_ADDRESSES = """
    0.0.0.0 127.0.0.1 10.1.2.3 172.31.255.255 192.168.0.1 100.64.0.1 169.254.169.254 192.0.0.8
    198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fc00::1 fec0::1 ff02::1 2001:db8::1
    ::ffff:127.0.0.1 ::ffff:a00:1 ::127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1
    2130706433 0x7f.1 0177.0.0.1 127.1 localhost
"""


def test_only_public_addresses_in_standard_notation_are_public():
    assert not [address for address in NON_PUBLIC_ADDRESSES.split() if is_public_address(address)]
    assert all(map(is_public_address, ["93.184.216.34", "172.32.0.1", "2606:2800:220:1::1"]))


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32 - 1).map(ipaddress.IPv4Address))
def test_an_ipv4_address_is_classified_the_same_when_embedded_in_ipv6(address):
    public = is_public_address(str(address))
    assert (
        is_public_address(f"::ffff:{address}") == is_public_address(f"64:ff9b::{address}") == public
    )
    assert address.is_global or not public


@pytest.mark.parametrize(
    ("entry", "url", "allowed"),
    [
        ("Wiki.Internal", "http://wiki.internal:81/a", True),
        ("wiki.internal:443", "https://wiki.internal/", True),
        ("[::1]:81", "http://[0::1]:81/", True),
        ("wiki.internal:443", "http://wiki.internal/", False),
        ("wiki.internal", "http://a.wiki.internal/", False),
        ("wiki.internal", "http://wiki.internal.example/", False),
    ],
)
def test_allow_hosts_matches_the_exact_host_and_port(entry, url, allowed):
    assert is_allowed_host(URL(url), [entry]) == allowed
