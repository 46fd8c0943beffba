import pytest

from tests.support.fleet import local_fleet


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """Shared by all tests of one pytest process, so leave its caps and its node alone."""
    with local_fleet(tmp_path_factory.mktemp("home"), CELLBLOCK_LEASE_SECONDS=30) as fleet:
        yield fleet
