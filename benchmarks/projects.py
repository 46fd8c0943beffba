"""Does a review with no configuration and no model catch a one-line bug in real projects?

    python -m benchmarks.projects [PROJECT ...]

Each project is its pinned source release, made into a repository as a clone would be. A case
passes when the review completes, names the expected test, and points at the line that changed.
The harmless case passes when it completes with no finding. Exits 1 if any case does not pass.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.releases import RELEASES, Edit, branch, make_repository
from cellblock.core.results import JobResult


@dataclass(frozen=True)
class Case:
    project: str
    shape: str
    edit: Edit
    breaks: str | None
    """Part of the id of a test that the edit breaks."""


CASES = (
    Case(
        "toolz",
        "version from git",
        Edit("toolz/itertoolz.py", "return seq[-n:]", "return seq[n:]"),
        "test_itertoolz.py::test_tail",
    ),
    Case(
        "toolz",
        "harmless edit",
        Edit("toolz/itertoolz.py", "return seq[-n:]", "return seq[-n:None]"),
        None,
    ),
    Case(
        "flask",
        "src, uv.lock",
        Edit("src/flask/helpers.py", 'not in {"0", "false", "no"}', 'not in {"0", "no"}'),
        "test_get_debug_flag",
    ),
    Case(
        "attrs",
        "hatch-vcs, uv.lock",
        Edit("src/attr/converters.py", '"yes", "y", "on", "1", 1)', '"y", "on", "1", 1)'),
        "TestToBool::test_truthy",
    ),
    Case(
        "pluggy",
        "pytest depends on it",
        Edit(
            "src/pluggy/_manager.py",
            "return name in self._name2plugin and self._name2plugin[name] is None",
            "return name in self._name2plugin",
        ),
        "test_pluginmanager.py",
    ),
    Case(
        "tomlkit",
        "Poetry",
        Edit("tomlkit/_utils.py", "return re.sub(pattern, _escape_match, s)", "return str(s)"),
        "test_create_string",
    ),
    Case(
        "markupsafe",
        "C extension",
        Edit("src/markupsafe/_speedups.c", "*outp++ = '9';", "*outp++ = '8';"),
        "test_escape.py::test_escape[markupsafe._speedups",
    ),
)


def cellblock(home: Path, *arguments: str) -> str:
    command = [str(Path(sys.executable).with_name("cellblock")), *arguments]
    settings = {name: value for name, value in os.environ.items() if "CELLBLOCK_" not in name}
    settings["CELLBLOCK_HOME"] = str(home)
    return subprocess.run(command, env=settings, capture_output=True, text=True).stdout


def changed_line(repository: Path, edit: Edit) -> int:
    return (repository / edit.path).read_text().partition(edit.old)[0].count("\n") + 1


def verdict(case: Case, result: JobResult, line: int) -> str:
    if result.status != "completed":
        return f"FAILED: {result.status}: {result.error}"
    if case.breaks is None:
        return "FAILED: false alarm" if result.findings else "no finding"
    named = [finding for finding in result.findings if case.breaks in (finding.test or "")]
    if not named:
        return "FAILED: missed"
    if (named[0].path, named[0].line, named[0].proof) != (case.edit.path, line, "reproduced"):
        return f"FAILED: {named[0].proof} at {named[0].path}:{named[0].line}"
    return "caught, on its line"


def row(case: Case, home: Path, repository: Path) -> str:
    release = RELEASES[case.project]
    head = branch(make_repository(release, repository), "change", case.edit)
    began = time.monotonic()
    printed = cellblock(home, "review", str(repository), "--base", "main", "--head", head, "--json")
    seconds = time.monotonic() - began
    result = JobResult.model_validate(json.loads(printed))
    counts = [f"{c.passed} / {c.failed}" for c in result.checks if c.name == "tests"]
    outcome = verdict(case, result, changed_line(repository, case.edit))
    cells = (f"{release.project} {release.version}", case.shape, *counts, len(result.findings))
    return "| " + " | ".join(map(str, (*cells, f"{seconds:.0f}", outcome))) + " |"


def main(projects: list[str]) -> int:
    if unknown := set(projects) - {case.project for case in CASES}:
        sys.exit(f"No case for {', '.join(sorted(unknown))}; see CASES in {__file__}.")
    print("| Project | Shape | Base passed / failed | Head | Findings | Seconds | Result |")
    print("|---|---|---|---|---|---|---|")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        try:
            cellblock(home, "image", "build")
            cellblock(home, "up")
            for number, case in enumerate(CASES):
                if not projects or case.project in projects:
                    rows.append(row(case, home, Path(scratch, str(number))))
                    print(rows[-1], flush=True)
        finally:
            cellblock(home, "down")
    return int(any("FAILED" in text for text in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
