import pytest

from tests.support.fleet import local_fleet


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """Shared by all tests of one pytest process, so leave its caps and its node alone."""
    with local_fleet(tmp_path_factory.mktemp("home"), CELLBLOCK_LEASE_SECONDS=30) as fleet:
        yield fleet


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """`cellblock serve` before a fleet of one node. Each test makes callers of its own."""
    from tests.support.api import served_cluster

    with served_cluster(tmp_path_factory.mktemp("served")) as server:
        yield server
