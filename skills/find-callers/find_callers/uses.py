"""What a search finds, and how it is shown."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

KINDS = ("def", "call", "reference", "import", "text")
NOUNS = {"def": "definition", "text": "text line"}
CODE_CHARS = 140


class Use(NamedTuple):
    path: str
    line: int
    kind: str
    scope: str
    code: str
    sure: bool = True

    def __str__(self) -> str:
        code = self.code if len(self.code) <= CODE_CHARS else self.code[:CODE_CHARS] + "…"
        where = f" in {self.scope}" if self.scope else ""
        return f"  {self.line} {self.kind}{'' if self.sure else '?'}{where}: {code}"


class Uses:
    def __init__(self, symbol: str, uses: list[Use], notes: list[str], limit: int) -> None:
        self.symbol = symbol
        self.uses = sorted(uses)
        self.notes = notes
        self.limit = limit

    def __iter__(self) -> Iterator[Use]:
        return iter(self.uses)

    def __len__(self) -> int:
        return len(self.uses)

    def __repr__(self) -> str:
        counts = Counter(use.kind for use in self.uses)
        totals = [
            f"{counts[kind]} {NOUNS.get(kind, kind)}{'s' * (counts[kind] != 1)}"
            for kind in KINDS
            if counts[kind]
        ]
        lines = [f"{self.symbol}: {', '.join(totals) or 'no uses found'}"]
        # Where not all fit, an import or a doubtful match gives way to a call.
        ranked = sorted(self.uses, key=lambda use: (not use.sure, KINDS.index(use.kind)))
        shown, hidden = ranked[: self.limit], ranked[self.limit :]
        defining = {use.path for use in shown if use.kind == "def"}
        path = None
        for use in sorted(shown, key=lambda use: (use.path not in defining, use)):
            if use.path != path:
                lines.append(path := use.path)
            lines.append(str(use))
        if hidden:
            most = Counter(use.path for use in hidden).most_common(3)
            files = ", ".join(f"{path} ({count})" for path, count in most)
            lines.append(f"[{len(hidden)} more, most in {files}; give path= or raise limit=]")
        return "\n".join([*lines, *(f"[{note}]" for note in self.notes)])
