"""The Python files of a tree, and what a name in one of them stands for. Nothing is imported."""

import ast
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .scopes import File, Imported, Instance, Scope

SKIPPED = (".git", ".hg", ".venv", ".tox", "node_modules", "__pycache__", "site-packages")
MAX_BYTES = 4 * 2**20
MAX_STEPS = 500
"""For one name. Imports can be circular, and `import *` multiplies the paths."""


class Thing(NamedTuple):
    dotted: str
    scope: Scope | None = None
    """Its body. For a variable, that of its class, if known."""
    variable: bool = False


class Project:
    """Lookups give every thing that a name may be, and none where that cannot be told."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.paths = {path: _dotted(path) for path in _python_files(root)}
        self._by_dotted = {dotted: path for path, dotted in self.paths.items()}
        self._importable: dict[str, list[str]] = defaultdict(list)
        self._files: dict[str, File | None] = {}
        self._steps = 0
        for dotted in self._by_dotted:
            parts = dotted.split(".")
            for start in range(len(parts)):
                # Imports start at a folder that is not itself a package.
                if not start or "/".join([*parts[:start], "__init__.py"]) not in self.paths:
                    self._importable[".".join(parts[start:])].append(dotted)

    def read(self, path: str) -> bytes:
        try:
            with open(self.root / path, "rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError:
            return b""

    def file(self, path: str) -> File | None:
        if path not in self._files:
            data = self.read(path)
            try:
                parsed = File(path, self.paths[path], data) if len(data) <= MAX_BYTES else None
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                parsed = None
            self._files[path] = parsed
        return self._files[path]

    def resolve(self, what: ast.expr | Imported, scope: Scope) -> list[Thing]:
        self._steps = 0
        try:
            if isinstance(what, Imported):
                return self._imported(what, scope.file)
            return self._expression(what, scope)
        except RecursionError:
            return []

    def named(self, dotted: str) -> list[Thing]:
        """What an absolute name such as `shop.parse` leads to, through re-exports."""
        self._steps = 0
        first, *rest = dotted.split(".")
        things = self._modules(first, "")
        for name in rest:
            things = [found for thing in things for found in self._member(thing, name)]
        return things

    def ancestry(self, scope: Scope) -> list[Thing]:
        """A class, then its bases, nearest first."""
        line = [Thing(scope.dotted, scope)]
        for thing in line:
            if (body := thing.scope) and isinstance(body.node, ast.ClassDef) and body.parent:
                for base in body.node.bases:
                    found = self._expression(_unsubscripted(base), body.parent)
                    line += [each for each in found if each not in line]
        return line

    def _expression(self, node: ast.expr, scope: Scope) -> list[Thing]:
        self._step()
        if isinstance(node, ast.Name):
            return self._lookup(node.id, scope)
        if isinstance(node, ast.Attribute):
            owners = self._expression(node.value, scope)
            return [found for owner in owners for found in self._member(owner, node.attr)]
        if not isinstance(node, ast.Call):
            return []
        if isinstance(node.func, ast.Name) and node.func.id == "super":
            owner = scope.parent
            return self.ancestry(owner)[1:] if owner and owner.is_class else []
        return [Thing("", body, True) for body in self._classes(node.func, scope)]

    def _step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise RecursionError

    def _classes(self, node: ast.expr, scope: Scope) -> list[Scope]:
        if isinstance(node, ast.BinOp):
            return self._classes(node.left, scope) + self._classes(node.right, scope)
        things = self._expression(_unsubscripted(node), scope)
        return [t.scope for t in things if t.scope and t.scope.is_class and not t.variable]

    def _lookup(self, name: str, start: Scope) -> list[Thing]:
        scope = start
        while scope.parent:
            visible = scope is start or not scope.is_class
            if visible and name in scope.bindings and name not in scope.globals:
                return self._bound(scope, name)
            scope = scope.parent
        return self._in_module(scope, name)

    def _in_module(self, top: Scope, name: str) -> list[Thing]:
        self._step()
        if name in top.bindings:
            return self._bound(top, name)
        modules = [thing for star in top.stars for thing in self._imported(star, top.file)]
        return [found for m in modules if m.scope for found in self._in_module(m.scope, name)]

    def _bound(self, scope: Scope, name: str) -> list[Thing]:
        things = []
        # A function's variable gets no name, since nothing outside can refer to it.
        dotted = f"{scope.dotted}.{name}" if scope.is_class or not scope.parent else ""
        for binding in dict.fromkeys(scope.bindings[name]):
            if isinstance(binding, Scope):
                things.append(Thing(binding.dotted, binding))
            elif isinstance(binding, Imported):
                things += self._imported(binding, scope.file)
            else:
                things += [Thing(dotted, body, True) for body in self._types(binding, scope, name)]
        return things

    def _types(self, binding: Instance | None, scope: Scope, name: str) -> list[Scope | None]:
        if binding is None:
            return [None]
        if isinstance(binding.of, Scope):
            return [binding.of]
        # As in `text = text.strip()`, which would go round for ever.
        if any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(binding.of)):
            return [None]
        return [*self._classes(binding.of, scope)] or [None]

    def _member(self, owner: Thing, name: str) -> list[Thing]:
        self._step()
        body = owner.scope
        if body and body.is_class:
            bodies = (thing.scope for thing in self.ancestry(body) if thing.scope)
            return next((self._bound(each, name) for each in bodies if name in each.bindings), [])
        if owner.variable or (body and body.parent):
            return []
        dotted = f"{owner.dotted}.{name}".lstrip(".")
        if dotted in self._by_dotted:
            # A package may bind a submodule's name to something else: `from .parse import parse`.
            bindings = body.bindings.get(name, []) if body else []
            if not any(isinstance(each, Imported) and each.module == name for each in bindings):
                return [self._module(dotted)]
        if body:
            return self._in_module(body, name) or [Thing(dotted)]
        return self._modules(dotted, "")

    def _imported(self, imported: Imported, file: File) -> list[Thing]:
        if imported.level:
            package = file.path.split("/")[: -imported.level]
            modules = [self._module(".".join(filter(None, [*package, imported.module])))]
        else:
            modules = self._modules(imported.module, file.dotted)
        if imported.name is None:
            return modules
        return [found for module in modules for found in self._member(module, imported.name)]

    def _modules(self, name: str, importer: str) -> list[Thing]:
        found = self._importable.get(name, [name])
        beside = [dotted for dotted in found if importer.startswith(dotted.removesuffix(name))]
        return [self._module(dotted) for dotted in beside or found]

    def _module(self, dotted: str) -> Thing:
        file = self.file(self._by_dotted[dotted]) if dotted in self._by_dotted else None
        return Thing(dotted, file.top if file else None)


def _unsubscripted(node: ast.expr) -> ast.expr:
    return node.value if isinstance(node, ast.Subscript) else node


def _dotted(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".").removesuffix("__init__").rstrip(".")


def _python_files(root: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in SKIPPED]
        inside = os.path.relpath(folder, root)
        for name in names:
            if name.endswith(".py") and os.path.isfile(os.path.join(folder, name)):
                yield os.path.normpath(os.path.join(inside, name))
