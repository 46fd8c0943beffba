"""Finding the place in a change's diff that a finding points at."""

from dataclasses import dataclass

from cellblock.core.changes import Change, ChangedFile
from cellblock.core.results import Finding

Row = tuple[int | None, int | None, str]


@dataclass(frozen=True)
class Place:
    file: ChangedFile
    rows: list[Row]
    """The hunk's lines, each with its number before and after the change."""
    index: int


def line_of(file: ChangedFile, row: Row) -> int | None:
    """A finding's line counts on the new side, except in a deleted file."""
    return row[0] if file.status == "deleted" else row[1]


class Diff:
    def __init__(self, change: Change | None) -> None:
        self._files = {file.path: file for file in change.files} if change else {}
        self._places: dict[str, dict[int | None, Place]] = {}

    def place(self, finding: Finding) -> Place | None:
        file = self._files.get(finding.path)
        if file is None:
            return None
        if file.path not in self._places:
            self._places[file.path] = {
                line_of(file, row): Place(file, rows, index)
                for rows in (hunk.numbered() for hunk in file.hunks)
                for index, row in enumerate(rows)
            }
        return self._places[file.path].get(finding.line)
