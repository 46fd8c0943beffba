"""What programs may rely on. A line of public.txt is never changed or removed, only added."""

import dataclasses
import inspect
import re
from pathlib import Path

from pydantic import BaseModel

import cellblock

PINNED = Path(__file__).with_name("public.txt")


def spelled(annotation):
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    # New statuses and kinds may come, so the members of a Literal are not pinned.
    text = re.sub(r"Literal\[.*?\]", "str", re.sub(r"\b(\w+\.)+(?=\w)", "", text))
    return re.sub(r"(?:Optional\[(.*)\])", r"\1 | None", text)


def described(name):
    """One line for each promise, so that a new keyword or field changes no other line."""
    kind = getattr(cellblock, name)
    if issubclass(kind, Exception):
        yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-2])
    elif issubclass(kind, BaseModel):
        yield from (f"{name}.{n}: {spelled(f.annotation)}" for n, f in kind.model_fields.items())
    else:
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        yield from (f"{name}.{f.name}: {spelled(f.type)}" for f in fields if f.name[0] != "_")
        for member, value in vars(kind).items():
            if member[0] != "_" or (name == "Client" and member in ("__init__", "__enter__")):
                yield from signature(f"{name}.{member}", value)


def signature(name, value):
    if isinstance(value, property):
        yield f"{name}: {spelled(inspect.signature(value.fget).return_annotation)}"
        return
    found = inspect.signature(value)
    yield f"{name}() -> {spelled(found.return_annotation)}"
    for place, parameter in list(enumerate(found.parameters.values()))[1:]:
        where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"#{place}"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"{name}({where} {parameter.name}: {spelled(parameter.annotation)}{default})"


def test_the_exports_and_their_signatures_are_the_pinned_ones():
    now = {line for name in cellblock.__all__ for line in described(name)}
    pinned = set(PINNED.read_text().splitlines())
    assert sorted(pinned - now) == [], "this breaks programs written for an earlier release"
    assert sorted(now - pinned) == [], "add these to public.txt, if they are meant to last"


def test_the_manual_names_every_export_and_nothing_else_is_exported():
    manual = (Path(__file__).parents[2] / "docs" / "sdk.md").read_text()
    assert [name for name in cellblock.__all__ if f"`{name}`" not in manual] == []
    assert [name for name in dir(cellblock) if name[0] != "_"] == sorted(cellblock.__all__)
    assert not hasattr(cellblock, "Settings")
