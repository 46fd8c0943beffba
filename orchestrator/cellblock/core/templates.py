"""Prompts are Jinja files beside the code that uses them."""

from functools import cache
from typing import TYPE_CHECKING

from cellblock.core.bundled import PACKAGE

if TYPE_CHECKING:
    import jinja2


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(PACKAGE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def render_prompt(path: str, /, **values: object) -> str:
    """Render the file at `path`, which is relative to the `cellblock` package."""
    return _environment().get_template(path).render(values).strip()
