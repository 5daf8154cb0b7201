"""Many jobs' outcomes as one table, one JUnit file and one exit status."""

from collections import Counter
from collections.abc import Mapping

from edgeproof.errors import plural
from edgeproof.report import wording
from edgeproof.report.failure import Failure
from edgeproof.report.junit import error_suite, report_suite, to_xml
from edgeproof.report.model import Report
from edgeproof.report.text import number, printable

Outcomes = Mapping[str, Report | Failure]

HEADER = ("Job", "Status", "Precision", "Placement", "p50 ms", "Conversion", "Detail")


def exit_status(outcome: Report | Failure) -> int:
    return outcome.status if isinstance(outcome, Failure) else int(outcome.verdict == "failed")


def status(outcome: Report | Failure) -> str:
    return "error" if isinstance(outcome, Failure) else outcome.verdict


def rows(outcomes: Outcomes) -> list[tuple[str, ...]]:
    return [(name, status(x), *_cells(x)) for name, x in worst_first(outcomes)]


def errors(outcomes: Outcomes) -> list[str]:
    failures = {name: x for name, x in worst_first(outcomes) if isinstance(x, Failure)}
    return [f"{printable(name)}: {failure.message}" for name, failure in failures.items()]


def warnings(outcomes: Outcomes) -> list[str]:
    reports = {name: x for name, x in worst_first(outcomes) if isinstance(x, Report)}
    return [printable(f"{name}: {line}") for name, x in reports.items() for line in x.warnings]


def tally(outcomes: Outcomes) -> str:
    counts = Counter(status(x) for _, x in worst_first(outcomes))
    return f"{plural(len(outcomes), 'job')}: {', '.join(f'{n} {s}' for s, n in counts.items())}"


def junit(outcomes: Outcomes) -> bytes:
    return to_xml(
        error_suite(name, x.message) if isinstance(x, Failure) else report_suite(x, name)
        for name, x in sorted(outcomes.items())
    )


def worst_first(outcomes: Outcomes) -> list[tuple[str, Report | Failure]]:
    """The same order whichever device finished first."""
    return sorted(outcomes.items(), key=lambda job: (-exit_status(job[1]), job[0]))


def _cells(outcome: Report | Failure) -> tuple[str, ...]:
    if isinstance(outcome, Failure):
        return "", "", "", "", outcome.message.partition("\n")[0]
    placed = outcome.placement
    return (
        outcome.precision,
        f"{placed.fallback_nodes} off, {placed.evidence}" if wording.is_known(placed) else "",
        number(outcome.latency.p50_ms) if outcome.latency else "",
        "given" if "converted" in outcome.settings else "cached" if outcome.cached else "new",
        trouble(outcome),
    )


def trouble(report: Report) -> str:
    failed = [wording.gate_name(check) for check in report.checks if check.status == "failed"]
    return ", ".join(failed[:3]) or wording.tally(report)
