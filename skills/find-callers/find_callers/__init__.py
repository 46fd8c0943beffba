"""Where a symbol is used. Every session imports this file, so the work is in other modules."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .uses import Uses


def callers(symbol: str, path: str = ".", *, root: str = "/workspace", limit: int = 60) -> Uses:
    """The uses of "name", "Class.method" or "module.name" under `path`, showing `limit` lines."""
    from .search import search

    return search(symbol, root, path, limit)
