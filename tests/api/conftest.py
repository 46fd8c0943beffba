import pytest

from tests.support.api import Server
from tests.support.cluster import cluster

TEAM = """
[budget]
max_usd = 5
[grants]
fetch = ["docs.example.invalid"]
"""


@pytest.fixture(scope="package")
def idle(tmp_path_factory):
    """A server whose fleet has no node, so what it accepts stays queued and runs nothing."""
    with cluster(tmp_path_factory.mktemp("idle")) as fleet:
        (fleet.home / "policies").mkdir(parents=True)
        (fleet.home / "policies" / "team.toml").write_text(TEAM)
        server = Server(
            fleet,
            CELLBLOCK_MODEL="compat:house",
            CELLBLOCK_API_MODELS="compat:small-*",
            CELLBLOCK_API_POLICIES="team,offline",
            CELLBLOCK_MAX_UPLOAD="2MiB",
            CELLBLOCK_MAX_JOBS=10_000,
            CELLBLOCK_MAX_STREAMS=50,
        )
        with server:
            yield server
