"""overview.html: a run's models by its devices, worst first."""

from dataclasses import dataclass
from os import fsencode
from urllib.parse import quote

from edgeproof.errors import plural
from edgeproof.lab import overview
from edgeproof.lab.comparison import delivered_bytes
from edgeproof.report.failure import Failure
from edgeproof.report.html import render_page
from edgeproof.report.model import Report
from edgeproof.report.storage import HTML
from edgeproof.report.text import number, size


@dataclass(frozen=True)
class _Cell:
    status: str
    link: str
    figures: str = ""
    trouble: str = ""


def to_page(outcomes: overview.Outcomes, folders: set[str]) -> bytes:
    """`folders` are the names that are MODEL/TARGET-DEVICE. The others are broken profiles."""
    rows: dict[str, dict[str, _Cell]] = {}
    errors = []
    jobs = overview.worst_first(outcomes)
    for name, outcome in jobs:
        if isinstance(outcome, Failure):
            errors.append((name, outcome.message.split("\n")))
            cell = _Cell("error", f"#error-{len(errors)}")
        else:
            cell = _finished(name, outcome)
        if name in folders:
            model, _, device = name.rpartition("/")
            rows.setdefault(model, {})[device] = cell
    return render_page(
        "overview.html",
        status=overview.status(jobs[0][1]),
        tally=overview.tally(outcomes),
        devices=sorted({device for cells in rows.values() for device in cells}),
        rows=rows,
        errors=errors,
    )


def _finished(folder: str, report: Report) -> _Cell:
    figures = [report.precision, size(delivered_bytes(report))]
    if report.latency:
        figures.append(f"{number(report.latency.p50_ms)} ms")
    if off := report.placement.fallback_nodes:
        figures.append(plural(off, "fallback node"))
    trouble = overview.trouble(report) if report.verdict == "failed" else ""
    unchecked = sum(check.status == "not checked" for check in report.checks)
    if report.verdict == "passed" and unchecked:
        figures.append(f"{plural(unchecked, 'gate')} not checked")
    return _Cell(report.verdict, quote(fsencode(f"{folder}/{HTML}")), ", ".join(figures), trouble)
