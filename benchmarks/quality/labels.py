"""Checking the labels by running them: plain pytest and each witness, in a sandbox."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.quality.command import cellblock
from benchmarks.quality.corpus import Seeded

_SCRIPT = Path(__file__).with_name("labels.cells")


@dataclass(frozen=True)
class Observed:
    passed: int
    failing_tests: list[str]
    failing_witnesses: list[str]


def observe(repository: Path, ref: str, cases: Sequence[Seeded]) -> Observed:
    witnesses = {each.case.id: each.case.witness for each in cases if each.case.witness}
    script = repository.with_name(f"{repository.name}-{ref}.py")
    script.write_text(f"WITNESSES = {witnesses!r}\n{_SCRIPT.read_text()}", encoding="utf-8")
    result = cellblock(
        *("run", "--script", script, "--source", repository, "--ref", ref),
        *("--set", "limits.cell_seconds=1800"),
    )
    if result.status != "completed":
        raise SystemExit(f"{repository.name} at {ref}: {result.error}")
    return Observed(**json.loads(result.answer))


def objection(seeded: Seeded, base: Observed, head: Observed) -> str | None:
    """Why the case's label is wrong, if it is."""
    case = seeded.case
    if not base.passed:
        return "no test passes before the edit"
    if case.id in base.failing_witnesses:
        return "its witness fails before the edit"
    if case.label != "harmless" and case.id not in head.failing_witnesses:
        return "its witness passes after the edit"
    broken = sorted(set(head.failing_tests) - set(base.failing_tests))
    if case.label == "tested":
        return None if broken else "it breaks no test"
    return f"it breaks {broken[0]}" if broken else None
