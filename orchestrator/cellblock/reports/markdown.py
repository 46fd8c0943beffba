"""Markdown: the whole report, and the parts that a post is made of."""

from cellblock.core.report import Report
from cellblock.reports.inert import inert
from cellblock.reports.templating import template
from cellblock.reports.view import View


def render(report: Report) -> str:
    return inert(template("report.md").render(view=View(report))) + "\n"


def part(name: str, *arguments: object) -> str:
    """One of the macros of parts.md. Text in `arguments` must have been masked."""
    return inert(getattr(template("parts.md").module, name)(*arguments)).strip("\n")
