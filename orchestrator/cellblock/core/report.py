"""All that is needed to render or post a job's report, with no fleet and no model."""

from cellblock.core.changes import Change, Source
from cellblock.core.results import JobResult
from cellblock.core.values import Open


class Report(Open):
    result: JobResult
    source: Source | None = None
    change: Change | None = None
