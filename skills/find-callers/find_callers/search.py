"""Deciding which of the places that spell a name are uses of the symbol."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from .project import Project, Thing
from .scopes import File, Imported, Scope, Site
from .text import in_text, other_languages
from .uses import Use, Uses

INTERFACES = ("typing.Protocol", "typing_extensions.Protocol")


def search(symbol: str, root: str, path: str, limit: int) -> Uses:
    wanted = re.sub(r"\.py:+|::|[:#/]", ".", symbol.strip().removesuffix("()"))
    if not re.fullmatch(r"[\w$-]+(\.[\w$-]+)*[?!]?", wanted):
        raise ValueError(f'Give a name such as "parse" or "Cart.total", and not {symbol!r}.')
    inside = os.path.relpath(Path(root, path), root)
    if inside.split("/")[0] == ".." or not Path(root, inside).exists():
        raise FileNotFoundError(f"{path} is not in {root}.")
    project = Project(Path(root))
    finder = Search(project, wanted)
    uses = set(finder.uses())
    if wanted.endswith(".__init__"):
        built = Search(project, wanted.removesuffix(".__init__")).uses()
        uses.update(use for use in built if use.kind == "call")
    kept = [use for use in uses if Path(use.path).is_relative_to(inside)]
    notes = [f"does not parse, so searched as text: {name}" for name in sorted(finder.unparsed)[:5]]
    if not inside.endswith(".py"):
        try:
            kept += other_languages(finder.name, Path(root), inside)
        except FileNotFoundError:
            notes.append("ripgrep is not installed, so only Python was searched")
    return Uses(wanted, kept, notes, limit)


class Search:
    def __init__(self, project: Project, symbol: str) -> None:
        self._project = project
        self._symbol = symbol
        self.name = symbol.rpartition(".")[2]
        self._bare = self.name == symbol
        try:
            self._also = set() if self._bare else {thing.dotted for thing in project.named(symbol)}
        except RecursionError:
            self._also = set()
        self.unparsed: set[str] = set()
        self._owners: list[Scope] = []
        """The scopes in which the symbol is defined."""

    def uses(self) -> Iterator[Use]:
        names, files = self._candidates()
        sites = [site for file in files for name in names for site in file.sites.get(name, ())]
        self._owners = [site.scope for site in sites if site.kind == "def" and self._judge(site)]
        for site in sites:
            if (sure := self._judge(site)) is not None:
                yield _use(site, sure)
        for path in self.unparsed:
            yield from in_text(self.name, path, self._project.read(path))

    def _candidates(self) -> tuple[set[str], list[File]]:
        """The name, the names that imports give it, and the files that spell any of them."""
        project = self._project
        names = {self.name, *(dotted.rpartition(".")[2] for dotted in self._also)}
        exported, searched = set(names), set[str]()
        files: dict[str, File] = {}
        while fresh := exported - searched:
            searched |= fresh
            words = [name.encode() for name in fresh]
            for path in project.paths.keys() - files.keys() - self.unparsed:
                if _spells(project.read(path), words):
                    if file := project.file(path):
                        files[path] = file
                    else:
                        self.unparsed.add(path)
            for file in files.values():
                aliases = {new for old, new in file.renames if old in exported}
                names |= aliases
                exported |= aliases & file.top.bindings.keys()
        return names, list(files.values())

    def _is_it(self, dotted: str) -> bool:
        return dotted in self._also or f".{dotted}".endswith(f".{self._symbol}")

    def _judge(self, site: Site) -> bool | None:
        """True for a use, False for what may be one, None for something else of that name."""
        node, scope = site.node, site.scope
        if site.kind == "def":
            name = node.id if isinstance(node, ast.Name) else getattr(node, "name", "")
            return self._is_it(f"{scope.dotted}.{name}".lstrip(".")) or None
        what = site.known if isinstance(site.known, Imported) else node
        assert isinstance(what, Imported | ast.expr)
        things = self._project.resolve(what, scope)
        if any(self._is_it(thing.dotted) for thing in things):
            return True
        if isinstance(node, ast.Attribute) and node.attr == self.name:
            return True if self._bare else self._through(node.value, scope, things)
        if isinstance(node, ast.Name) and node.id == self.name and not things:
            # A builtin, or a name from an `import *` that could not be followed.
            return True if self._bare else False if scope.file.top.stars else None
        # A parameter or variable that is called may have been given the symbol.
        called = isinstance(node, ast.Name) and node.id == self.name and site.kind == "call"
        return False if called and any(thing.variable for thing in things) else None

    def _through(self, receiver: ast.expr, scope: Scope, found: list[Thing]) -> bool | None:
        """Whether `receiver.name`, which did not lead to the symbol, might at run time."""
        if not found:
            return False
        for thing in self._project.resolve(receiver, scope):
            if thing.variable and (thing.scope is None or self._may_be_owner(thing.scope)):
                return False
        return None

    def _may_be_owner(self, kind: Scope) -> bool:
        try:
            if any(thing.dotted in INTERFACES for thing in self._project.ancestry(kind)):
                return True
            ancestors = (thing for owner in self._owners for thing in self._project.ancestry(owner))
            return any(thing.scope is kind for thing in ancestors)
        except RecursionError:
            return True


def _spells(data: bytes, words: list[bytes]) -> bool:
    # The plain search is many times faster, and rules out most files.
    return any(
        word in data and re.search(rb"%s(?<!\w%s)(?!\w)" % ((re.escape(word),) * 2), data)
        for word in words
    )


def _use(site: Site, sure: bool) -> Use:
    node, file = site.node, site.scope.file
    line = (node.end_lineno or node.lineno) if isinstance(node, ast.Attribute) else node.lineno
    code = file.lines[line - 1].strip()
    # The arguments are what a reader is after, and they are often on the lines that follow.
    for following in file.lines[line : line + 8] if site.kind in ("call", "def") else ():
        if code.count("(") <= code.count(")"):
            break
        code = f"{code} {following.strip()}".replace("( ", "(").replace(", )", ")")
    return Use(file.path, line, site.kind, site.scope.name, code, sure)
