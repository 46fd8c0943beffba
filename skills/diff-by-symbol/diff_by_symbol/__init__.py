"""A diff by function and class. Every session imports this file, so the work is elsewhere."""

DIFF = "/tmp/inputs/change.diff"


def outline(path: str = "", *, diff: str = DIFF, root: str = "/workspace", limit: int = 200) -> str:
    """One line for each changed symbol in the files that match `path`."""
    from .render import outline

    return outline(path, diff, root, limit)


def show(
    symbol: str = "",
    path: str = "",
    *,
    whole: bool = False,
    diff: str = DIFF,
    root: str = "/workspace",
    limit: int = 400,
) -> str:
    """The changed lines of a symbol or of files, with context. `whole` leaves no line out."""
    from .render import show

    return show(symbol, path, whole, diff, root, limit)
