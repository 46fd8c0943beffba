"""The one tool, and the checks on a model's calls to it."""

import hashlib
import json
import re
import secrets
import tomllib
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cellblock.core.conversation import ToolCall
from cellblock.core.text import one_line

WORDS: dict[str, str] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

NAME = "ipython"
PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": WORDS["code"]}},
    "required": ["code"],
    "additionalProperties": False,
}


@dataclass
class RawCall:
    """A call as it streams in."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def add(self, piece: object) -> None:
        """Some servers send the arguments as an object, where the protocol has JSON text."""
        if piece:
            self.arguments.append(piece if isinstance(piece, str) else json.dumps(piece))

    def check(self, taken: Container[str], problem: str | None) -> ToolCall:
        usable = re.fullmatch(r"[!-~]{1,256}", self.id) and self.id not in taken
        # Nine letters and digits is the only form that Mistral's templates take.
        call_id = self.id if usable else secrets.token_hex(5)[:9]
        if problem is None and self.name != NAME:
            problem = WORDS["unknown_tool"].format(name=repr(one_line(self.name, 60)))
        if problem is None:
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                code = json.loads("".join(self.arguments), strict=False)["code"]
                if isinstance(code, str):
                    return ToolCall(id=call_id, code=clean(code))
        return ToolCall(id=call_id, problem=problem or WORDS["malformed"])


def arguments(call: ToolCall) -> str:
    """Always valid JSON: llama.cpp answers 500 for good once anything else is in the history."""
    return json.dumps({"code": call.code}, ensure_ascii=False, separators=(",", ":"))


def plain_id(call_id: str) -> str:
    """The id, or a stand-in where it came from a server with looser rules."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:24]


def clean(text: str) -> str:
    """Join surrogate pairs that arrived in two pieces, replace lone ones, and spell out NULs."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", r"\x00")
