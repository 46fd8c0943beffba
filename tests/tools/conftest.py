import pytest

from cellblock.core.settings import Settings
from cellblock.tools.host import HostTools


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path, tools=None, skills="")


@pytest.fixture
def tools(settings):
    """Host tools that read `tools.toml` in `tmp_path`."""
    host = HostTools(settings)
    yield host
    host.close()
