"""The guard of tools.fetch as a pure function. Nothing here opens a socket."""

import pytest

from cellblock.core.errors import Denied, UsageError
from cellblock.tools.hosts import Hosts


def passes(check, *arguments):
    try:
        check(*arguments)
    except Denied:
        return False
    return True


@pytest.mark.parametrize(
    ("grant", "host", "port", "allowed"),
    [
        ("docs.test", "docs.test", 443, True),
        (" Docs.Test. ", "DOCS.test.", 80, True),
        ("docs.test", "docs.test", 8080, False),
        ("docs.test", "a.docs.test", 443, False),
        ("docs.test", "docs.test.other.test", 443, False),
        ("docs.test:8443", "docs.test", 8443, True),
        ("docs.test:8443", "docs.test", 443, False),
        ("*.docs.test", "a.b.docs.test", 443, True),
        ("*.docs.test", "docs.test", 443, False),
        ("*.docs.test", "otherdocs.test", 443, False),
        ("*.0.1", "127.0.0.1", 80, False),
        ("::1", "0:0:0:0:0:0:0:1", 80, True),
        ("[::1]:81", "::1", 81, True),
        ("127.0.0.1", "2130706433", 80, False),
    ],
)
def test_a_name_passes_only_as_granted(grant, host, port, allowed):
    assert passes(Hosts([grant]).check_name, host, port) == allowed


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
        *("169.254.1.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%eth0", "fd00::1"),
        *("ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "junk"),
    ],
)
def test_a_granted_name_does_not_open_an_inner_address(address):
    assert not passes(Hosts(["docs.test"]).check_address, "docs.test", address, 443)


@pytest.mark.parametrize(
    ("grant", "address", "allowed"),
    [
        ("docs.test", "11.1.2.3", True),
        ("docs.test", "2a00::1", True),
        ("docs.test", "64:ff9b::b01:203", True),
        ("10.1.2.3", "10.1.2.3", True),
        ("10.1.2.3", "::ffff:10.1.2.3", True),
        ("10.1.2.3", "10.1.2.4", False),
        ("10.1.2.3:81", "10.1.2.3", False),
        ("localhost", "::1", True),
        ("localhost", "10.1.2.3", False),
        ("localhost:81", "127.0.0.1", False),
    ],
)
def test_an_address_passes_if_public_or_granted_itself(grant, address, allowed):
    assert passes(Hosts([grant]).check_address, "docs.test", address, 443) == allowed


@pytest.mark.parametrize(
    "grant", ["*", "", "https://docs.test", "docs.test/a", "a.*.test", "a:99999", "[1]", "é.test"]
)
def test_a_grant_that_is_not_a_host_is_refused(grant):
    with pytest.raises(UsageError, match=r"grants\.fetch"):
        Hosts([grant])
