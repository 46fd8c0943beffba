"""The two views of a diff, kept short for a model to read."""

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from .groups import TOP, Group, group
from .patch import FilePatch, Row, parse

CONTEXT = 3
SHORT_SYMBOL = 30
"""One of up to this many lines is shown whole."""
LINE_CHARS = 300


class Text(str):
    """Shown as it is when it is a cell's value."""

    def __repr__(self) -> str:
        return str(self)


def outline(path: str, diff: str, root: str, limit: int) -> Text:
    files = _files(path, diff, root)
    rows = (row for file in files for row in _rows(file))
    lines = [f"{len(files)} file{'s' * (len(files) != 1)}, {_counts(rows)}"]
    # Every file is named before any is detailed, so that one large file cannot hide the rest.
    room = limit - 1 - len(files)
    for file in files:
        groups, by_symbol = group(file, root) if room > 0 else ([], True)
        lines.append(_file_line(file, by_symbol))
        details = [f"  {_group_line(each)}" for each in groups]
        if [each.name for each in groups] == [TOP]:
            details = []
        elif file.hunks and (room <= 0 or len(details) > room):
            lines[-1] += " [symbols left out; give path=]"
            details = []
        lines += details
        room -= len(details)
    return _limited(lines, limit)


def show(symbol: str, path: str, whole: bool, diff: str, root: str, limit: int) -> Text:
    if "/" in symbol and not path:
        symbol, path = "", symbol
    files = _files(path, diff, root)
    if symbol and not path and any(file.path == symbol for file in files):
        symbol, files = "", [file for file in files if file.path == symbol]
    lines = []
    for file in files:
        groups, by_symbol = group(file, root)
        chosen = [each for each in groups if not symbol or _names(each, symbol)]
        if chosen or not symbol:
            lines.append(_file_line(file, by_symbol))
        for each in chosen:
            lines += [f"@@ {_group_line(each)}", *_body(each, whole)]
    return _limited(lines or [f"No changed symbol is named {symbol}. See outline()."], limit)


def _files(path: str, diff: str, root: str) -> list[FilePatch]:
    source = os.fspath(diff)
    if source and "\n" not in source:
        if not os.path.exists(source):
            raise FileNotFoundError(f"There is no {source}. Pass diff= a path or a diff's text.")
        source = Path(source).read_bytes().decode(errors="replace")
    files = parse(source)
    if source.strip() and not files:
        raise ValueError("That is not a unified diff.")
    pattern = os.path.relpath(Path(root, path), root)
    return [
        file
        for file in files
        if Path(file.path).is_relative_to(pattern) or fnmatchcase(file.path, pattern)
    ]


def _names(group: Group, symbol: str) -> bool:
    return any(f".{symbol}." in f".{name}." for name in (group.name, group.was, *group.members))


def _rows(file: FilePatch) -> Iterator[Row]:
    return (row for hunk in file.hunks for row in hunk.rows)


def _counts(rows: Iterable[Row]) -> str:
    signs = [row.sign for row in rows]
    return f"+{signs.count('+')} -{signs.count('-')}"


def _file_line(file: FilePatch, by_symbol: bool) -> str:
    notes = [
        *file.notes,
        *([] if by_symbol else ["by hunk: it is large, or differs from the diff"]),
    ]
    name = file.path if file.path.isprintable() else repr(file.path)
    counts = f" {_counts(_rows(file))}" if file.hunks else ""
    return name + counts + (f" ({', '.join(notes)})" if notes else "")


def _group_line(group: Group) -> str:
    words = [group.status, group.name, group.span, _counts(row for _, row in group.rows)]
    if group.was:
        words.append(f"was {group.was}")
    if group.signature:
        words.append(f"signature: {group.signature}")
    if group.members:
        inner = dict.fromkeys(name.removeprefix(f"{group.name}.") for name in group.members)
        words.append(f"with {', '.join(inner)}")
    return " ".join(filter(None, words))


def _body(group: Group, whole: bool) -> Iterator[str]:
    rows = group.rows
    near = {
        position + offset
        for position, row in rows
        if row.sign != " "
        for offset in range(-CONTEXT, CONTEXT + 1)
    }
    if group.name != TOP:
        near.add(rows[0][0])
        whole = whole or len(rows) <= SHORT_SYMBOL
    width = len(str(rows[-1][1].new))
    shown = [(position, row) for position, row in rows if whole or position in near]
    for index, (position, row) in enumerate(shown):
        if index and position > shown[index - 1][0] + 1:
            yield "…"
        yield f"{'' if row.sign == '-' else row.new:>{width}}{row.sign}{row.text}"


def _limited(lines: list[str], limit: int) -> Text:
    kept = [line if len(line) <= LINE_CHARS else line[:LINE_CHARS] + "…" for line in lines[:limit]]
    if len(lines) > limit:
        kept.append(f"[{len(lines) - limit} more lines; give path= or raise limit=]")
    return Text("\n".join(kept))
