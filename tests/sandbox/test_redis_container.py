import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import docker
import pytest
import redis

from cellblock.core.errors import FleetError, UsageError
from cellblock.sandbox.docker import connect
from cellblock.sandbox.redis_container import start_redis, stop_redis

PASSWORD = 'p@ss/w:rd #"é' + secrets.token_hex(8)


@pytest.fixture(scope="module")
def client():
    with closing(connect()) as client:
        yield client


@pytest.fixture(scope="module")
def name(client):
    name = f"test{secrets.token_hex(4)}"
    yield name
    stop_redis(client, name, forget=True)
    assert not client.api.volumes(filters={"label": f"cellblock.fleet={name}"})["Volumes"]


def containers(client, name):
    labels = [f"cellblock.fleet={name}", "cellblock.role=redis"]
    return client.containers.list(all=True, filters={"label": labels})


def test_commands_that_start_it_at_once_share_one_server(client, name):
    with ThreadPoolExecutor(3) as pool:
        urls = set(pool.map(lambda _: start_redis(client, name, PASSWORD, print), range(3)))
    assert len(urls) == len(containers(client, name)) == 1
    with redis.Redis.from_url(urls.pop(), decode_responses=True) as server:
        assert server.config_get("appendonly", "appendfsync") == {
            "appendonly": "yes",
            "appendfsync": "everysec",
        }


def test_it_listens_on_loopback_and_wants_a_password_that_it_shows_nowhere(client, name):
    url = urlsplit(start_redis(client, name, PASSWORD, print))
    [container] = containers(client, name)
    assert container.ports == {"6379/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(url.port)}]}
    with (
        pytest.raises(redis.AuthenticationError),
        redis.from_url(f"redis://127.0.0.1:{url.port}") as server,
    ):
        server.ping()
    inside = container.exec_run(["cat", "/data/redis.conf", "/proc/1/cmdline"])
    assert inside.exit_code == 0
    assert PASSWORD[-16:] not in json.dumps(container.attrs) + inside.output.decode()


def test_another_password_is_refused_with_the_remedy(client, name):
    start_redis(client, name, PASSWORD, print)
    with pytest.raises(FleetError, match=r"another password.*docker rm"):
        start_redis(client, name, "other", print)


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_data_outlives_the_container(client, name, ending):
    with redis.Redis.from_url(start_redis(client, name, PASSWORD, print)) as server:
        server.set("ending", ending)
    if ending == "stopped":
        stop_redis(client, name)
        stop_redis(client, name)
        assert not containers(client, name)
    else:
        [container] = containers(client, name)
        container.kill()
        container.wait()
    with redis.Redis.from_url(start_redis(client, name, PASSWORD, print)) as server:
        assert server.get("ending") == ending.encode()


def test_an_engine_on_another_machine_is_refused():
    # With a version given, making the client sends nothing.
    remote = docker.DockerClient("tcp://engine.invalid:2375", version="1.41")
    with pytest.raises(UsageError, match="another machine"):
        start_redis(remote, "test", PASSWORD, print)
