import base64
import json
from urllib.parse import quote

import pytest

from cellblock.core.errors import UsageError
from cellblock.tools.config import expand, read_config
from cellblock.tools.masking import Mask

SERVER = "version = 1\n[servers.a]\n"


def read(tmp_path, text):
    (tmp_path / "tools.toml").write_bytes(text.encode())
    return read_config(tmp_path / "tools.toml", required=True)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = SERVER + 'command = "run"\nenv.PORT = 80\n'
    config = read(tmp_path, "\ufeff" + text.replace("\n", "\r\n"))
    assert config == read(tmp_path, text)
    assert config.servers["a"].env == {"PORT": "80"}


def test_only_a_file_that_was_asked_for_must_exist(tmp_path):
    assert read_config(tmp_path / "absent", required=False).servers == {}
    with pytest.raises(UsageError, match="CELLBLOCK_TOOLS"):
        read_config(tmp_path / "absent", required=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seconds = 1", "must start with the line `version = 1`"),
        ("version = 2", "upgrade Cellblock"),
        ("version = ", "not TOML"),
        (SERVER, "servers.a: give either command"),
        (SERVER + 'comand = "run"', "servers.a.comand: unknown key"),
        (SERVER + 'url = "mcp.test"', "must start with http"),
        (SERVER + 'url = "https://mcp.test"\nenv.A = "b"', "a url takes headers"),
        (SERVER + 'command = "run"\nenv.A = "${OPENAI_API_KEY}"', "never given to a server"),
        (SERVER + 'command = "run"\nenv.A = "${B:-c}"', "write a reference as"),
        (SERVER + 'command = "run"\nenv.A = "$TOKEN"', r"write \$TOKEN as \$\{TOKEN\}"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


def test_references_are_expanded_once(monkeypatch):
    monkeypatch.setenv("OUTER", "${INNER}")
    assert expand("pa$$word ${OUTER} $${OUTER}") == "pa$$word ${INNER} ${OUTER}"


def test_every_value_is_masked_unless_it_is_public_or_short(tmp_path, monkeypatch):
    monkeypatch.setenv("FROM_NODE", "in-argument")
    text = SERVER + (
        'command = "run"\nargs = ["--token=${FROM_NODE}"]\npublic = ["REGION"]\n'
        'env = { REGION = "far-north", LEVEL = "debug", DB = "db://me:in%20url@db.test" }\n'
        '[servers.b]\nurl = "https://mcp.test/?key=in-query"\n'
        'headers.Authorization = "Bearer in-header"\n'
    )
    mask = Mask(read(tmp_path, text).credentials())
    assert mask.text("in-argument,in url,in-query,in-header") == ",".join(["[masked]"] * 4)
    assert mask.text("far-north debug Bearer") == "far-north debug Bearer"


def test_a_credential_is_masked_in_its_common_encodings():
    secret = 'a"b/c+d é'
    mask = Mask([secret, "12345678"])
    forms = [json.dumps(secret)[1:-1], quote(secret, safe=""), base64.b64encode(secret.encode())]
    assert mask.value([*forms[:2], forms[2].decode().rstrip("="), 12345678]) == ["[masked]"] * 4
    assert mask.value({"n": [1, None, True]}) == {"n": [1, None, True]}
