"""A run of minutes with no pause, which shows what heat does to a device's speed."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from edgeproof_runners.base import Job, Measurement, Runner, Stretch, Timings, Wrapper

_log = logging.getLogger(__name__)

_STRETCHES = 30
_MOST_RUNS = 1_000_000
_MARGIN = 1.1  # Clocks rise under a steady load, so the first runs are not the fastest.


class Sustaining(Wrapper):
    """Follows each timed job with one that lasts about `seconds`, or longer if it slows down."""

    def __init__(self, inner: Runner, seconds: float) -> None:
        super().__init__(inner)
        self._seconds = seconds

    def run(self, job: Job) -> Measurement:
        if job.times_only or not job.runs:
            return self.inner.run(job)
        samples = iter(job.samples)
        first = next(samples)
        brief = self.inner.run(replace(job, samples=chain([first], samples)))
        if not brief.timings:
            return brief.warned("There was no sustained run, as no real latency was measured.")
        _log.info("Running for %g s with no pause", self._seconds)
        (scratch := job.scratch / "sustained").mkdir()
        fastest_ms = max(min(_periods_ms(brief.timings)), 1e-3)
        runs = min(math.ceil(self._seconds * 1e3 * _MARGIN / fastest_ms), _MOST_RUNS)
        long = replace(job, samples=[first], scratch=scratch, runs=runs, times_only=True)
        heated = self.inner.run(replace(long, sustain_s=self._seconds))
        assert heated.timings
        return replace(brief, sustained=stretches(heated.timings, heated.temperatures_c))


def stretches(timings: Timings, temperatures_c: Sequence[float]) -> tuple[Stretch, ...]:
    """The runs followed each other, and the temperature was read at even steps meanwhile."""
    times, periods = np.asarray(timings.total_ms), np.asarray(_periods_ms(timings))
    middles = (np.cumsum(periods) - periods / 2) / periods.sum()
    parts = (middles * _STRETCHES).astype(int)
    return tuple(
        Stretch(
            round(float(periods[parts <= part].sum()) / 1e3, 3),
            float(np.median(times[parts == part])),
            _hottest(temperatures_c, part),
        )
        for part in np.unique(parts).tolist()
    )


def _periods_ms(timings: Timings) -> Sequence[float]:
    """The least time from each run to the next: its transfers may overlap the next one's work."""
    return timings.compute_ms or timings.total_ms


def _hottest(temperatures_c: Sequence[float], part: int) -> float | None:
    start, end = (len(temperatures_c) * edge // _STRETCHES for edge in (part, part + 1))
    return max(temperatures_c[start : max(end, start + 1)], default=None)
