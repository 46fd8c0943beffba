"""Reading a unified diff, as git or diff writes it."""

import codecs
import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)")


class Row(NamedTuple):
    """A line of the base, the head or both. On the side that lacks it, the next line's number."""

    sign: str
    old: int
    new: int
    text: str


@dataclass
class Hunk:
    heading: str
    rows: list[Row]


@dataclass
class FilePatch:
    path: str
    old_path: str = ""
    notes: list[str] = field(default_factory=list)
    hunks: list[Hunk] = field(default_factory=list)


def parse(text: str) -> list[FilePatch]:
    files: list[FilePatch] = []
    lines = deque(line.removesuffix("\r") for line in text.split("\n"))
    in_header = False
    while lines:
        line = lines.popleft()
        if line.startswith("diff --git "):
            files.append(FilePatch(_header_path(line.removeprefix("diff --git "))))
            in_header = True
        elif line.startswith("--- ") and lines and lines[0].startswith("+++ "):
            if not in_header:
                files.append(FilePatch(""))
            _name_sides(files[-1], _path(line[4:]), _path(lines.popleft()[4:]))
            in_header = False
        elif files and (match := HUNK.match(line)):
            files[-1].hunks.append(Hunk(match[5].strip(), _rows(match, lines)))
        elif in_header:
            _note(files[-1], line)
    return files


def _rows(header: re.Match[str], lines: deque[str]) -> list[Row]:
    """The counts say where a hunk ends, since a removed line can look like a header."""
    old_left, new_left = int(header[2] or 1), int(header[4] or 1)
    old, new = int(header[1]) + (not old_left), int(header[3]) + (not new_left)
    rows = []
    while (old_left > 0 or new_left > 0) and lines and lines[0][:1] in " +-\\":
        line = lines.popleft()
        sign = line[:1] or " "
        if sign != "\\":
            rows.append(Row(sign, old, new, line[1:]))
            old, old_left = old + (sign != "+"), old_left - (sign != "+")
            new, new_left = new + (sign != "-"), new_left - (sign != "-")
    return rows


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    escaped = name[1:-1].encode(errors="surrogateescape")
    return (
        codecs.decode(escaped, "unicode_escape").encode("latin-1").decode(errors="surrogateescape")
    )


def _path(written: str) -> str | None:
    name = _unquoted(written.partition("\t")[0])
    return None if name == "/dev/null" else re.sub(r"^[ab]/", "", name)


def _header_path(both: str) -> str:
    """The halves are equal unless the file was renamed, and then a later line has the name."""
    half = both[len(both) // 2 + 1 :]
    return (_path(half) or "") if half.startswith('"') == half.endswith('"') else half


def _name_sides(file: FilePatch, old: str | None, new: str | None) -> None:
    file.path = new or old or ""
    note = "new" if old is None else "deleted" if new is None else None
    if note and note not in file.notes:
        file.notes.append(note)


def _note(file: FilePatch, line: str) -> None:
    if match := re.match(r"(rename|copy) (from|to) (.+)", line):
        if match[2] == "to":
            file.path = _unquoted(match[3])
        else:
            file.old_path = _unquoted(match[3])
            verb = "renamed" if match[1] == "rename" else "copied"
            file.notes.append(f"{verb} from {file.old_path}")
    elif match := re.match(r"(new|deleted) file mode (\d+)", line):
        file.notes += [match[1], *(["link"] if match[2] == "120000" else [])]
    elif line.startswith("new mode "):
        file.notes.append(line)
    elif line.startswith(("Binary files ", "GIT binary patch")):
        file.notes.append("binary")
