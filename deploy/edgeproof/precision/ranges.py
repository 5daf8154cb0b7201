"""The range of a stream of tensors, and where to clip it for int8."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeproof.graph.half import LARGEST_HALF
from edgeproof.profile.base import CalibrationMethod

PERCENTILE = 99.999

# A float32's top 16 bits number 128 bins an octave. No range need be known before counting.
_FIRST_BIN, _LAST_BIN = np.array([2**-24, 2**16], np.float32).view(np.uint32) >> 16
_EDGES = (np.arange(_FIRST_BIN, _LAST_BIN + 2, dtype=np.uint32) << 16).view(np.float32)
_LINEAR_BINS, _LEVELS = 2048, 128


@dataclass(frozen=True)
class Range:
    """It always holds zero, which padding needs."""

    low: float = 0.0
    high: float = 0.0
    small: float = field(default=math.inf, compare=False)
    """A tenth of the values that are not zero lie below this magnitude."""

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def suits_int8(self) -> bool:
        """A tensor that was always zero gives no scale, and a mask's would erase all else."""
        return 0 < self.magnitude <= LARGEST_HALF

    @property
    def is_too_wide(self) -> bool:
        """Whether 256 even steps would round a good share of the values to zero."""
        return self.is_lost_in(self)

    def is_lost_in(self, shared: Range) -> bool:
        return self.small < (shared.high - shared.low) / 512

    def __or__(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))


class Observer:
    """Sees one tensor for each sample, in a fixed amount of memory."""

    def __init__(self, method: CalibrationMethod) -> None:
        self._method = method
        self._seen = Range()
        self._counts = np.zeros(len(_EDGES) - 1, np.int64)

    def add(self, array: NDArray[Any]) -> None:
        low, high = float(array.min(initial=0)), float(array.max(initial=0))
        self._seen |= Range(-np.inf, np.inf) if np.isnan(low) else Range(low, high)
        bins = np.abs(array, dtype=np.float32).ravel().view(np.uint32) >> 16
        # Zeros fall below the first bin: they are exact at any scale.
        self._counts += np.bincount(bins, minlength=_LAST_BIN + 1)[_FIRST_BIN : _LAST_BIN + 1]

    def range(self) -> Range:
        if not (self._counts.any() and self._seen.suits_int8):
            return self._seen
        below = np.concatenate([[0], np.cumsum(self._counts)])
        limit = self._seen.magnitude
        if self._method == "percentile":
            limit = _percentile(below, PERCENTILE)
        elif self._method == "entropy":
            edges = np.linspace(0, limit, _LINEAR_BINS + 1)
            linear = np.diff(np.interp(edges[:-1], _EDGES, below), append=below[-1])
            candidates = range(_LEVELS, _LINEAR_BINS + 1, _LEVELS // 8)
            limit = float(edges[min(reversed(candidates), key=lambda n: _divergence(linear, n))])
        low, high = max(self._seen.low, -limit), min(self._seen.high, limit)
        return Range(low, high, _percentile(below, 10))


def _percentile(below: NDArray[Any], percent: float) -> float:
    return float(_EDGES[np.searchsorted(below, below[-1] * percent / 100)])


def _divergence(counts: NDArray[Any], kept: int) -> float:
    """The Kullback-Leibler divergence that clipping at a bin and rounding to 128 levels cause."""
    clipped = counts[:kept].copy()
    clipped[-1] += counts[kept:].sum()
    used = clipped > 0
    level = (np.arange(kept) * _LEVELS // kept)[used]
    rounded = np.bincount(level, counts[:kept][used])[level] / np.bincount(level)[level]
    # Both are shares of all the values, so that what is clipped counts as lost.
    p, q = clipped[used] / counts.sum(), np.maximum(rounded / counts.sum(), 1e-12)
    return float(np.sum(p * np.log(p / q)))
