"""Whether one series of measurements is really larger than another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

CONFIDENCE = 0.95

Status = Literal["fail", "warn", "not checked", "pass", "better"]


@dataclass(frozen=True)
class Thresholds:
    """Growth as a share of the base: 0.15 is +15 %."""

    warn: float = 0.15
    fail: float = 0.30


@dataclass(frozen=True)
class Change:
    """Growth as a share of the base, with its confidence interval."""

    estimate: float
    low: float
    high: float

    def status(self, limits: Thresholds) -> Status:
        if self.estimate >= min(limits.warn, limits.fail):
            if self.low <= 0:
                return "not checked"  # It looks worse, but noise could explain that.
            return "fail" if self.estimate >= limits.fail else "warn"
        return "better" if self.estimate <= -limits.warn and self.high < 0 else "pass"

    def is_settled(self, limits: Thresholds) -> bool:
        """Whether every value in the interval tells the same story."""
        return not any(self.low < limit <= self.high for limit in (limits.warn, limits.fail))


def exact_change(base: float, new: float) -> Change:
    growth = new / base - 1 if base else math.inf if new else 0.0
    return Change(growth, growth, growth)


def paired_change(base: Sequence[float], new: Sequence[float]) -> Change:
    """The median ratio over rounds, with the sign test's interval.

    Runs within a round share its heat and load, so the round is the unit of evidence. Pairing
    cancels drift, and ranks assume nothing of the noise, so a stalled round does no harm.
    """
    growths = sorted(exact_change(a, b).estimate for a, b in zip(base, new))
    outside = _ranks_outside(len(growths))
    if outside is None:
        return Change(float(np.median(growths)), -1, math.inf)
    return Change(float(np.median(growths)), growths[outside], growths[-1 - outside])


def as_rounds(samples: Sequence[float], count: int) -> list[float]:
    """One run's samples as the medians of consecutive blocks."""
    return [float(np.median(block)) for block in np.array_split(samples, count)]


def _ranks_outside(count: int) -> int | None:
    """How many values to drop from each end; None if even the whole range is too little."""
    outside, tail = None, 0
    for rank in range(count // 2):
        tail += math.comb(count, rank)
        if 2 * tail / 2**count > 1 - CONFIDENCE:
            break
        outside = rank
    return outside
