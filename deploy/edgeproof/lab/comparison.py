"""Two sets of measurements as a table for a pull request."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

import numpy as np

from edgeproof.checks import power
from edgeproof.checks.gates import Check
from edgeproof.checks.generation.scores import DEFAULTS as TOKEN_DEFAULTS
from edgeproof.checks.limits import DEFAULTS
from edgeproof.contract import Placement
from edgeproof.errors import InputError
from edgeproof.lab.statistics import (
    CONFIDENCE,
    Status,
    Thresholds,
    as_rounds,
    exact_change,
    paired_change,
)
from edgeproof.report import wording
from edgeproof.report.model import Latency, Report
from edgeproof.report.storage import read_report
from edgeproof.report.text import amount, markdown, markdown_table, number, size
from edgeproof.report.trends import in_unit

_BLOCKS = 10
_BUILT = (".engine", ".litertlm", ".npu.tflite")
_ERRORS, _TOKEN_ERRORS = ("relative_l2", "mismatches"), ("kl_divergence", "word_error_rate")
_FIRST_TOKEN_NOISE = 1.2  # It is the median of only five runs.
# Rounding differs between two right conversions, so error must double, and be more than rounding.
_ERROR_GROWTH, _ERROR_FLOOR = 2, 0.1
_MEMORY_NOISE_BYTES = 4e6


@dataclass(frozen=True)
class Side:
    name: str
    bytes: int
    placement: Placement
    rounds_ms: Sequence[float] = ()
    peak_memory_bytes: int | None = None
    report: Report | None = None
    """None for a converted file that came with no source."""


@dataclass(frozen=True)
class Row:
    scenario: str
    base: str
    new: str
    change: str
    status: Status
    growth: float = 0
    optional: bool = False
    """Whether a strict comparison passes without it, as not every runtime can measure it."""
    job: str = ""
    """Where a table covers several."""


@dataclass(frozen=True)
class Comparison:
    base: str
    new: str
    rows: Sequence[Row]
    notes: Sequence[str] = field(default_factory=list)

    def failed(self, *, strict: bool) -> bool:
        missing = any(row.status == "not checked" and not row.optional for row in self.rows)
        return (strict and missing) or any(row.status == "fail" for row in self.rows)

    def markdown(self) -> str:
        cells = [(r.job, r.scenario, r.base, r.new, r.change, r.status) for r in self.rows]
        header, first = ("Job", "Scenario", "Base", "New", "Change", "Status"), not cells[0][0]
        table = markdown_table([row[first:] for row in cells], header[first:])
        heading = f"Base: {markdown(self.base)}. New: {markdown(self.new)}."
        return "\n\n".join([heading, table, *map(markdown, self.notes)])


def side_of(name: str, report: Report, rounds_ms: Sequence[float]) -> Side:
    size = delivered_bytes(report)
    return Side(name, size, report.placement, rounds_ms, report.peak_memory_bytes, report)


def delivered_bytes(report: Report) -> int:
    """A file that was built from the converted model stands for it, so they are not added up."""
    built = [file for file in report.converted if file.name.endswith(_BUILT)]
    return sum(file.bytes for file in built or report.converted)


def worst_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (get_args(Status).index(row.status), -row.growth))


def compare_sides(base: Side, new: Side, limits: Thresholds, notes: Sequence[str]) -> Comparison:
    rows = [
        _latency(base.rounds_ms, new.rounds_ms, limits),
        *_lost_outputs(base.report, new.report),
        *_signatures(base.report, new.report, limits),
        *_accuracy(base.report, new.report),
        *_gates(base.report, new.report),
        *_placement(base.placement, new.placement),
        *_counts(base.report, new.report, limits),
        *_power(base.report, new.report, limits),
        _growth("size", base.bytes, new.bytes, size, limits),
        _memory(base.peak_memory_bytes, new.peak_memory_bytes, limits),
    ]
    throttled = [side.name for side in (base, new) if side.report and side.report.throttled]
    notes = [*notes, *(f"The device was throttled for {name}." for name in throttled)]
    warnings = (line for side in (base, new) if side.report for line in side.report.warnings)
    return Comparison(base.name, new.name, worst_first(rows), [*notes, *dict.fromkeys(warnings)])


def compare_reports(base_path: Path, new_path: Path, limits: Thresholds) -> Comparison:
    base, new = read_report(base_path), read_report(new_path)
    if base.target != new.target:
        raise InputError(
            f"{base_path} is a result for {base.target}, and {new_path} one for {new.target}\n"
            "  Compare two results of one target."
        )
    return compare_saved((str(base_path), base), (str(new_path), new), limits)


def compare_saved(
    old: tuple[str, Report], own: tuple[str, Report], limits: Thresholds
) -> Comparison:
    """Each side is a name and a report."""
    base, new = old[1], own[1]
    rounds = _as_rounds(base.latency, new.latency)
    sides = side_of(*old, rounds[0]), side_of(*own, rounds[1])
    notes = [f"The {what} differs: {a} against {b}." for what, a, b in _differences(base, new)]
    if rounds[0]:
        notes.append("These were timed apart, so the interval does not cover drift between them.")
    return compare_sides(sides[0], sides[1], limits, notes)


def software(report: Report) -> dict[str, object]:
    # Text is identity, such as a serial number or a driver. Numbers are readings.
    identity = {f"device's {k}": v for k, v in report.state.items() if isinstance(v, str)}
    versions = {f"version of {name}": version for name, version in report.versions.items()}
    return {**identity, **versions}


def _differences(base: Report, new: Report) -> Iterator[tuple[str, object, object]]:
    def setting(report: Report) -> dict[str, object]:
        where = {"device": report.device, "place": report.on, "runtime": report.runtime}
        return {**where, **software(report)}

    before, after = setting(base), setting(new)
    for key in before:
        if before[key] != after.get(key, before[key]):
            yield key, before[key], after[key]


def percent(growth: float) -> str:
    return f"{growth * 100:+.1f} %" if math.isfinite(growth) else "unbounded"


def _unchecked(scenario: str, why: str) -> Row:
    return Row(scenario, "", "", why, "not checked")


def _latency(
    base: Sequence[float], new: Sequence[float], limits: Thresholds, scenario: str = "latency p50"
) -> Row:
    if not base or not new:
        return _unchecked(scenario, "no real latency was measured")
    change = paired_change(base, new)
    interval = f"{CONFIDENCE * 100:.0f} % interval {percent(change.low)} to {percent(change.high)}"
    a, b = (f"{number(float(np.median(side)))} ms" for side in (base, new))
    text = f"{percent(change.estimate)} ({interval})"
    return Row(scenario, a, b, text, change.status(limits), change.estimate)


def _growth(
    scenario: str, base: float, new: float, show: Callable[[float], str], limits: Thresholds
) -> Row:
    change = exact_change(base, new)
    status = change.status(limits)
    return Row(scenario, show(base), show(new), percent(change.estimate), status, change.estimate)


def _counts(base: Report | None, new: Report | None, limits: Thresholds) -> Iterator[Row]:
    """They have no noise, so they show a step that a latency's interval would hide."""
    if not base or not new:
        return
    if base.kernels and new.kernels:
        yield _growth("GPU kernels", base.kernels, new.kernels, number, limits)
    if (a := base.cost and base.cost.after) and (b := new.cost and new.cost.after):
        yield _growth("products", a.products, b.products, amount, limits)
        yield _growth("bytes written", a.activation_bytes, b.activation_bytes, size, limits)


def _power(base: Report | None, new: Report | None, limits: Thresholds) -> Iterator[Row]:
    """And the latency once the device is hot."""

    def figures(report: Report) -> dict[tuple[str, str], float | None]:
        times = report.latency.samples_ms if report.latency else ()
        return {
            ("power", "W"): power.watts(report.state),
            ("energy", "mJ"): power.energy_mj(report.state, times),
            ("sustained p50", "ms"): power.sustained_p50_ms(report.sustained),
        }

    pairs = zip(figures(base).items(), figures(new).values()) if base and new else ()
    for ((scenario, unit), a), b in pairs:
        if a and b:
            yield _growth(scenario, a, b, in_unit(unit), limits)
        elif a:
            yield _unchecked(scenario, "the new side did not measure it")


def _memory(base: int | None, new: int | None, limits: Thresholds) -> Row:
    if not base or not new:
        return replace(_unchecked("peak memory", "the runtime does not give it"), optional=True)
    row = _growth("peak memory", base, new, size, limits)
    return row if abs(new - base) > _MEMORY_NOISE_BYTES else replace(row, status="pass")


def _lost_outputs(base: Report | None, new: Report | None) -> Iterator[Row]:
    if base and new:
        kept = {port.name for port in new.outputs}
        for name in (port.name for port in base.outputs if port.name not in kept):
            yield Row(f"output {name}", "present", "missing", "", "fail")


def _signatures(base: Report | None, new: Report | None, limits: Thresholds) -> Iterator[Row]:
    """The last has the main rows. Each other one gets its latency and its kernels."""
    if not base or not new:
        return
    kept = {own.name: own for own in new.signatures}
    for old in base.signatures:
        if not (own := kept.get(old.name)):
            yield Row(f"signature {old.name}", "present", "missing", "", "fail")
        elif old is not base.signatures[-1]:
            if old.kernels and own.kernels:
                yield _growth(
                    f"GPU kernels in {old.name}", old.kernels, own.kernels, number, limits
                )
            if old.latency and own.latency:
                rounds = _as_rounds(old.latency, own.latency)
                yield _latency(*rounds, limits, f"latency p50 in {old.name}")


def _as_rounds(
    base: Latency | None, new: Latency | None
) -> tuple[Sequence[float], Sequence[float]]:
    if (
        not base
        or not new
        or not (count := min(_BLOCKS, len(base.samples_ms), len(new.samples_ms)))
    ):
        return (), ()
    return as_rounds(base.samples_ms, count), as_rounds(new.samples_ms, count)


def _accuracy(base: Report | None, new: Report | None) -> Iterator[Row]:
    if base and new and base.generated and new.generated:
        before, after = base.generated.scores, new.generated.scores
        for key in (key for key in _TOKEN_ERRORS if key in before and key in after):
            yield _error(key, before[key], after[key], TOKEN_DEFAULTS["fp16"][key])
        if (a := before.get("first_token_ms")) and (b := after.get("first_token_ms")):
            growth = percent(exact_change(a, b).estimate)
            status: Status = "warn" if b > a * _FIRST_TOKEN_NOISE else "pass"
            yield Row("first token", f"{number(a)} ms", f"{number(b)} ms", growth, status)
    elif base and new and base.accuracy and new.accuracy:
        outputs = {output.name: output.metrics for output in new.accuracy}
        for old in base.accuracy:
            limits, own = DEFAULTS.get(old.grade, DEFAULTS["fp32"]), outputs.get(old.name, {})
            for key in (key for key in _ERRORS if key in old.metrics and key in own):
                values = old.metrics[key].value, own[key].value
                yield _error(f"{key} of {old.name}", *values, limits[key])
    else:
        yield _unchecked("accuracy", "it was not measured against an ONNX source")


def _error(scenario: str, a: float, b: float, limit: float) -> Row:
    status: Status = "pass"
    if max(a, b) > max(_ERROR_FLOOR * limit, _ERROR_GROWTH * min(a, b)):
        status = "warn" if b > a else "better"
    return Row(scenario, number(a), number(b), percent(exact_change(a, b).estimate), status)


def _gates(base: Report | None, new: Report | None) -> Iterator[Row]:
    """The new side's own gates hold here as they do anywhere."""
    before = {wording.gate_name(check): check for check in base.checks} if base else {}
    for check in new.checks if new and new.on else ():
        if check.status != "passed":
            name, status = wording.gate_name(check), check.status == "failed"
            old = _gate_cell(before[name]) if name in before else ""
            text = "; ".join(filter(None, (wording.limit(check), check.detail)))
            yield Row(
                f"gate {name}", old, _gate_cell(check), text, "fail" if status else "not checked"
            )


def _gate_cell(check: Check) -> str:
    return number(check.value) or check.status


def _placement(base: Placement, new: Placement) -> Iterator[Row]:
    if not wording.is_known(base) or not wording.is_known(new):
        yield _unchecked("placement", "it was not observed")
        return
    evidence = base.evidence if base.evidence == new.evidence else "partly predicted"
    counts: list[tuple[str, int, int, Status]] = [
        ("fallback nodes", base.fallback_nodes, new.fallback_nodes, "fail"),
        ("partitions", base.partitions, new.partitions, "warn"),
    ]
    for what, a, b, worse in counts:
        status: Status = worse if b > a else "better" if b < a else "pass"
        yield Row(f"{what} ({evidence})", str(a), str(b), f"{b - a:+d}", status)
