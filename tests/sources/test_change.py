import os

import pytest

from cellblock.core.changes import Change, PullRequest
from cellblock.core.errors import TooLarge, UsageError
from cellblock.sources import diffs
from tests.support import awkward
from tests.support.repos import SYMLINK, git, write_files


def pull_of(url, head, base, **changes):
    fields = {"head_ref": awkward.HEAD_REF, "head_sha": head, "base_ref": "main", "base_sha": base}
    return PullRequest(
        forge="github", url=url, project="o/r", number=7, clone_url=url, **fields | changes
    )


@pytest.mark.parametrize("way", ["refs", "pull", "patch"])
def test_every_awkward_path_gets_its_handling(packer, server, tmp_path, way):
    repo = awkward.awkward_repo(tmp_path / "awkward")
    head, start = repo.git("rev-parse", awkward.HEAD_REF), repo.git("rev-parse", "main~1")
    (tmp_path / "p").write_bytes(git(repo.path, "format-patch", "--stdout", "-1", head))
    options = {
        "refs": {"base": "main", "head": awkward.HEAD_REF},
        "pull": {"pull": pull_of(f"{server.url}/awkward", head, repo.git("rev-parse", "main"))},
        "patch": {"base": start, "patch": tmp_path / "p"},
    }

    change = packer.change(repo, **options[way])

    files = {file.path: file for file in change.files}
    assert set(files) == set(awkward.CHANGE) - {"old_name.py"}
    assert (change.base.commit, change.head.commit) == (start, None if way == "patch" else head)
    lines = {path: file.added_lines() for path, file in files.items()}
    spans = [(hunk.new_start, len(hunk.lines)) for hunk in files["long.py"].hunks]
    assert (list(lines["long.py"]), spans) == ([5, 60], [(2, 8), (57, 8)])
    assert (files["new_name.py"].status, files["new_name.py"].old_path) == (
        "renamed",
        "old_name.py",
    )
    assert lines["new_name.py"] == {20: "moved_20 = 0"}
    assert files["removed.py"].hunks[0].numbered() == [(1, None, "-gone = True")]
    assert lines["latin1.py"] == {2: "name = 'th\\xe9'"}
    assert files["crlf.py"].hunks[0].lines == (" a = 1\r", "-b = 2\r", "+b = 3")
    assert lines["feed.py"] == {4: "c = 4"}
    assert lines["query.sql"] == {1: "++ b/new.sql"}
    assert lines["masked.py"] == {1: "limit = 99"}
    assert (files["empty.py"].status, files["empty.py"].hunks) == ("added", ())
    assert (files["tool.sh"].status, files["tool.sh"].hunks) == ("modified", ())
    skipped = {path: file.kind for path, file in files.items() if file.skipped}
    assert skipped == {"blob.bin": "binary", "link": "symlink", "vendor/lib": "submodule"}

    tree = awkward.BASE | {path: entry for path, (entry, _) in awkward.CHANGE.items()}
    regular = {path: entry[1] for path, entry in tree.items() if entry and entry[0][:3] == "100"}
    assert packer.files(change.head) == regular
    assert packer.files(change.base) == {path: data for path, (_, data) in awkward.BASE.items()}
    members = packer.members(change.head)
    assert members["tool.sh"].mode == 0o755
    assert members["link"].linkname == "../outside.txt"
    assert members["vendor/lib"].isdir()
    assert members["long.py"].mtime != packer.members(change.base)["long.py"].mtime
    assert b"+limit = 99\n" in (packer.blobs / change.diff_blob).read_bytes()
    assert sorted(os.listdir(packer.blobs)) == ["base.tar", "change.diff", "head.tar"]


def test_uncommitted_files_never_enter_a_review_of_commits(packer, repo):
    repo.commit({"a": "1\n"})
    repo.git("tag", "v1.0")
    repo.commit({"a": "2\n"})
    write_files(repo.path, {"a": "dirty\n", ".env": "secret"})
    repo.git("add", ".env")
    change = packer.change(repo, base="HEAD~1")
    assert packer.files(change.head) == {"a": b"2\n"}
    assert change.base.version == change.head.version == "v1.0"
    assert packer.change(repo, base="HEAD").files == ()


def test_a_base_that_only_origin_has_is_found(packer, repo):
    repo.git("update-ref", "refs/remotes/origin/trunk", repo.commit({"a": "1"}))
    repo.commit({"b": "2"})
    assert [file.path for file in packer.change(repo, base="trunk").files] == ["b"]


def test_sides_with_no_merge_base_get_the_remedy(packer, repo, tmp_path):
    first = repo.commit({"a": "1"})
    repo.commit({"a": "2"})
    repo.commit({"b": "1"}, ref="topic", parent=first)
    repo.commit({"c": "1"}, ref="orphan")
    with pytest.raises(UsageError, match="share no history"):
        packer.change(repo, base="orphan")
    git(tmp_path, "clone", "-q", "--depth=1", "--no-single-branch", repo.path.as_uri(), "shallow")
    with pytest.raises(UsageError, match="git fetch --unshallow"):
        packer.change(tmp_path / "shallow", base="main", head="topic")


def test_a_remote_is_deepened_until_the_merge_base_is_in_reach(packer, repo, server):
    start = repo.commit({"a": "1"})
    repo.commit({"b": "1"}, ref="topic", parent=start)
    later = "commit refs/heads/main\ncommitter E <e@example.invalid> 1100000000 +0000\ndata 0\n"
    git(repo.path, "fast-import", "--quiet", stdin=f"{later}from {start}\n{later * 80}".encode())
    change = packer.change(f"{server.url}/repo", base="main", head="topic")
    assert (change.base.commit, [file.path for file in change.files]) == (start, ["b"])


def test_a_merged_pull_request_still_shows_its_change(packer, repo, server):
    start = repo.commit({"a": "1"})
    head = repo.commit({"b": "1"}, ref=awkward.HEAD_REF, parent=start)
    repo.commit({"b": "1"}, merge=head)
    change = packer.change("", pull=pull_of(f"{server.url}/repo", head, start))
    assert [file.path for file in change.files] == ["b"]
    assert change.pull.number == 7


def test_a_pull_request_is_held_to_the_head_that_the_forge_gave(packer, repo, server):
    start = repo.commit({"a": "1"})
    head = repo.commit({"b": "1"}, ref=awkward.HEAD_REF, parent=start)
    with pytest.raises(UsageError, match="run the review again"):
        packer.change("", pull=pull_of(f"{server.url}/repo", start, start))
    rewritten = pull_of(f"{server.url}/repo", head, "1" * 40)
    assert packer.change("", pull=rewritten).base.commit == start


def test_a_file_that_becomes_a_link_does_not_shift_the_others(packer, repo):
    repo.commit({"a": "text\n", "b": "1\n"})
    repo.commit({"a": (SYMLINK, "b"), "b": "2\n", "caf\udce9": "x\n", "new\nline": "y\n"})
    change = packer.change(repo, base="main~1")
    link, text, undecodable, newline = change.files
    assert (link.kind, link.status) == ("symlink", "modified")
    assert text.added_lines() == {1: "2"}
    assert (undecodable.path, undecodable.skipped) == ("caf\\xe9", "its name is not UTF-8")
    assert (newline.path, newline.added_lines()) == ("new\nline", {1: "y"})
    assert Change.model_validate_json(change.model_dump_json()) == change


def test_huge_diffs_are_listed_and_not_held(packer, repo, monkeypatch):
    repo.commit({"keep": ""})
    files = {"a.lock": "x\n" * 20_001, "b.min.js": "y" * 100_000, "c.dat": "z" * (8 * 2**20 + 1)}
    repo.commit({**files, "d.py": "d\n" * 100, "e.py": "e\n" * 100, "f.py": "f\n"})
    monkeypatch.setattr(diffs, "TOTAL_LINES", 150)

    change = packer.change(repo, base="main~1")

    assert {file.path: file.skipped for file in change.files if file.skipped} == {
        "a.lock": "its diff is over 20,000 lines or 2 MiB",
        "c.dat": "the file is over 8 MiB",
        "e.py": "the change is over 150 lines or 16 MiB",
    }
    assert change.files[-1].added_lines() == {1: "f"}
    assert len(change.model_dump_json()) < 6000
    assert packer.members(change.head)["c.dat"].size == len(files["c.dat"])
    monkeypatch.setattr(diffs, "MAX_FILES", 5)
    with pytest.raises(TooLarge, match="more than 5 files"):
        packer.change(repo, base="main~1")
