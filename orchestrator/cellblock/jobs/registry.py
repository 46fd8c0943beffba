"""The workflows, each imported when it is first needed."""

from pkgutil import resolve_name

from cellblock.jobs.workflow import Workflow

WORKFLOWS = {
    "run": "cellblock.jobs.run:WORKFLOW",
    "review": "cellblock.jobs.review.workflow:WORKFLOW",
    "audit": "cellblock.jobs.audit.workflow:WORKFLOW",
    "repository": "cellblock.jobs.audit.repository:WORKFLOW",
    "refine": "cellblock.jobs.refine:WORKFLOW",
}


def workflow_named(name: str) -> Workflow:
    workflow: Workflow = resolve_name(WORKFLOWS[name])
    return workflow
