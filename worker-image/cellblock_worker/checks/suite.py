"""Running one side's tests, and recording what each did. The host draws the conclusions."""

import dataclasses
import resource
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from cellblock_worker.checks import environment_workspace as workspace
from cellblock_worker.checks import suite_command
from cellblock_worker.checks.environment import STATE
from cellblock_worker.checks.records import WORKSPACE, Order, Run, Setup, save
from cellblock_worker.checks.suite_pytest import Pytest

_ARTIFACTS = Path("/artifacts")
_RERUNS = 2
_RERUN_SECONDS = 60
"""Re-runs get this long even if the suite has used up its time."""

Repeat = Callable[[Collection[str] | None, bool], Run]
"""Runs the given tests again, or all of them. With the flag, watches the changed lines."""


def run(order: dict[str, Any]) -> None:
    _run(Order(**order), _ARTIFACTS / "tests.json", None)


def run_restored(
    order: dict[str, Any], archive: str, removed: list[str], only_modules: bool
) -> None:
    """The base's tests, put back over the head's code."""
    workspace.reset()
    for name in removed:
        workspace.remove(name)
    restored = [WORKSPACE / name for name in workspace.unpack(Path(archive))]
    for path in restored:
        if not path.is_symlink():
            path.touch()  # Or bytecode cached for the head's version could pass for this one's.
    files = _with_importers(restored) if only_modules else None
    _run(Order(**order), _ARTIFACTS / "expectations.json", files)


def _run(order: Order, into: Path, files: Collection[str] | None) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    result = Run(setup=Setup.load(STATE))
    result.problem = result.setup.fatal
    if not result.problem:
        deadline = time.monotonic() + order.seconds

        def save_so_far() -> None:
            stopped = "the sandbox ended before the tests did; see `cellblock logs`"
            save(dataclasses.replace(result, stopped=stopped), into)

        repeat = _first_pass(order, result, deadline, files, save_so_far)
        if order.rerun and result.failed:
            save(result, into)
            _weed(result, repeat, selective=not order.command)
    save(result, into)
    counts = f"{len(result.passed)} passed, {len(result.failed)} failed"
    print(result.problem or f"{counts}, {len(result.skipped)} skipped, {len(result.flaky)} flaky")


def _first_pass(
    order: Order,
    result: Run,
    deadline: float,
    files: Collection[str] | None,
    save_so_far: Callable[[], None],
) -> Repeat:
    first = Pytest(order, result, deadline, files=files, save=save_so_far)
    began = time.monotonic()
    if order.command:
        suite_command.go(order, result, deadline)
    else:
        first.go()
    now = time.monotonic()
    took, deadline = now - began, max(deadline, now + _RERUN_SECONDS)

    def repeat(tests: Collection[str] | None, traced: bool) -> Run:
        again = Run()
        limit = min(deadline, time.monotonic() + max(2 * took, _RERUN_SECONDS))
        if time.monotonic() >= deadline:
            return again
        if order.command:
            suite_command.go(order, again, limit)
        else:
            chosen = files if tests is None else first.files_of(tests)
            Pytest(order, again, limit, files=chosen, only=tests, traced=traced).go()
        return again

    return repeat


def _weed(result: Run, repeat: Repeat, *, selective: bool) -> None:
    """A test that passes when it is run again is flaky, unless only its company makes it fail."""
    # A hang is not waited for twice. The host compares it with the test's time at the base.
    kinds = ("failed", "crashed", "suite")
    passes = {test: 0 for test, failure in result.failed.items() if failure.kind in kinds}
    for attempt in range(_RERUNS if passes else 0):
        again = repeat(passes, attempt == _RERUNS - 1)
        for test in passes:
            failure = result.failed[test]
            mended = failure.kind == "suite" and again.passed and not again.failed
            passes[test] += bool(test in again.passed or mended)
            if test in again.failed:
                failure.attempts += 1
                failure.reached = again.failed[test].reached
    in_company = {test for test, count in passes.items() if selective and count == _RERUNS}
    for _ in range(_RERUNS):
        if in_company:
            in_company &= repeat(None, False).failed.keys()
    for test, count in passes.items():
        if test in in_company:
            failure = result.failed[test]
            failure.attempts = 1 + _RERUNS
            failure.message += " (it passes alone, and fails after the tests before it)"
        elif count:
            result.clear(test)


def _with_importers(modules: list[Path]) -> set[str]:
    """These test files, and any file that may take a base class or a helper from one of them."""
    stems = {path.stem.encode() for path in modules}
    files = set(map(str, modules))
    for path in WORKSPACE.rglob("*test*.py"):
        text = path.read_bytes() if path.is_file() else b""
        if any(stem in text for stem in stems):
            files.add(str(path))
    return files
