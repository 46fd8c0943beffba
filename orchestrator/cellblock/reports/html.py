"""One HTML page that loads nothing and runs nothing."""

import base64
import hashlib
from collections.abc import Mapping

from cellblock.core.report import Report
from cellblock.core.results import Repository
from cellblock.reports.inert import inert
from cellblock.reports.templating import FOLDER, template
from cellblock.reports.view import View


def render(report: Report, pages: Mapping[Repository, str] | None = None) -> str:
    """`pages` gives the relative address of each repository's own report."""
    style = (FOLDER / "report.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    page = template("report.html").render(
        view=View(report), style=style, style_digest=digest, pages=pages or {}
    )
    return inert(page) + "\n"
