import codecs
import io
import os
import subprocess
from pathlib import Path

import pytest

from cellblock.core.errors import UsageError
from tests.support.repos import git, write_files

BEFORE = {"pkg/calc.py": b"a = 1\nb = 2\n\nc = 3\n\n", "calc.py": b"other\n", "old.txt": b"old\n"}
AFTER = {"pkg/calc.py": b"a = 1\nb = 2\n\nc = 4\n\n", "calc.py": b"other\n", "new é.txt": b"n\n"}
HUNK = b"@@ -1,5 +1,5 @@\n a = 1\n b = 2\n \n-c = 3\n+c = 4\n \n"
SAVED = {
    "as it is": lambda patch: patch,
    "CRLF": lambda patch: patch.replace(b"\n", b"\r\n"),
    "BOM": lambda patch: codecs.BOM_UTF8 + patch,
    "no final newline": lambda patch: patch.removesuffix(b"\n"),
    "trimmed": lambda patch: patch.replace(b" \n", b"\n").rstrip(),
    "in a mail": lambda patch: b"Hello,\n\n```diff\n" + patch + b"```\n\n-- \nA signature\n",
}


@pytest.fixture
def review(packer, tmp_path):
    folder = write_files(tmp_path / "plain", BEFORE)

    def review(patch, origin=folder, **options):
        (tmp_path / "x.patch").write_bytes(patch)
        return packer.change(origin, patch=tmp_path / "x.patch", **options)

    return review


def diff(folder, *args):
    return subprocess.run(["diff", *args], cwd=folder, capture_output=True).stdout


def commit_both(repo):
    return repo.commit(BEFORE), repo.commit({**AFTER, "old.txt": None})


@pytest.mark.parametrize("saved", SAVED)
def test_a_patch_applies_however_it_was_saved(review, packer, repo, tmp_path, saved):
    commit_both(repo)
    write_files(tmp_path / "v1", BEFORE)
    write_files(tmp_path / "v2", AFTER)
    for patch in (
        git(repo.path, "diff", "main~1"),
        git(repo.path, "format-patch", "--stdout", "-1"),
        diff(tmp_path, "-ruN", "v1", "v2"),
    ):
        change = review(SAVED[saved](patch))
        assert packer.files(change.head) == AFTER
        assert packer.files(change.base) == BEFORE
        assert change.base.commit is change.head.commit is None


@pytest.mark.parametrize("option", ["--no-prefix", "-U0", "--src-prefix=before/"])
def test_options_of_git_diff_change_nothing(review, packer, repo, option):
    commit_both(repo)
    assert packer.files(review(git(repo.path, "diff", option, "main~1")).head) == AFTER


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("pkg/calc.py.orig", "pkg/calc.py"),
        ("pkg/calc.py", "pkg/calc_new.py"),
        ("./pkg/calc.py", "/tmp/calc.py"),
        ("/home/me/v1/pkg/calc.py\t2024-01-01 10:00:00", "/home/me/v2/pkg/calc.py\t2024-01-02"),
    ],
)
def test_the_file_that_plain_diff_means_is_found(review, old, new):
    (file,) = review(f"--- {old}\n+++ {new}\n".encode() + HUNK).files
    assert (file.path, file.added_lines()) == ("pkg/calc.py", {4: "c = 4"})


def test_a_new_file_is_not_taken_for_one_of_the_same_name(review):
    patch = b"--- v1/lib/calc.py\n+++ v2/lib/calc.py\n@@ -0,0 +1 @@\n+x\n"
    assert [(file.path, file.status) for file in review(patch).files] == [("lib/calc.py", "added")]


def test_a_series_of_commits_is_one_change(review, packer, repo):
    first, _ = commit_both(repo)
    repo.commit({"pkg/calc.py": None, "pkg/sums.py": AFTER["pkg/calc.py"], "logo": b"\0\1"})
    repo.commit({"pkg/sums.py": AFTER["pkg/calc.py"] + b"d\n", "new é.txt": None, "logo": b"\0"})
    change = review(git(repo.path, "format-patch", "--stdout", first))
    assert {file.path: (file.status, file.kind) for file in change.files} == {
        "logo": ("added", "binary"),
        "old.txt": ("deleted", "text"),
        "pkg/sums.py": ("renamed", "text"),
    }
    assert packer.files(change.head) == packer.files(packer.source(repo))


def test_on_a_git_root_it_applies_to_a_commit_and_not_the_working_tree(review, packer, repo):
    first = repo.commit(BEFORE)
    write_files(repo.path, {"pkg/calc.py": AFTER["pkg/calc.py"], "untracked": ""})
    patch = git(repo.path, "diff")
    change = review(patch, repo)
    assert (change.base.commit, packer.files(change.base)) == (first, BEFORE)
    repo.commit({"pkg/calc.py": "rewritten\n"})
    assert review(patch, repo, base=first).files == change.files


@pytest.mark.parametrize("saved", ["as it is", "CRLF"])
def test_each_file_keeps_its_own_line_ends(review, packer, tmp_path, saved):
    folder = write_files(tmp_path / "mixed", {"dos": "a\r\nb\r\n", "unix": "a\nb\n"})
    hunk = b"--- a/%s\n+++ b/%s\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n"
    change = review(SAVED[saved](hunk % (b"dos", b"dos") + hunk % (b"unix", b"unix")), folder)
    assert packer.files(change.head) == {"dos": b"a\r\nc\r\n", "unix": b"a\nc\n"}


def test_a_binary_file_without_content_is_listed_and_the_rest_applied(review, repo):
    repo.commit(BEFORE)
    repo.commit({"logo.png": b"\0\1", "calc.py": "changed\n"})
    text, binary = review(git(repo.path, "diff", "main~1")).files
    assert text.added_lines() == {1: "changed"}
    assert (binary.path, binary.status, binary.kind) == ("logo.png", "added", "binary")
    assert "git diff --binary" in binary.skipped


def test_a_patch_is_read_from_standard_input(packer, tmp_path, monkeypatch):
    patch = b"--- a/pkg/calc.py\n+++ b/pkg/calc.py\n" + HUNK
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(patch)))
    change = packer.change(write_files(tmp_path / "plain", BEFORE), patch=Path("-"))
    assert change.files[0].added_lines() == {4: "c = 4"}


NAMES = b"--- a/pkg/calc.py\n+++ b/pkg/calc.py\n"
NEW = b"--- /dev/null\n+++ b/%s\n@@ -0,0 +1 @@\n+x\n"


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        (NAMES + HUNK.replace(b"b = 2", b"b = 9"), "does not apply .* no match at pkg/calc.py:1"),
        (NAMES.replace(b"pkg", b"lib") + HUNK, "lib/calc.py: does not exist"),
        (NAMES + HUNK + b"+lost = 1\n", "Line 10 .* past the end"),
        (NAMES + HUNK[:-10], "ends inside a hunk"),
        (NAMES + HUNK.replace(b" b = 2", b"b = 2"), "Line 5 .* does not fit"),
        ((NAMES + HUNK).replace(b"\n", b" \n"), "gained trailing spaces"),
        ((NAMES + HUNK).replace(b"\n", b"\r"), "ends its lines with CR"),
        (HUNK, "hunk with no file"),
        (b"", "holds no unified diff"),
        ((NAMES + HUNK).decode().encode("utf-16"), "in UTF-8"),
        (NEW % b"../outside", "invalid path"),
        (NEW % b".git/config", "invalid path"),
        (NEW % b"calc.py", "already exists"),
    ],
)
def test_a_bad_patch_gets_one_line_and_leaves_nothing(review, packer, tmp_path, patch, said):
    with pytest.raises(UsageError, match=said) as raised:
        review(patch)
    assert "\n" not in str(raised.value)
    assert not packer.blobs.exists() or os.listdir(packer.blobs) == []
    assert not (tmp_path / "outside").exists()
