"""Review seeded bugs and harmless changes, and score the reviews. Needs Docker and an index."""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.quality.command import cellblock
from benchmarks.quality.corpus import Seeded, load_cases, seed
from benchmarks.quality.labels import objection, observe
from benchmarks.quality.scores import Scored, figures


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("--model", help="such as anthropic:NAME; without it the checks alone run")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose id has TEXT")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="policy")
    parser.add_argument("--jobs", type=int, default=2, help="how many to run at once")
    parser.add_argument("--verify", action="store_true", help="check the labels, and review none")
    options = parser.parse_args()
    cases = [case for case in load_cases() if options.only in case.id]
    if not cases:
        parser.error(f"no case has {options.only!r} in its id")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(max(options.jobs, 1)) as pool:
        seeded = seed(cases, Path(folder))
        if options.verify:
            return _verify(seeded, pool)
        return _score(seeded, pool, options.model, options.set)


def _score(
    seeded: Sequence[Seeded], pool: ThreadPoolExecutor, model: str | None, overrides: Sequence[str]
) -> int:
    # A default model in the caller's shell must not be paid for, or scored as the checks alone.
    environment = os.environ | {"CELLBLOCK_MODEL": model or ""}
    settings = [f"--set={override}" for override in overrides]

    def review(each: Seeded) -> Scored:
        arguments = ("review", each.repository, "--base", "main", "--head", each.head, *settings)
        return Scored(each, cellblock(*arguments, environment=environment))

    scored = []
    for each in pool.map(review, seeded):
        print(each, file=sys.stderr)
        scored.append(each)
    print(f"| | {model or 'Checks only'} |\n|---|---|")
    for name, value in figures(scored).items():
        print(f"| {name} | {value} |")
    return int(any(each.result.status != "completed" for each in scored))


def _verify(seeded: Sequence[Seeded], pool: ThreadPoolExecutor) -> int:
    bases = {
        repository: observe(repository, "main", [s for s in seeded if s.repository == repository])
        for repository in {each.repository for each in seeded}
    }
    heads = pool.map(lambda each: observe(each.repository, each.head, [each]), seeded)
    wrong = 0
    for each, head in zip(seeded, heads, strict=True):
        why = objection(each, bases[each.repository], head)
        wrong += why is not None
        print(f"{each.case.id:36} {each.case.label:9} {why or 'holds'}", flush=True)
    print(f"{len(seeded) - wrong} of {len(seeded)} labels hold.")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
