"""What a workflow is: a function from a job's log to the work to start next, or its outcome."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cellblock.core.cells import CellResult
from cellblock.core.changes import Inputs, Source
from cellblock.core.results import Finding, Outcome, Status
from cellblock.core.settings import Settings
from cellblock.core.specs import Input, JobRequest, JobSpec, SessionSpec
from cellblock.store.store import Store


@dataclass(frozen=True)
class SessionView:
    id: str
    name: str
    parent_id: str | None
    status: Status
    answer: str
    error: str | None
    artifacts: Path
    """Written by a sandbox, so hostile."""
    findings: Sequence[Finding]
    """What it gave to `findings.add`, with `origin` agent and `proof` none."""
    cells: Sequence[tuple[str, CellResult]]
    """Each cell's code and result."""


@dataclass(frozen=True)
class ChildJob:
    """A job to start as part of this one, under its policy, model and batch budget."""

    name: str
    workflow: str
    title: str
    request: JobRequest


@dataclass(frozen=True)
class JobContext:
    spec: JobSpec
    blobs: Path
    """The job's own folder for packed sources, exports and other inputs of its sessions."""
    settings: Settings
    store: Store


@dataclass(frozen=True)
class JobView(JobContext):
    inputs: Inputs
    sessions: Sequence[SessionView]
    """Oldest first, children included."""
    children: Mapping[str, tuple[str, Status]]
    """The id and status of each child job, by name. An ended one's result is in the store."""
    stopped: Status | None
    """`cancelled`, `exhausted` or `failed`, when the job is ending early."""

    def root(self, name: str) -> SessionView | None:
        """The session that this workflow started under `name`."""
        return next((s for s in self.sessions if s.parent_id is None and s.name == name), None)


Progress = Callable[[str], None]


class Workflow(Protocol):
    def prepare(self, job: JobContext, progress: Progress) -> Inputs:
        """Check the request and pack its sources into the blobs, or raise `UsageError`.

        Runs once: in the client where it can, so that bad input spends nothing.
        """

    def next(self, job: JobView) -> Sequence[SessionSpec | ChildJob]:
        """The work that should exist by now. What has been started under that name is skipped.

        Called at the start, whenever the job has no live session left, and when a child job
        ends. The job is over once nothing is live and this gives nothing new.
        """

    def outcome(self, job: JobView) -> Outcome:
        """The result, from whatever has been done. `job.stopped` overrides its status."""


def workspace_of(source: Source) -> Input:
    return Input(blob=source.blob, path="/workspace", unpack=True, size=source.size)
