import pytest

from sendonce.protocol.addresses import is_public

NOT_PUBLIC = [
    *["0.0.0.0", "0.1.2.3", "10.0.0.1", "100.64.0.1", "127.0.0.1", "127.255.0.1"],
    *["168.63.129.16", "169.254.169.254", "172.16.0.1", "192.0.0.192", "192.168.1.1"],
    *["198.18.0.1", "203.0.113.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"],
]
PUBLIC = ["1.1.1.1", "100.128.0.1", "172.32.0.1", "223.255.255.1"]


def spellings(address):
    """As itself, and in IPv6: mapped, behind NAT64, and as a 6to4 network."""
    a, b, c, d = map(int, address.split("."))
    six_to_four = f"2002:{a:02x}{b:02x}:{c:02x}{d:02x}::1"
    return [address, f"::ffff:{address}", f"64:ff9b::{address}", six_to_four]


@pytest.mark.parametrize("address", NOT_PUBLIC + PUBLIC)
def test_an_ipv4_address_is_judged_alike_in_every_form(address):
    assert {is_public(each) for each in spellings(address)} == {address in PUBLIC}


def test_ipv6_addresses():
    others = ["::", "::1", "::127.0.0.1", "::ffff:0:10.0.0.1", "64:ff9b:1::1", "fe80::1%eth0"]
    others += ["fec0::1", "fd00:ec2::254", "ff0e::1", "2001::1", "2001:db8::1", "3fff::1"]
    assert not any(map(is_public, others))
    assert is_public("2606:4700::1111")
