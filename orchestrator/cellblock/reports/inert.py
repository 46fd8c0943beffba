"""Making text from a repository or a model harmless wherever it is printed."""

import re

from cellblock.core.text import head_and_tail, printable

BREAK = "\u200b"
"""A zero-width space: it stops a program from seeing a command, and a reader sees nothing."""

# CI runners obey `::name::` at the start of a line and `##[name]` or `##vso[name]` anywhere.
_LINE_COMMAND = re.compile(r"^([^\S\n]*+)(?=::)", re.MULTILINE)
_COMMAND = re.compile(r"#(?=#(?:vso)?\[)")
_CODE_SPAN = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


def visible(text: str) -> str:
    """Spell out what a terminal would obey, and what some readers take for a line's end."""
    return printable(text).replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")


def flat(text: str) -> str:
    """For a path or an id: on one line, with its spaces as they are."""
    return visible(text.replace("\r", r"\r").replace("\n", r"\n"))


def inert(text: str) -> str:
    return _COMMAND.sub(f"#{BREAK}", _LINE_COMMAND.sub(rf"\1{BREAK}", visible(text)))


def inert_json(text: str) -> str:
    """The same for ASCII JSON, where an escape does it without changing any value."""
    return _COMMAND.sub(r"\\u0023", text) + "\n"


def clipped(text: str, limit: int) -> str:
    return head_and_tail(visible(text).strip("\n").rstrip(), limit)


def spans(text: str) -> list[tuple[bool, str]]:
    """Each piece of `text`, and whether its author put it in backticks."""
    return [(bool(n % 2), piece) for n, piece in enumerate(_CODE_SPAN.split(text)) if piece]
