"""Audit 100 local repositories, kill it midway, repeat it, and count the work done on each.

    python -m benchmarks.audit_resume [--repositories N]

A third of the way through, the node is killed with SIGKILL. At two thirds the audit is cancelled.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cellblock.core.results import JobResult
from cellblock.core.specs import AuditEntry, JobRequest
from tests.support.fleet import TestFleet, local_fleet
from tests.support.repos import Repo


@dataclass(frozen=True)
class Measured:
    cancelled: JobResult
    final: JobResult
    times_done: Counter[str]
    """For each repository, the jobs that ran a session and completed."""
    seconds: float
    repeat_seconds: float
    """For one more audit, with nothing left to do."""


def measure(folder: Path, count: int) -> Measured:
    repos = [Repo(folder / f"r{number}", bare=True) for number in range(count)]
    for number, repo in enumerate(repos):
        repo.commit({"app.py": f"def main():\n    return undefined_{number}\n"})
    request = JobRequest(kind="audit", entries=[AuditEntry(source=str(repo)) for repo in repos])
    with local_fleet(folder / "home", CELLBLOCK_LEASE_SECONDS=5) as fleet:
        started = time.perf_counter()
        _until_completed(fleet, fleet.submit(request), count // 3)
        _kill_node(fleet)
        job = fleet.submit(request)
        _until_completed(fleet, job, 2 * count // 3)
        fleet.backend.cancel(job)
        cancelled = fleet.wait(job)
        final = fleet.run(request)
        ended = time.perf_counter()
        fleet.run(request)
        repeat_seconds = time.perf_counter() - ended
        results = (fleet.store.result(id) for id in fleet.store.job_ids())
        done = Counter(r.title for r in results if r and r.status == "completed" and r.sessions)
    return Measured(cancelled, final, done, ended - started, repeat_seconds)


def _until_completed(fleet: TestFleet, job: str, count: int) -> None:
    for event in fleet.backend.events(job, follow=True):
        count -= event.type == "child_job_ended" and event.status == "completed"
        if count <= 0:
            return


def _kill_node(fleet: TestFleet) -> None:
    local = fleet.backend.link.local
    assert local
    ((state, supervisor),) = local.supervisors()
    for pid in (supervisor, json.loads(state.read_text())["worker"]):
        os.kill(pid, signal.SIGKILL)
    while list(local.supervisors()):
        time.sleep(0.01)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repositories", type=int, default=100)
    count = parser.parse_args().repositories
    with tempfile.TemporaryDirectory() as folder:
        measured = measure(Path(folder), count)
    once = sum(times == 1 for times in measured.times_done.values())
    statuses = Counter(row.status for row in measured.cancelled.repositories)
    print(f"When cancelled: {dict(statuses)}")
    print(f"At the end: {measured.final.status}. {measured.final.answer}")
    print(f"Done exactly once: {once} of {count}, in {measured.seconds:.1f} s")
    share = measured.repeat_seconds / measured.seconds
    print(f"Repeated with nothing to do: {measured.repeat_seconds:.1f} s ({share:.2f} x)")
    return 0 if once == count and measured.final.status == "completed" else 1


if __name__ == "__main__":
    sys.exit(main())
