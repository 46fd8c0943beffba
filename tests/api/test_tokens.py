import json
import stat

import httpx
import pytest

from cellblock.api.tokens import Tokens
from cellblock.core.errors import NotFound, Unauthorized, UsageError
from tests.support.api import refusal


def test_the_store_has_a_private_versioned_record_and_not_the_secret(tmp_path):
    token, secret = Tokens(tmp_path).create("ci@example.invalid")
    (path,) = (tmp_path / "tokens").iterdir()
    assert secret[4:20] not in path.name + path.read_text()
    assert (json.loads(path.read_text())["v"], stat.S_IMODE(path.stat().st_mode)) == (1, 0o600)
    assert Tokens(tmp_path).verify(secret) == token
    with pytest.raises(Unauthorized):
        Tokens(tmp_path).verify(path.stem)


def test_tokens_are_revoked_by_id_by_secret_or_by_owner(tmp_path):
    tokens = Tokens(tmp_path)
    (a, _), (b, secret), (c, _), (d, _), (other, _) = map(tokens.create, "xxxxy")
    assert (tokens.revoke(a.id), tokens.revoke(secret)) == ([a], [b])
    assert set(tokens.revoke("x")) == {c, d}
    assert tokens.all() == [other]
    with pytest.raises(NotFound):
        tokens.revoke("x")


@pytest.mark.parametrize("owner", ["", "two words", "a\nb", "x" * 65])
def test_an_owner_is_one_plain_word(tmp_path, owner):
    with pytest.raises(UsageError, match="cannot be an owner"):
        Tokens(tmp_path).create(owner)


def test_a_token_from_the_command_works_until_the_command_revokes_it(idle):
    secret = idle.fleet.cli("token", "create", "robot").stdout.strip()
    headers = {"Authorization": f"Bearer {secret}"}
    assert httpx.get(f"{idle.url}/v1/policies", headers=headers).json()["owner"] == "robot"
    listed = idle.fleet.cli("token", "ls").stdout
    (id,) = (line.split()[0] for line in listed.splitlines() if " robot " in line)
    assert secret not in listed
    assert idle.fleet.cli("token", "revoke", id).returncode == 0
    assert refusal(httpx.get(f"{idle.url}/v1/policies", headers=headers))[0] == 401


def test_every_route_but_the_health_check_needs_a_token(idle):
    with httpx.Client(base_url=idle.url) as anyone:
        paths = anyone.get("/openapi.json").json()["paths"]
        assert anyone.get("/healthz").json() == {"status": "ok"}
        for path in paths.keys() - {"/healthz"}:
            for method in paths[path]:
                answer = anyone.request(method, path)
                assert (refusal(answer)[0], answer.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_only_the_owner_local_sees_jobs_that_were_submitted_straight_to_the_fleet(idle):
    job = idle.fleet.submit(script="1")
    local, other = idle.caller("local"), idle.caller()
    assert job in local.get("/jobs").text
    assert job not in other.get("/jobs").text
    assert [caller.get(f"/jobs/{job}").status_code for caller in (local, other)] == [200, 404]
