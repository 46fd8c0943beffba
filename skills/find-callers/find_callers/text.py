"""Whole-word search, for files that cannot be parsed here."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .project import SKIPPED
from .uses import Use

NOT_CODE = ("*.md", "*.rst", "*.txt", "*.lock", "*-lock.json", "*.min.js", "*.map", "*.svg", "*.po")
MATCH = re.compile(r"([^\0]+)\0(\d+):(.*)\n")
DEFINES = r"\b(?:def|class|function\*?|func(?: \([^()]*\))?|fn|fun|sub|struct|interface|enum|trait)"


def other_languages(name: str, root: Path, inside: str) -> list[Use]:
    """Ignore files are not obeyed, as the repository could use them to hide a caller."""
    command = ["rg", "--no-config", "--no-ignore", "--hidden", "--no-messages", "--null", "-nHwF"]
    command += ["--no-heading", "--max-columns=400", "--max-columns-preview"]
    command += [f"--glob=!{glob}" for glob in ("*.py", *SKIPPED, *NOT_CODE)]
    output = subprocess.run(
        [*command, "--", name, inside],
        cwd=root,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    ).stdout.decode(errors="replace")
    found = (match for line in output.split("\n") if (match := MATCH.match(line + "\n")))
    return [_use(match[1].removeprefix("./"), int(match[2]), match[3], name) for match in found]


def in_text(name: str, path: str, data: bytes) -> Iterator[Use]:
    word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    for number, line in enumerate(data.decode(errors="replace").split("\n"), 1):
        if word.search(line):
            yield _use(path, number, line, name)


def _use(path: str, line: int, code: str, name: str) -> Use:
    word = re.escape(name)
    kind = "text"
    if re.search(rf"{DEFINES}\s+{word}(?!\w)", code):
        kind = "def"
    elif re.search(rf"(?<!\w){word}\s*!?\(", code):
        kind = "call"
    return Use(path, line, kind, "", code.strip(), sure=False)
