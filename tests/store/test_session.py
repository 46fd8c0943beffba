import io

import pytest

from cellblock.store.session import RefusedArtifact, SessionFolder


@pytest.fixture
def folder(tmp_path):
    folder = SessionFolder(tmp_path / "session")
    folder.create()
    return folder


def write(folder, name, content=b"x", limit=100):
    folder.write_artifact(name, len(content), io.BytesIO(content), limit)


@pytest.mark.parametrize(
    "name", ["../x", "/x", "a/../../x", "", "a//b", "a\0b", "a\nb", "x" * 256, "a/" * 40 + "b"]
)
def test_a_name_that_is_not_a_plain_relative_path_is_refused(folder, tmp_path, name):
    with pytest.raises(RefusedArtifact):
        write(folder, name)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_limit_covers_all_of_a_sessions_artifacts_and_removal_frees_room(folder):
    write(folder, "a/b", bytes(60))
    write(folder, "a/b", bytes(70))
    for name in ("c", "a", "a/b/c"):
        with pytest.raises(RefusedArtifact):
            write(folder, name, bytes(31 if name == "c" else 1))
    folder.remove_artifact("a/b")
    write(folder, "a", bytes(100))
    assert list(folder.list_artifacts()) == [("a", 100)]


def test_the_workspaces_patch_never_overwrites_a_cells_own(folder):
    write(folder, "changes.patch", b"the cell's")
    for edits in (b"first", b"second"):
        folder.patch.write_bytes(edits)
        folder.publish_patch()
    kept = {path.name: path.read_bytes() for path in folder.artifacts.iterdir()}
    assert kept == {"changes.patch": b"second", "written-changes.patch": b"the cell's"}
