"""Which files of /workspace have been edited. The host has the originals."""

import marshal
import os
import stat
import subprocess
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress

ROOT = b"/workspace/"
MAX_LISTING = 4 << 20
CACHES = frozenset(
    b"__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .eggs .coverage "
    b".ipynb_checkpoints".split()
)
CACHE_ENDINGS = (b".egg-info", b".pyc")
_FOLDER = 0
_CLOCK_TICK_NS = 10_000_000


class Workspace:
    def __init__(self) -> None:
        self._packed: bytes | None = None
        """A stamp for each path. Packed, 50,000 of them take 1 MiB instead of 8."""
        self._pinned: set[bytes] = set()

    def track(self) -> None:
        """Take the present state as unedited."""
        stamps = {}
        folders = [b""]
        newest = 0
        while folders:
            for path, stamp, changed in _list(folders.pop()):
                stamps[path] = stamp
                if stamp == _FOLDER:
                    folders.append(path)
                newest = max(newest, changed)
        self._packed = zlib.compress(marshal.dumps(stamps), 1)
        # File times are coarse: an edit within the same tick would leave a stamp as it is.
        time.sleep(min(max(newest + _CLOCK_TICK_NS - time.time_ns(), 0), _CLOCK_TICK_NS) / 1e9)

    def pin(self) -> None:
        """Keep the edits so far as edits, even if the workspace is tracked again."""
        if self._packed is not None:
            self._pinned = self._edited(self._packed)

    def edits(self) -> tuple[None, list[bytes]]:
        """Two lists of paths: those that hold a file or a link now, and those that do not."""
        paths = sorted(self._edited(self._packed)) if self._packed is not None else []
        if sum(map(len, paths)) + len(paths) > MAX_LISTING:
            raise OSError(f"{len(paths)} files changed, which is too many for a patch")
        present = {path for path in paths if _holds_file(path)}
        lists = ([p for p in paths if p in present], [p for p in paths if p not in present])
        return None, [b"".join(path + b"\0" for path in listed) for listed in lists]

    def _edited(self, packed: bytes) -> set[bytes]:
        tracked: dict[bytes, int] = marshal.loads(zlib.decompress(packed))
        edited = set(self._pinned)
        folders = [b""]
        while folders:
            new: dict[bytes, int] = {}
            while folders:
                for path, stamp, _ in _list(folders.pop()):
                    old = tracked.get(path)
                    if old is None or (old == _FOLDER) != (stamp == _FOLDER):
                        new[path] = stamp
                    elif stamp == _FOLDER:
                        folders.append(path)
                    elif tracked.pop(path) != stamp:
                        edited.add(path)
            # A level at a time, so that an ignored folder is never walked.
            for path in _not_ignored([path for path in new if _is_wanted(path)]):
                if new[path] == _FOLDER:
                    folders.append(path)
                else:
                    edited.add(path)
        return edited | {path for path, stamp in tracked.items() if stamp != _FOLDER}


def _list(folder: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The path, stamp and time of change of each file, link and folder."""
    with suppress(FileNotFoundError), os.scandir(ROOT + folder) as entries:
        for entry in entries:
            if entry.name.lower() in (b".git", b"__pycache__"):
                continue
            path = entry.path[len(ROOT) :]
            if entry.is_dir(follow_symlinks=False):
                yield path, _FOLDER, 0
            elif entry.is_symlink() or entry.is_file():
                with suppress(FileNotFoundError):
                    found = entry.stat(follow_symlinks=False)
                    stamp = hash((found.st_ctime_ns, found.st_size, found.st_ino)) or 1
                    yield path, stamp, found.st_ctime_ns


def _holds_file(path: bytes) -> bool:
    folder = os.path.dirname(ROOT + path)
    with suppress(OSError):
        mode = os.lstat(ROOT + path).st_mode
        return (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and os.path.realpath(folder) == folder
    return False


def _is_wanted(path: bytes) -> bool:
    """Not a cache or a virtualenv, nor unreadable, as a test of permissions may leave a file."""
    name, whole = os.path.basename(path), ROOT + path
    if name in CACHES or name.endswith(CACHE_ENDINGS) or os.path.exists(whole + b"/pyvenv.cfg"):
        return False
    return os.access(whole, os.R_OK) or os.path.islink(whole)


def _not_ignored(paths: list[bytes]) -> list[bytes]:
    """Asks git, with a repository of our own: the workspace's is a cell's to configure."""
    if not paths:
        return []
    with tempfile.TemporaryDirectory(prefix=".cellblock-", dir="/tmp") as repository:
        os.mkdir(f"{repository}/objects")
        os.mkdir(f"{repository}/refs")
        with open(f"{repository}/HEAD", "w") as head:
            head.write("ref: refs/heads/main\n")
        done = subprocess.run(
            ["git", "check-ignore", "--no-index", "--stdin", "-z"],
            # "./" keeps a name that starts with a colon from being read as a pattern's prefix.
            input=b"".join(b"./" + path + b"\0" for path in paths),
            env={"PATH": os.environ["PATH"], "GIT_DIR": repository, "GIT_WORK_TREE": "/workspace"},
            cwd=ROOT,
            capture_output=True,
            timeout=20,
        )
    if done.returncode > 1:
        raise OSError(done.stderr.decode(errors="replace"))
    ignored = set(done.stdout.split(b"\0"))
    return [path for path in paths if b"./" + path not in ignored]
