"""The functions and classes of one file, with the lines that each covers."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

PROSE_AND_DATA = re.compile(r"\.(md|rst|txt|json|ya?ml|toml|lock|csv|xml|html|svg|ini|cfg|css)$")
MODIFIERS = r"(?:[a-z]+(?:\([a-z]+\))? ){0,5}"
STATEMENTS = r"(?:if|else|for|foreach|while|switch|catch|return|new|throw|await|try|do|match)\b"
DECLARATIONS = [
    re.compile(pattern)
    for pattern in (
        r"func (?:\(\w* ?\*?(\w+)[^)]*\) )?(\w+)",
        r"impl(?:<[^>]*>)? (?:\S+ for )?(\w+)",
        MODIFIERS + r"(?:def|function\*?|func|fn|fun|sub) (?:self\.)?([\w$]+[?!]?)",
        MODIFIERS + r"(?:class|struct|interface|enum|trait|module|type) (\w+)\b(?! \**\w+[(;])",
        MODIFIERS + r"([\w$]+)(?:: [^=]+)? = (?:async )?(?:function\b|\([^()]*\)[^=()]*=>|\w+ =>)",
        rf"(?!{STATEMENTS})(?:[\w:<>,\[\]?]+[ *&]+){{0,6}}"
        r"([\w$:~]+) ?\((?!.*(?:=>|function\b))[^;]*$",
    )
]


class Symbol(NamedTuple):
    name: str
    first: int
    last: int
    signature: str = ""


def symbols(path: str, lines: list[str]) -> list[Symbol]:
    """Outer ones come before those inside them."""
    if PROSE_AND_DATA.search(path):
        return []
    # The parser ends a line at a lone CR and git does not, which would shift every number.
    if path.endswith((".py", ".pyi")) and not any("\r" in line for line in lines):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return list(_python(ast.parse("\n".join(lines).removeprefix("\ufeff")), ""))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            pass
    return _by_indentation(lines)


def _python(parent: ast.AST, prefix: str) -> Iterator[Symbol]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            first = min(each.lineno for each in (node, *node.decorator_list))
            yield Symbol(prefix + node.name, first, node.end_lineno or first, _signature(node))
            yield from _python(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(parent, ast.Module):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name):
                yield Symbol(target.id, node.lineno, node.end_lineno or node.lineno)
        elif not isinstance(node, ast.expr):
            yield from _python(node, prefix)


def _signature(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> str:
    decorators = "".join(f"@{ast.unparse(each)} " for each in node.decorator_list)
    if isinstance(node, ast.ClassDef):
        return f"{decorators}({', '.join(map(ast.unparse, [*node.bases, *node.keywords]))})"
    kind = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    returns = f": {ast.unparse(node.returns)}" if node.returns else ""
    return f"{decorators}{kind}({ast.unparse(node.args)}){returns}"


def _declared(code: str) -> str | None:
    matches = (pattern.match(code) for pattern in DECLARATIONS) if len(code) <= 200 else ()
    match = next(filter(None, matches), None)
    return ".".join(filter(None, match.groups())) if match else None


def _by_indentation(lines: list[str]) -> list[Symbol]:
    """A declaration's body runs until a line that is indented no deeper."""
    found: list[Symbol] = []
    unclosed: list[tuple[int, int]] = []
    last = 0
    for number, line in enumerate(lines, 1):
        code = line.strip()
        if not code or code.startswith(("#", "//", "/*", "*")):
            continue
        depth = len(line) - len(line.lstrip())
        goes_on = code == "{" or code.startswith(")") or code in ("public:", "private:")
        while unclosed and depth <= unclosed[-1][0] and not goes_on:
            opened, index = unclosed.pop()
            closes = depth == opened and re.match(r"\}|end\b", code)
            found[index] = found[index]._replace(last=number if closes else last)
        name = _declared(code)
        if name and _has_body(code, lines[number : number + 8]):
            prefix = f"{found[unclosed[-1][1]].name}." if unclosed else ""
            unclosed.append((depth, len(found)))
            found.append(Symbol(prefix + name, number, len(lines), code.rstrip("{ ")))
        last = number
    return found


def _has_body(code: str, following: list[str]) -> bool:
    """Tells `name(arguments) {` from a call, which looks the same until its parenthesis closes."""
    if any(pattern.match(code) for pattern in DECLARATIONS[:-1]):
        return True
    text = " ".join([code, *(line.strip()[:200] for line in following)])
    return re.match(r"[^(]*\((?:[^(){};]|\([^()]*\))*\)[^(){};=]*\{", text) is not None
