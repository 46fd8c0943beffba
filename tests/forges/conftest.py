import pytest

from cellblock.core.policy import Policy
from cellblock.forges.registry import find_pull
from cellblock.sources.access import Access
from cellblock.sources.change import pack_change
from tests.support.forges import MockGitHub, MockGitLab


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a forge whose pull request changes a line. Waits move its clock and take no time."""
    started = []

    def start(kind, **options):
        forge = kind(tmp_path / f"remote-{len(started)}.git", **options).__enter__()
        started.append(forge)
        forge.commit({"a.py": "x = 1\n"})
        forge.push({"a.py": "x = 2\n"})
        monkeypatch.setattr("cellblock.forges.api.sleep", forge.sleep)
        return forge

    yield start
    for forge in started:
        forge.__exit__()


@pytest.fixture
def github(serve):
    return serve(MockGitHub)


@pytest.fixture
def gitlab(serve):
    return serve(MockGitLab)


@pytest.fixture(params=[MockGitHub, MockGitLab], ids=["github", "gitlab"])
def forge(request, serve):
    return serve(request.param)


@pytest.fixture
def packed(tmp_path_factory):
    """The pull request's change, fetched over git's HTTP protocol as a review fetches it."""

    def pack(forge, settings=None):
        settings = settings or forge.settings()
        pull = find_pull(forge.pull_url, settings)
        blobs, access = tmp_path_factory.mktemp("blobs"), Access.of(settings, Policy())
        return pack_change(forge.pull_url, blobs, access, lambda _: None, pull=pull)

    return pack
