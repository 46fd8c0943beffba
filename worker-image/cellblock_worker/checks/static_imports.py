"""Imports that a change breaks, by removing a module or a name that other files still ask for."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from cellblock_worker.checks.static_faults import Fault

_UNPARSED = (SyntaxError, ValueError, RecursionError, MemoryError)


class Removed:
    """What the changed modules offered at the base, and do not at the head."""

    def __init__(self, workspace: Path, before: Mapping[str, bytes]) -> None:
        """`before` has the base's content of each Python file that is changed or gone."""
        self._workspace = workspace
        self._gone: set[PurePosixPath] = set()
        self._names: dict[PurePosixPath, set[str]] = {}
        for path, content in before.items():
            module = PurePosixPath(path.removesuffix(".py").removesuffix("/__init__"))
            if not self._exists(module):
                self._gone.add(module)
            elif (now := workspace / path).is_file() and not now.is_symlink():
                old, new = _bound(content), _bound(now.read_bytes())
                if old is not None and new is not None:
                    self._names[module] = {n for n in old - new if not self._exists(module / n)}
        words = {module.name for module in self._gone}.union(*self._names.values())
        self._words = {word.encode() for word in words}

    def __bool__(self) -> bool:
        return bool(self._words)

    def faults(self, path: str, content: bytes) -> Iterator[Fault]:
        if self._words.isdisjoint(re.findall(rb"[\w\x80-\xff]+", content)):
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(content)
        except _UNPARSED:
            return
        for statement in _unguarded_imports(tree):
            for alias in statement.names:
                if missing := self._missing(PurePosixPath(path), statement, alias.name):
                    yield Fault(
                        "broken-import",
                        "high",
                        alias.lineno,
                        f"This imports `{missing}`, which the change removes",
                        "The import raises ImportError when it runs.",
                        subject=missing,
                    )

    def _missing(
        self, importer: PurePosixPath, statement: ast.Import | ast.ImportFrom, name: str
    ) -> str | None:
        if isinstance(statement, ast.Import):
            return name if self._locate(importer, name, 0) in self._gone else None
        dotted = statement.module or ""
        module = self._locate(importer, dotted, statement.level)
        if module is None:
            return None
        if module in self._gone:
            return dotted or "."
        if name in self._names.get(module, ()):
            return name
        return name if module / name in self._gone and not self._offers(module, name) else None

    def _locate(self, importer: PurePosixPath, dotted: str, level: int) -> PurePosixPath | None:
        """The module of this repository that an import means, if any."""
        tail = dotted.replace(".", "/")
        if level:
            return importer.parents[level - 1] / tail if level <= len(importer.parents) else None
        # Python looks in folders that are not packages: those above the importer, and `src`.
        roots = [p for p in importer.parents if not (self._workspace / p / "__init__.py").exists()]
        modules = (root / tail for root in (*roots, PurePosixPath("src")))
        return next((m for m in modules if m in self._gone or self._exists(m)), None)

    def _exists(self, module: PurePosixPath) -> bool:
        place = self._workspace / module
        sources = (Path(f"{place}{suffix}") for suffix in (".py", ".pyi", ".pyx", ".c"))
        return place.is_dir() or any(source.exists() for source in sources)

    def _offers(self, package: PurePosixPath, name: str) -> bool:
        init = self._workspace / package / "__init__.py"
        names = _bound(init.read_bytes()) if init.is_file() and not init.is_symlink() else set()
        return names is None or name in names


def _bound(content: bytes) -> set[str] | None:
    """A module's names, or None if they cannot be told without running it."""
    if re.search(rb"import \*|^def __getattr__|globals\(\)|sys\.modules", content, re.MULTILINE):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            table = symtable.symtable(ast.unparse(ast.parse(content)), "module", "exec")
    except _UNPARSED:
        return None
    return {s.get_name() for s in table.get_symbols() if s.is_local() or s.is_declared_global()}


def _unguarded_imports(tree: ast.AST) -> Iterator[ast.Import | ast.ImportFrom]:
    """Leaves out those under `try` or `with`, whose failure may be expected."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif not isinstance(node, ast.Try | ast.With | ast.expr):
            pending += ast.iter_child_nodes(node)
