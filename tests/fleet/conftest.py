import pytest

from tests.support.bare_fleet import BareFleet, private_redis


@pytest.fixture(scope="module")
def redis():
    with private_redis() as redis:
        yield redis


@pytest.fixture
def bare(redis):
    return BareFleet(redis.url)
