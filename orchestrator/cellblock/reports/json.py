"""JSON: the job's result, as `--json` prints it."""

import json

from cellblock.core.report import Report
from cellblock.reports.inert import inert_json


def render(report: Report) -> str:
    return inert_json(json.dumps(report.result.model_dump(), indent=2))
