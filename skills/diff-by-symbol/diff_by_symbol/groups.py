"""Giving each changed line of a file to the innermost symbol that holds it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path

from .patch import FilePatch, Row
from .symbols import Symbol, symbols

MAX_BYTES = 4 * 2**20
SIGNATURE_CHARS = 120
TOP = "(top level)"


@dataclass
class Group:
    name: str
    status: str = "changed"
    span: str = ""
    signature: str = ""
    """How it changed, if it did."""
    was: str = ""
    """Its name in the base, if it was renamed."""
    members: list[str] = field(default_factory=list)
    """The symbols inside one that was added or removed whole."""
    rows: list[tuple[int, Row]] = field(default_factory=list)
    """With each row's position, by which gaps are seen."""


class Side:
    def __init__(self, found: list[Symbol]) -> None:
        self.symbols = found
        self.owner: dict[int, str] = {}
        self.named: dict[str, list[Symbol]] = defaultdict(list)
        for symbol in found:
            self.owner |= dict.fromkeys(range(symbol.first, symbol.last + 1), symbol.name)
            self.named[symbol.name].append(symbol)

    def signature(self, name: str) -> str:
        return " | ".join(symbol.signature for symbol in self.named[name] if symbol.signature)


def group(file: FilePatch, root: str) -> tuple[list[Group], bool]:
    """The groups, and whether they are by symbol, as they are if the head matches the diff."""
    if not file.hunks:
        return [], True
    rows = _whole_file(file, root)
    if rows is None:
        return _by_hunk(file), False
    old = Side(symbols(file.old_path or file.path, [row.text for row in rows if row.sign != "+"]))
    new = Side(symbols(file.path, [row.text for row in rows if row.sign != "-"]))
    renames = _renames(rows, old, new)
    old = Side([symbol._replace(name=_renamed(symbol.name, renames)) for symbol in old.symbols])
    groups: dict[str, Group] = {}
    for position, inner, row in _owned(rows, old, new):
        name = _outermost_whole(inner, old, new)
        if name not in groups:
            groups[name] = _describe(name, old, new)
        if inner != name and inner not in groups[name].members[-1:]:
            groups[name].members.append(inner)
        groups[name].rows.append((position, row))
    for before, after in renames.items():
        if after in groups:
            groups[after].status, groups[after].was = "renamed", before
    if TOP in groups and len(_changed(groups)) > 1:
        groups[TOP].rows = _without_spacing(groups[TOP].rows)
    return _changed(groups), True


def _changed(groups: dict[str, Group]) -> list[Group]:
    return [each for each in groups.values() if any(row.sign != " " for _, row in each.rows)]


def _owned(rows: list[Row], old: Side, new: Side) -> Iterator[tuple[int, str, Row]]:
    for position, row in enumerate(rows):
        before, after = old.owner.get(row.old, TOP), new.owner.get(row.new, TOP)
        if row.sign == " " and before != after and row.text.strip():
            # git pairs lines by text alone, so one that it calls unchanged may have moved between
            # symbols: a decorator that now sits on another function, say.
            yield position, before, row._replace(sign="-")
            yield position, after, row._replace(sign="+")
        else:
            yield position, before if row.sign == "-" else after, row


def _without_spacing(rows: list[tuple[int, Row]]) -> list[tuple[int, Row]]:
    """Blank lines between symbols come and go with them, and are not worth reading."""
    written = {position for position, row in rows if row.text.strip()}
    return [(at, row) for at, row in rows if at in written or {at - 1, at + 1} <= written]


def _renames(rows: list[Row], old: Side, new: Side) -> dict[str, str]:
    """A symbol that went and one that came are the same if they share half of their lines."""
    shared: Counter[tuple[str, str]] = Counter()
    for row in rows:
        if row.sign == " " and row.old in old.owner and row.new in new.owner:
            before = _outermost_whole(old.owner[row.old], old, new)
            after = _outermost_whole(new.owner[row.new], old, new)
            if before not in new.named and after not in old.named:
                shared[before, after] += 1
    return {
        before: after
        for (before, after), count in shared.items()
        if 2 * count >= max(s.last - s.first + 1 for s in (*old.named[before], *new.named[after]))
    }


def _renamed(name: str, renames: dict[str, str]) -> str:
    outer = name
    while outer and outer not in renames:
        outer = outer.rpartition(".")[0]
    return renames[outer] + name.removeprefix(outer) if outer else name


def _outermost_whole(name: str, old: Side, new: Side) -> str:
    parts = name.split(".")
    for size in range(1, len(parts)):
        outer = ".".join(parts[:size])
        if (outer in old.named) != (outer in new.named):
            return outer
    return name


def _describe(name: str, old: Side, new: Side) -> Group:
    if name == TOP:
        return Group(name, "")
    if name not in new.named:
        return Group(name, "removed")
    span = ",".join(f"{symbol.first}-{symbol.last}" for symbol in new.named[name][:3])
    if name not in old.named:
        return Group(name, "added", span)
    before, after = old.signature(name), new.signature(name)
    return Group(name, "changed", span, _difference(before, after))


def _difference(before: str, after: str) -> str:
    """Both signatures. Where they are long, only the parameters that differ."""
    if before == after:
        return ""
    if len(before) + len(after) <= SIGNATURE_CHARS:
        return f"{before} -> {after}"
    old, new = (re.split(r", |(?<=\)): ", text) for text in (before, after))
    edits = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return "; ".join(
        f"{', '.join(old[a:b]) or '(nothing)'} -> {', '.join(new[c:d]) or '(nothing)'}"
        for edit, a, b, c, d in edits
        if edit != "equal"
    )


def _by_hunk(file: FilePatch) -> list[Group]:
    return [
        Group(hunk.heading or TOP, span=str(hunk.rows[0].new), rows=list(enumerate(hunk.rows)))
        for hunk in file.hunks
        if hunk.rows
    ]


def _whole_file(file: FilePatch, root: str) -> list[Row] | None:
    """The hunks, with the head's unchanged lines between them. From that comes the base too."""
    patched = [row for hunk in file.hunks for row in hunk.rows]
    if {"new", "deleted"} & set(file.notes):
        return patched
    path = Path(root, file.path)
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        return None
    text = path.read_bytes().decode(errors="replace")
    head = [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []
    rows: list[Row] = []
    old = new = 1
    for row in [*patched, Row("-", 0, len(head) + 1, "")]:
        if not new <= row.new <= len(head) + (row.sign == "-"):
            return None
        rows += [Row(" ", old + at - new, at, head[at - 1]) for at in range(new, row.new)]
        if row.sign != "-" and head[row.new - 1] != row.text:
            return None
        rows.append(row)
        old, new = row.old + (row.sign != "+"), row.new + (row.sign != "-")
    return rows[:-1]
