"""The geometry of a figure drawn over time. `page/trend.html` draws it at any width."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from edgeproof.report.text import number
from edgeproof_runners.base import Stretch

_HEADROOM = 1.12


@dataclass(frozen=True)
class Mark:
    """Something to say of one moment."""

    at: float
    kind: str
    label: str


@dataclass(frozen=True)
class Trend:
    """Coordinates are percentages of the plot, from its top left corner."""

    title: str
    latest: str
    highest: str
    ends: tuple[str, str]
    line: str
    """The `points` of an SVG polyline."""
    last: tuple[float, float]
    marks: list[Mark]


def trend(
    title: str,
    points: Sequence[tuple[float, float]],
    show: Callable[[float], str],
    span: tuple[float, float],
    ends: tuple[str, str],
    marks: Iterable[Mark] = (),
) -> Trend:
    """The scale starts at zero, so that noise looks small. What is not finite is at the top."""
    highest = max((value for _, value in points if math.isfinite(value)), default=0)
    top = highest * _HEADROOM or 1

    def x(moment: float) -> float:
        start, end = span
        return round(100 * (moment - start) / (end - start), 2) if end > start else 50

    spots = [(x(t), round(100 * (1 - v / top), 1) if math.isfinite(v) else 0) for t, v in points]
    line = " ".join(dict.fromkeys(f"{across:g},{down:g}" for across, down in spots))
    placed = [Mark(x(mark.at), mark.kind, mark.label) for mark in marks]
    return Trend(title, show(points[-1][1]), show(highest), ends, line, spots[-1], placed)


def in_unit(unit: str) -> Callable[[float], str]:
    return lambda value: f"{number(value)} {unit}"


def of_sustained_run(stretches: Sequence[Stretch]) -> list[Trend]:
    seconds = stretches[-1].end_s
    curves = {
        ("Latency, p50", "ms"): [(s.end_s, s.p50_ms) for s in stretches],
        ("Temperature", "°C"): [(s.end_s, s.temperature_c) for s in stretches if s.temperature_c],
    }
    return [
        trend(title, points, in_unit(unit), (0, seconds), ("0 s", f"{number(seconds)} s"))
        for (title, unit), points in curves.items()
        if points
    ]
