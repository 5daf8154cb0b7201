"""The summary of one job, for a terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from edgeproof.checks.gates import Check
from edgeproof.errors import plural
from edgeproof.report import cost, guards, wording
from edgeproof.report.model import Report
from edgeproof.report.text import number, printable, size, table
from edgeproof_runners import tokens

COLOURS = {"passed": "green", "failed": "red", "not checked": "yellow"}
_LONGEST_LIST = 12


def summary(report: Report, folder: Path) -> str:
    blocks = [
        click.style(printable(wording.title(report)), bold=True),
        table(_facts(report, folder), indent="  "),
    ]
    for heading, items in wording.remarks(report).items():
        blocks += _list(heading, items)
    blocks += _list("Warnings", wording.warnings(report))
    if report.on:
        blocks += ["", _gates(report.checks)]
    word = click.style(report.verdict.upper(), fg=COLOURS[report.verdict], bold=True)
    return "\n".join([*blocks, "", f"{word}  {wording.conclusion(report)}"])


def _facts(report: Report, folder: Path) -> Iterator[tuple[str, str]]:
    for file in report.converted:
        yield "Model", f"{folder / file.name} ({size(file.bytes)})"
    for label, ports in (("Input", report.inputs), ("Output", report.outputs)):
        if state := [p for p in ports if report.signatures and tokens.is_state(p.name)]:
            ports = tuple(p for p in ports if p not in state)
            yield label, f"{plural(len(state), 'tensor')} of state, which stay on the device"
        yield from ((label, wording.named_port(p, report)) for p in ports[:_LONGEST_LIST])
        if len(ports) > _LONGEST_LIST:
            yield label, f"and {len(ports) - _LONGEST_LIST} more in the report"
    yield from (("Signature", wording.signature(own)) for own in report.signatures)
    yield "Placement", wording.placement(report.placement) + cost.share(report.placement)
    if report.cost:
        yield (
            "Cost",
            cost.summary(report.cost) + f"; {report.kernels} GPU kernels" * bool(report.kernels),
        )
    if report.guards:
        yield "Guards", guards.summary(report.guards)
    if report.on:
        yield "Ran on", report.runtime
        yield "Against", f"{report.reference}; {report.samples.description}"
        yield "Latency", wording.latency(report.latency) if report.latency else "not measured here"
    if report.sustained:
        yield "Sustained", wording.sustained(report.sustained)
    if drawn := wording.power_drawn(report):
        yield "Power", drawn
    if report.generated:
        yield "Tokens", wording.token_scores(report.generated.scores)
        for reply in report.generated.replies[:1]:
            yield "Prompt", reply.prompt
            yield from (("", f"{who}: {a + b!r}") for who, a, b in wording.reply_texts(reply))
    if report.software_time:
        yield "Time", wording.software_time(report.software_time)
    yield from (("Latency", line) for line in wording.other_latencies(report))
    yield from (("Speed-up", line) for line in wording.speed_ups(report))
    if report.peak_memory_bytes:
        yield "Memory", f"{size(report.peak_memory_bytes)} at the peak"
    yield "Report", str(folder / "report.html")


def _list(heading: str, items: Sequence[object]) -> list[str]:
    lines = [f"  {printable(item)}" for item in items[:_LONGEST_LIST]]
    if len(items) > _LONGEST_LIST:
        lines.append(f"  and {len(items) - _LONGEST_LIST} more in the report")
    return ["", heading, *lines] if items else []


def _gates(checks: Sequence[Check]) -> str:
    hidden = len(checks) > 2 * _LONGEST_LIST
    shown = [check for check in checks if not (hidden and check.status == "passed")]
    rows = [
        (c.status, wording.gate_name(c), number(c.value), wording.limit(c), c.detail) for c in shown
    ]
    head, *lines = table(rows, ("Status", "Gate", "Value", "Limit", ""), "  ").split("\n")
    coloured = [
        line.replace(check.status, click.style(check.status, fg=COLOURS[check.status]), 1)
        for line, check in zip(lines, shown)
    ]
    return "\n".join([head, *coloured]) if shown else "  Every gate is in the report."
