"""Each job's figures over time, with its steps and its changes of software."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import PurePath

from edgeproof.errors import plural
from edgeproof.lab.comparison import percent
from edgeproof.lab.history.steps import Step, find_steps
from edgeproof.lab.history.store import Point
from edgeproof.lab.statistics import Thresholds, exact_change
from edgeproof.report.html import render_page
from edgeproof.report.text import number, size
from edgeproof.report.trends import Mark, Trend, in_unit, trend

_EVENTS_LISTED, _WARNINGS_LISTED = 4, 5
_PLACES = {"device": "", "host": ", on the host", "host-cpu": ", on the host's CPU"}


@dataclass(frozen=True)
class _Figure:
    title: str
    show: Callable[[float], str]
    ratio: float
    """The least that makes a step."""
    floor: float = 0
    noisy: bool = False


_TIMED = 1 + Thresholds.warn
_FIGURES = {
    "latency": _Figure("Latency, p50", in_unit("ms"), _TIMED, noisy=True),
    "sustained": _Figure("Sustained latency", in_unit("ms"), _TIMED, noisy=True),
    "error": _Figure("Error", lambda error: f"{error:.2g}", 2, floor=1e-5),
    "size": _Figure("Size", size, 1.05),
    "placement": _Figure("Fallback nodes", number, 1),
    "energy": _Figure("Energy", in_unit("mJ"), _TIMED, noisy=True),
}


@dataclass(frozen=True)
class Job:
    name: str
    verdict: str
    caption: str
    trends: list[Trend]
    events: list[Mark]
    """Newest first."""
    worse: list[str]
    """The figures whose latest step was upwards."""
    worsened_at: float


def jobs_of(points: Sequence[Point]) -> list[Job]:
    """Those that fail now come first, and then those that got worse most lately."""
    jobs = [_job(name, series) for name, series in _series(points)]
    return sorted(jobs, key=lambda job: (job.verdict != "failed", -job.worsened_at, job.name))


def tally(points: Sequence[Point], jobs: Sequence[Job]) -> str:
    return f"{plural(len(points), 'report')} of {plural(len(jobs), 'job')}"


def left_out(unread: Sequence[str]) -> list[str]:
    more = len(unread) - _WARNINGS_LISTED
    lines = [f"Left out: {line}" for line in unread[:_WARNINGS_LISTED]]
    return lines + [f"Left out: {plural(more, 'more file')}"] * (more > 0)


def to_page(jobs: Sequence[Job], heading: str, warnings: Sequence[str]) -> bytes:
    return render_page(
        "history.html", jobs=jobs, tally=heading, warnings=warnings, listed=_EVENTS_LISTED
    )


def _series(points: Sequence[Point]) -> Iterator[tuple[str, list[Point]]]:
    """A job is known by its profile's name, so that its line survives a move to another folder."""
    groups: dict[tuple[str, str], list[Point]] = {}
    for point in points:
        place = _PLACES.get(point.on or "", ", converted only")
        where = "-".join(dict.fromkeys((point.target, point.device))) + place
        groups.setdefault((PurePath(point.job).stem, where), []).append(point)
    for (stem, where), group in groups.items():
        if _are_namesakes(group):
            for path in dict.fromkeys(point.job for point in group):
                yield f"{path}: {where}", [point for point in group if point.job == path]
        else:
            yield f"{stem}: {where}", group


def _are_namesakes(points: Sequence[Point]) -> bool:
    """Whether profiles of one name were in use side by side: in one run, or by turns."""
    turns = Counter(path for path, _ in groupby(point.job for point in points))
    runs = Counter(batch for batch, _ in {(p.batch, p.job) for p in points if p.batch})
    return max(turns.values()) > 1 or max(runs.values(), default=0) > 1


def _job(name: str, points: Sequence[Point]) -> Job:
    moments = _moments(points)
    span, ends = (moments[0], moments[-1]), (_date(points[0]), _date(points[-1]))
    events = list(_software_changes(points, moments))
    shared = events + [
        Mark(moment, "failed", f"{_when(point)}: failed")
        for moment, point in zip(moments, points)
        if point.verdict == "failed"
    ]
    trends, worse = [], {}
    for key, figure in _FIGURES.items():
        having = [(moment, p) for moment, p in zip(moments, points) if key in p.figures]
        values = [point.figures[key] for _, point in having]
        steps = find_steps(values, figure.ratio, floor=figure.floor, noisy=figure.noisy)
        marks = [_step_mark(figure, step, *having[step.index]) for step in steps]
        if having:
            curve = [(moment, value) for (moment, _), value in zip(having, values)]
            trends.append(trend(figure.title, curve, figure.show, span, ends, shared + marks))
        if marks and marks[-1].kind == "worse":
            worse[figure.title] = marks[-1].at
        events += marks
    last = points[-1]
    caption = f"{plural(len(points), 'run')}. The latest: {_when(last)}, in {last.precision}."
    events.sort(key=lambda mark: -mark.at)
    at = max(worse.values(), default=0)
    return Job(name, last.verdict, caption, trends, events, list(worse), at)


def _moments(points: Sequence[Point]) -> list[float]:
    """Reports of one second are spread over it."""
    moments = []
    for time, group in groupby(point.time for point in points):
        count = len(list(group))
        moments += [time.timestamp() + i / count for i in range(count)]
    return moments


def _software_changes(points: Sequence[Point], moments: Sequence[float]) -> Iterator[Mark]:
    for moment, (old, new) in zip(moments[1:], pairwise(points)):
        changes = [
            f"{name} {old.software[name]} → {version}"
            for name, version in new.software.items()
            if old.software.get(name, version) != version
        ]
        if changes:
            yield Mark(moment, "software", f"{_when(new)}: software changed: {'; '.join(changes)}")


def _step_mark(figure: _Figure, step: Step, moment: float, point: Point) -> Mark:
    change = f"{figure.show(step.before)} → {figure.show(step.after)}"
    if step.before:
        change += f" ({percent(exact_change(step.before, step.after).estimate)})"
    label = f"{_when(point)}: a step in {figure.title.lower()}: {change}"
    return Mark(moment, "worse" if step.after > step.before else "better", label)


def _date(point: Point) -> str:
    return point.time.isoformat(" ", "minutes")[:16]


def _when(point: Point) -> str:
    digits, dash, dirty = point.commit.partition("-")
    return _date(point) + (f" at {digits[:10]}{dash}{dirty}" if digits else "")
