"""A cell's output: its head and tail for the model, and the rest in a file."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

FOLDER = "/tmp/outputs"
MAX_FILE = 8 << 20
MAX_FILES = 8
_files: deque[str] = deque()


class Capture:
    """One part of the output. It holds a bounded amount, however much is added."""

    def __init__(self, name: str, cell: int, chars: int) -> None:
        self.name = name
        self.size = 0
        self._path = f"{FOLDER}/{cell}.{name}.txt"
        self._room = chars * 4  # UTF-8 takes up to four bytes for a character.
        self._head = bytearray()
        self._tail = bytearray()
        self._file: int | None = None
        self._allowed: int | None = None
        self._saved = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        if self.size <= self._room:
            self._head += data
            return
        self._open()
        self._save(data)
        free = self._room - len(self._head)
        self._head += data[:free]
        self._tail += data[free:][-self._room :]
        del self._tail[: -self._room]

    def _open(self) -> None:
        if self._allowed is not None:
            return
        self._allowed = 0
        with suppress(OSError):
            if len(_files) >= MAX_FILES:
                os.unlink(_files.popleft())
        with suppress(OSError):
            os.makedirs(FOLDER, exist_ok=True)
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            _files.append(self._path)
            room = os.statvfs(FOLDER)
            self._allowed = min(MAX_FILE, room.f_bavail * room.f_frsize // 8)
        self._save(bytes(self._head))

    def _save(self, data: bytes) -> None:
        if self._file is not None and self._allowed and self._saved < self._allowed:
            try:
                self._saved += os.write(self._file, data[: self._allowed - self._saved])
            except OSError:
                self._allowed = 0

    def text(self) -> str:
        return (self._head + self._tail).decode(errors="replace")

    def shorten(self, text: str, chars: int) -> tuple[str, str]:
        """The head and tail within `chars`, and a notice that names the file."""
        self._open()
        if self._file is not None:
            os.close(self._file)
        if self._saved == self.size:
            rest = f"all of it is in {self._path}"
        elif self._saved:
            rest = f"its first {self._saved:,} bytes are in {self._path}"
        else:
            rest = "/tmp had no room for the rest"
        gap = f"\n[… output cut; {rest} …]\n"
        if len(gap) * 2 > chars:
            gap = "\n[…]\n"
        half = (chars - len(gap)) // 2
        notice = f"Long output was cut: {self.name} had {self.size:,} bytes; {rest}."
        return text[:half] + gap + text[-half:], notice


def fit(parts: Sequence[Capture], chars: int) -> tuple[list[str], list[str]]:
    """Share `chars` among the parts, the short ones first. Gives their texts, and notices."""
    texts = [part.text() for part in parts]
    waiting = sorted((i for i, text in enumerate(texts) if text), key=lambda i: len(texts[i]))
    chars -= max(len(waiting) - 1, 0)  # The host joins the parts with newlines.
    notices = []
    for done, index in enumerate(waiting):
        share = chars // (len(waiting) - done)
        if len(texts[index]) > share:
            texts[index], notice = parts[index].shorten(texts[index], share)
            notices.append(notice)
        chars -= len(texts[index])
    return texts, notices
