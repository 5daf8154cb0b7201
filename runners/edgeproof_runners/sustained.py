"""A run of minutes with no pause, which shows what heat does to a device's speed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_STRETCHES = 30


@dataclass(frozen=True)
class Stretch:
    """One of the equal parts of a sustained run."""

    end_s: float
    p50_ms: float
    temperature_c: float | None = None
    """The highest of any sensor, where the device gives one."""


def runs_to_fill(seconds: float, times_ms: Sequence[float]) -> int:
    """Enough runs to last that long, even at the best speed seen so far."""
    return math.ceil(seconds * 1e3 / max(min(times_ms), 0.01))


def stretches(
    times_ms: Sequence[float], temperatures_c: Sequence[float], seconds: float
) -> tuple[Stretch, ...]:
    """The runs followed each other for `seconds`, and the temperature was read at even steps."""
    times = np.asarray(times_ms)
    middles = (np.cumsum(times) - times / 2) / times.sum()
    parts = (middles * _STRETCHES).astype(int)
    return tuple(
        Stretch(
            round(seconds * (part + 1) / _STRETCHES, 3),
            float(np.median(times[parts == part])),
            _hottest(temperatures_c, part),
        )
        for part in np.unique(parts).tolist()
    )


def _hottest(temperatures_c: Sequence[float], part: int) -> float | None:
    start, end = (len(temperatures_c) * edge // _STRETCHES for edge in (part, part + 1))
    return max(temperatures_c[start : max(end, start + 1)], default=None)
