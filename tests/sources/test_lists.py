import io
import json

import pytest

from cellblock.core.errors import UsageError
from cellblock.sources.lists import read_ignore, read_list

A, B = "https://github.com/o/a", "https://github.com/o/b"
X, Y = "0123456789abcdef" * 2, "f" * 32


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        path = tmp_path / "lists/list"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return saved


def pairs(path):
    return [(entry.source, entry.ref) for entry in read_list(path)]


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B} v1",
        f"\ufeff# nightly\r\n\r\n  o/a  # ours\r\no/b@v1\r\n{A}.git\r\ngit@github.com:O/a.git\r\n",
        f"Repositories to audit\r{A}/\rgithub.com/o/b#v1\r",
        f"Repos:\n- o/a\n- {B}/tree/v1\n",
        "repository\no/a\no/b v1\n",
        'o/a,\n"o/b","v1"\n',
        "o/a\t\no/b\tv1\n",
        f'Name,URL,Ref,Notes\na,{A},,"two\nlines"\n,,,\nb,{B},v1,\n',
        "sep=;\nAudit of 2 May;;\n\n Repo URL ;BRANCH;notes\no/a;;x, y\n# o/c;;\no/b;v1;\n",
        "```csv\nurl,ref\no/a,\no/b,v1\n```\n",
        '# ours\n```json\n["o/a", "o/b@v1"]\n```\n',
        "owner,repo,tag\no,a,\no,b,v1\n",
        "| Repository | Ref |\n|---|---|\n| o/a | |\n| o/b | v1 |\n",
        json.dumps(["o/a", {"url": B, "ref": "v1"}], indent=1),
        '{"nameWithOwner": "o/a"}\n{"name": "b", "owner": {"login": "o"}, "ref": "v1"}\n',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(saved, text):
    assert pairs(saved(text)) == [(A, None), (B, "v1")]


def test_the_output_of_gh_has_no_refs(saved):
    piped = "o/a\tmain\tpublic\t2024-01-01T00:00:00Z\no/b\t\tprivate, fork\t2024-01-01T00:00:00Z\n"
    listed = [{"url": url, "name": "x", "defaultBranchRef": {"name": "main"}} for url in (A, B)]
    api = [{"url": "https://api.github.com/repos/o/a", "clone_url": A}], [{"html_url": B}]
    for text in (piped, json.dumps(listed), "".join(map(json.dumps, api))):
        assert pairs(saved(text)) == [(A, None), (B, None)]


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("git@host:o/r.git", ("git@host:o/r.git", None)),
        ("git@host:o/r.git@fix/x", ("git@host:o/r.git", "fix/x")),
        ("ssh://git@host:22/o/r#v1", ("ssh://git@host:22/o/r", "v1")),
        ("https://me:p@ss@host/o/r@v1", ("https://me:p@ss@host/o/r", "v1")),
        ("https://me:pa/ss@host/o/r", ("https://me:pa/ss@host/o/r", None)),
        ("https://host/@scope/r", ("https://host/@scope/r", None)),
        ("https://host/g/sub/r/-/tree/fix/x?ref_type=heads", ("https://host/g/sub/r", "fix/x")),
        (f"{A}#readme", (A, None)),
        ("o/repo", ("https://github.com/o/repo", None)),
    ],
)
def test_a_ref_is_told_from_the_address(saved, line, entry):
    assert pairs(saved(line)) == [entry]


def test_paths_are_looked_for_beside_the_list_and_then_here(saved, tmp_path, monkeypatch):
    for folder in ("lists/o/a", "here/o/a", "here/only", "lists/two words", "lists/a@b"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    found = pairs(saved("o/a\n./o/a/\nonly@v1\ntwo words\ntwo words v2\na@b\n./gone\n"))
    assert [(source.removeprefix(f"{tmp_path}/"), ref) for source, ref in found] == [
        ("lists/o/a", None),
        ("here/only", "v1"),
        ("lists/two words", None),
        ("lists/two words", "v2"),
        ("lists/a@b", None),
        ("lists/gone", None),
    ]


def test_a_folder_named_like_a_column_is_not_a_header(saved, tmp_path):
    folder = tmp_path / "lists/repo"
    folder.mkdir(parents=True)
    assert pairs(saved("repo\no/a\n")) == [(str(folder), None), (A, None)]
    assert pairs(saved("o/a\nsource\n")) == [(A, None), (str(folder.with_name("source")), None)]
    assert pairs(saved("repo,ref\nrepo,v1\n")) == [(str(folder), "v1")]


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"o/a\n")))
    assert pairs("-") == [(A, None)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# nothing\n", "lists no repository"),
        ("[]", "lists no repository"),
        ("o/a\n".encode("utf-16"), "save it as UTF-8"),
        ('[{"url": "o/a"', "not valid JSON"),
        ('[{"name": "a"}]', "Item 1 .* --json url"),
        ("url,ref\no/a,\n,v1\n", "Line 3 .* has no URL"),
        ("o/a\no/b is an old one\n", "Line 2 .* put # before a remark"),
        (f"{A} https://me:secret@host/b\n", "has 'https://host/b' as the ref"),
    ],
)
def test_a_list_that_cannot_be_read_says_why(saved, text, said):
    with pytest.raises(UsageError, match=said):
        read_list(saved(text))


@pytest.mark.parametrize(
    "text",
    [
        f"{X}\n{Y}",
        f"\ufeffAccepted risks\r\n\r\n{X.upper()}  # a test\r\n# {'a' * 32}\r\n{Y} ok\r\n{Y}\r\n",
        f'path;Fingerprint;detail\na.py;{X};"{"b" * 32}\nmore"\n;;\nb.py;{Y};\n',
        json.dumps({"id": "", "findings": [{"fingerprint": X}, {"fingerprint": Y}]}),
        json.dumps([X, Y]),
    ],
)
def test_fingerprints_read_the_same_however_they_were_saved(saved, text):
    assert read_ignore(saved(text)) == (X, Y)


@pytest.mark.parametrize(
    "text", [f"{X}\n{Y[:12]}\n", f"{X[:31]}\n", "fingerprint\n1.23E+31\n", "*.py"]
)
def test_what_is_not_a_fingerprint_is_refused(saved, text):
    with pytest.raises(UsageError, match="fingerprint; copy"):
        read_ignore(saved(text))
