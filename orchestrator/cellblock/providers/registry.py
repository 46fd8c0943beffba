"""From a name such as `anthropic:claude-sonnet-5` to a model."""

import pkgutil
import re
from functools import cache
from typing import TYPE_CHECKING

from cellblock.core.errors import UsageError
from cellblock.core.text import one_line

if TYPE_CHECKING:
    from cellblock.core.policy import Policy
    from cellblock.core.settings import Settings
    from cellblock.providers.adapter import Adapter
    from cellblock.providers.model import Model

ADAPTERS = {
    "anthropic": "cellblock.providers.anthropic:Messages",
    "openai": "cellblock.providers.openai:Responses",
    "compat": "cellblock.providers.compat:ChatCompletions",
}


def check_name(name: str) -> None:
    provider, _, model = name.partition(":")
    if provider not in ADAPTERS or not re.fullmatch(r"\S(.{0,254}\S)?", model):
        forms = ", ".join(f"{prefix}:NAME" for prefix in ADAPTERS)
        raise UsageError(f"'{one_line(name, 80)}' is not a model's name; write one of {forms}.")
    if not model.isprintable():
        raise UsageError(f"The model name {name!a} holds an invisible character; type it again.")


def open_model(name: str, settings: "Settings", policy: "Policy") -> "Model":
    """A model for one conversation. Nothing is sent yet."""
    from cellblock.providers.model import Model

    check_name(name)
    provider, _, model = name.partition(":")
    return Model(name, _adapter(provider)(model, settings), policy)


@cache
def _adapter(provider: str) -> "type[Adapter]":
    adapter: type[Adapter] = pkgutil.resolve_name(ADAPTERS[provider])
    return adapter
