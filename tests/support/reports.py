"""Reports to render and post."""

import io

from rich.console import Console

from cellblock.core.changes import Change, ChangedFile, Hunk, Source
from cellblock.core.report import Report
from cellblock.core.results import (
    Check,
    Coverage,
    Finding,
    JobResult,
    Repository,
    Session,
    fingerprint,
)
from cellblock.reports.terminal import print_report

JOB = "019b5f3a2c41d7e90a"
HUNK = Hunk(
    old_start=10,
    new_start=10,
    lines=(
        " def total(items, discount):",
        "     amount = sum(item.price for item in items)",
        "-    if discount > amount:",
        "+    if discount >= amount + 1:",
        "         discount = amount",
        "     return amount - discount",
    ),
)


def finding(path="shop/cart.py", line=12, title="The total can go below zero", **fields):
    defaults = {"severity": "high", "origin": "agent", "fingerprint": fingerprint(path, title)}
    return Finding(path=path, line=line, title=title, **defaults | fields)


def change_of(*files, origin="https://example.invalid/acme/shop", pull=None):
    base = Source(origin=origin, blob="base.tar", size=1, files=1, commit="a1" * 20)
    head = Source(origin=origin, blob="head.tar", size=1, files=1, commit="b2" * 20)
    return Change(base=base, head=head, diff_blob="change.diff", files=files, pull=pull)


def review(*findings, change=None, **fields):
    change = change or change_of(ChangedFile(path="shop/cart.py", status="modified", hunks=(HUNK,)))
    defaults = {
        "id": JOB,
        "kind": "review",
        "status": "completed",
        "created": 1e9,
        "title": "Allow discounts on the whole cart",
        "checks": (
            Check(name="tests", side="base", status="ran", passed=212, skipped=2),
            Check(name="tests", side="head", status="ran", passed=211, failed=1, skipped=2),
            Check(name="static", side="head", status="ran"),
        ),
        "coverage": tuple(Coverage(path=file.path, status="examined") for file in change.files),
    }
    result = JobResult(findings=findings, **defaults | fields)
    return Report(result=result, source=change.head, change=change)


def audit(*findings, **fields):
    repositories = (
        Repository(source="acme/shop", commit="c3" * 20, status="completed", job_id="1" * 18),
        Repository(source="acme/gone", status="missing", error="The repository was not found."),
    )
    defaults = {"id": JOB, "kind": "audit", "status": "incomplete", "repositories": repositories}
    return Report(result=JobResult(findings=findings, **defaults | fields))


def saturated(text, kind="review"):
    """A report with `text` in every place where a repository or a model has a say."""
    lines = tuple(f"+{line}" for line in text.split("\n"))
    file = ChangedFile(
        path=text, status="added", hunks=(Hunk(old_start=0, new_start=1, lines=lines),)
    )
    fields = dict.fromkeys(("detail", "rule", "test", "reproducer", "output", "source"), text)
    return review(
        finding(text, 1, text, **fields),
        finding(text, 2, text, state="fixed", **fields),
        change=change_of(file, origin=text),
        kind=kind,
        status="incomplete",
        **dict.fromkeys(("title", "answer", "error", "model"), text),
        notes=(text,),
        checks=(Check(name=text, side="head", status="not_run", reason=text),),
        coverage=(Coverage(path=text, status="skipped", reason=text),),
        repositories=(Repository(source=text, status=text, error=text),) * (kind == "audit"),
        sessions=(Session(id=f"{JOB}-0a1b2c3d", name=text, error=text),),
    )


def printed(report, **options):
    console = Console(file=io.StringIO(), **{"width": 100, "force_terminal": False} | options)
    print_report(report, console)
    return console.file.getvalue()
