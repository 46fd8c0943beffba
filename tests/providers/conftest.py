import pytest

from tests.support.providers import PROTOCOLS, MockProvider
from tests.support.providers.caller import Caller


@pytest.fixture
def mock():
    with MockProvider() as provider:
        yield provider


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def caller(mock, protocol):
    """Makes a `Caller` for a behaviour, once for each protocol."""
    return lambda behaviour, **options: Caller(mock, mock.model(behaviour, protocol, **options))
