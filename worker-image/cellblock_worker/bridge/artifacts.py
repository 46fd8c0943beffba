"""What has changed in /artifacts, cell by cell."""

import os
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cellblock_worker.bridge.files import contents

ROOT = b"/artifacts/"
PAGE_BYTES = 1 << 20
PAGE_ENTRIES = 500
MAX_GONE = 20_000
_CLOCK_TICK_NS = 20_000_000
"""File times can be this coarse, so a file this young may change again and look the same."""
_KINDS = {
    stat.S_IFLNK: "a symbolic link",
    stat.S_IFIFO: "a fifo",
    stat.S_IFSOCK: "a socket",
    stat.S_IFDIR: "a folder that cannot be read",
}


class _Seen(NamedTuple):
    stamp: tuple[int, int, int, int]
    """Mode, size, time of last change and inode."""
    generation: int
    checksum: int | None


class Artifacts:
    """A generation is the changes up to the end of one cell. Asking for one does not use it up."""

    def __init__(self) -> None:
        self._generation = 1
        self._changed = False
        self._present: dict[bytes, _Seen] = {}
        self._gone: dict[bytes, int] = {}
        self._listing: list[bytes] = []

    def close_generation(self) -> int | None:
        """Its number, or None if nothing changed in it."""
        self._scan()
        if not self._changed:
            return None
        self._changed = False
        self._generation += 1
        return self._generation - 1

    def _scan(self) -> None:
        before, self._present = self._present, {}
        young = time.time_ns() - _CLOCK_TICK_NS
        closed = []
        for path, found in _walk():
            stamp = (found.st_mode, found.st_size, found.st_ctime_ns, found.st_ino)
            old = before.pop(path, None)
            same = old and old.stamp == stamp
            if old and same and (old.checksum is None or old.checksum == _checksum(path)):
                generation = old.generation
            else:
                generation, self._changed = self._generation, True
                self._gone.pop(path, None)
            checksum = _checksum(path) if found.st_ctime_ns > young else None
            self._present[path] = _Seen(stamp, generation, checksum)
            if stat.S_ISDIR(found.st_mode):
                closed.append(path and path + b"/")
        for path, seen in before.items():
            if path.startswith(tuple(closed)):
                self._present[path] = seen
            else:
                self._gone[path], self._changed = self._generation, True
        if len(self._gone) > MAX_GONE:
            self._gone = dict(list(self._gone.items())[-MAX_GONE:])

    def page(self, *, since: int, start: int) -> tuple[object, list[bytes]]:
        """Entries from number `start` on, with a path and a content for each as blobs."""
        if not start:
            if not since:
                self._scan()
            # What is gone comes first, since a folder may have taken the name of a file.
            self._listing = [path for path, when in self._gone.items() if when >= since]
            self._listing += sorted(p for p, s in self._present.items() if s.generation >= since)
        entries: list[dict[str, object]] = []
        blobs: list[bytes] = []
        size = 0
        for path in self._listing[start : start + PAGE_ENTRIES]:
            entry, content = self._describe(path)
            entries.append(entry)
            blobs += [path, content]
            if (size := size + len(path) + len(content)) > PAGE_BYTES:
                break
        return {"entries": entries, "more": start + len(entries) < len(self._listing)}, blobs

    def _describe(self, path: bytes) -> tuple[dict[str, object], bytes]:
        if path not in self._present:
            return {"state": "gone"}, b""
        try:
            found = os.lstat(ROOT + path)
            if not stat.S_ISREG(found.st_mode):
                kind = _KINDS.get(stat.S_IFMT(found.st_mode), "a device")
                return {"state": "bad", "reason": f"it is {kind}"}, b""
            if found.st_size > PAGE_BYTES:
                return {"state": "large", "size": found.st_size}, b""
            return {"state": "file"}, contents(ROOT + path, found.st_size)
        except FileNotFoundError:
            return {"state": "gone"}, b""
        except OSError as error:
            return {"state": "bad", "reason": f"it cannot be read: {error.strerror}"}, b""


def _checksum(path: bytes) -> int | None:
    with suppress(OSError):
        return zlib.crc32(contents(ROOT + path, PAGE_BYTES))
    return None


def _walk() -> Iterator[tuple[bytes, os.stat_result]]:
    """Everything but the folders that can be read."""
    folders = [(b"", os.lstat(ROOT))]
    while folders:
        folder, itself = folders.pop()
        try:
            with os.scandir(ROOT + folder) as entries:
                for entry in entries:
                    path = entry.path[len(ROOT) :]
                    with suppress(FileNotFoundError):
                        found = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(found.st_mode):
                            folders.append((path, found))
                        else:
                            yield path, found
        except FileNotFoundError:
            continue
        except OSError:
            yield folder, itself
