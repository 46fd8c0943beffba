"""One Python file: its scopes, the names that each binds, and the nodes that may be uses."""

from __future__ import annotations

import ast
import warnings
from collections import defaultdict
from importlib.util import decode_source
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Imported(NamedTuple):
    module: str
    level: int
    name: str | None


class Instance(NamedTuple):
    """A variable whose class is told by an annotation or a constructor call."""

    of: ast.expr | Scope


class Scope:
    def __init__(self, file: File, parent: Scope | None, node: ast.AST, name: str) -> None:
        self.file = file
        self.parent = parent
        self.node = node
        self.name: str = ".".join(filter(None, [parent.name if parent else "", name]))
        """Within its file, such as Cart.add."""
        self.bindings: dict[str, list[Scope | Imported | Instance | None]] = defaultdict(list)
        self.stars: list[Imported] = []
        self.globals: set[str] = set()

    @property
    def dotted(self) -> str:
        return ".".join(filter(None, [self.file.dotted, self.name]))

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)


class Site(NamedTuple):
    node: ast.Name | ast.Attribute | ast.alias | Function | ast.ClassDef
    scope: Scope
    kind: str
    known: Scope | Imported | None = None
    """What a definition or an import stands for."""


class File:
    def __init__(self, path: str, dotted: str, data: bytes) -> None:
        self.path = path
        self.dotted = dotted
        source = decode_source(data)
        self.lines = source.split("\n")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
        self.top = Scope(self, None, tree, "")
        self.sites: dict[str, list[Site]] = defaultdict(list)
        """By the name that is written there."""
        self.renames: list[tuple[str, str]] = []
        self._called: set[ast.AST] = set()
        self._typed: dict[ast.AST, Instance] = {}
        pending: list[tuple[ast.AST, Scope]] = [(tree, self.top)]
        while pending:
            pending += self._visit(*pending.pop())

    def _visit(self, node: ast.AST, scope: Scope) -> list[tuple[ast.AST, Scope]]:
        if isinstance(node, Function | ast.ClassDef | ast.Lambda):
            return self._enter(node, scope)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            scope.bindings[node.id].append(self._typed.get(node))
            if scope.parent is None or scope.is_class:
                self.sites[node.id].append(Site(node, scope, "def"))
        elif isinstance(node, ast.Name | ast.Attribute):
            kind = "call" if node in self._called else "reference"
            name = node.id if isinstance(node, ast.Name) else node.attr
            self.sites[name].append(Site(node, scope, kind))
        elif isinstance(node, ast.Call):
            self._called.add(node.func)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, scope)
        elif isinstance(node, ast.AnnAssign):
            self._typed[node.target] = Instance(node.annotation)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            self._typed |= dict.fromkeys(node.targets, Instance(node.value.func))
        elif isinstance(node, ast.Global):
            scope.globals.update(node.names)
        return [(child, scope) for child in ast.iter_child_nodes(node)]

    def _enter(
        self, node: Function | ast.ClassDef | ast.Lambda, outer: Scope
    ) -> list[tuple[ast.AST, Scope]]:
        inner = Scope(self, outer, node, getattr(node, "name", ""))
        if not isinstance(node, ast.Lambda):
            outer.bindings[node.name].append(inner)
            self.sites[node.name].append(Site(node, outer, "def", inner))
            self._called.update(node.decorator_list)
        if not isinstance(node, ast.ClassDef):
            _bind_parameters(node, inner, outer)
        body = set(node.body) if isinstance(node.body, list) else {node.body}
        return [(child, inner if child in body else outer) for child in ast.iter_child_nodes(node)]

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                name = alias.asname or alias.name.partition(".")[0]
                scope.bindings[name].append(Imported(alias.name if alias.asname else name, 0, None))
                imported = Imported(alias.name, 0, None)
            elif alias.name == "*":
                scope.stars.append(Imported(node.module or "", node.level, None))
                continue
            else:
                imported = Imported(node.module or "", node.level, alias.name)
                scope.bindings[alias.asname or alias.name].append(imported)
            written = alias.name.rpartition(".")[2]
            self.sites[written].append(Site(alias, scope, "import", imported))
            if alias.asname:
                self.renames.append((written, alias.asname))


def _bind_parameters(node: Function | ast.Lambda, inner: Scope, outer: Scope) -> None:
    arguments = node.args
    named = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    for position, argument in enumerate(named):
        typed = Instance(argument.annotation) if argument.annotation else None
        if outer.is_class and position == 0 and argument.arg in ("self", "cls"):
            typed = Instance(outer)
        inner.bindings[argument.arg].append(typed)
    for rest in filter(None, (arguments.vararg, arguments.kwarg)):
        inner.bindings[rest.arg].append(None)
