"""Where a series of measurements moved to another level, and stayed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

_BEFORE, _AFTER = 9, 3
_DEVIATIONS = 5


@dataclass(frozen=True)
class Step:
    index: int
    """The first measurement at the new level."""
    before: float
    after: float


def find_steps(
    values: Sequence[float], ratio: float, *, floor: float = 0, noisy: bool = False
) -> Iterator[Step]:
    """The levels differ by `ratio`, and the higher is above `floor`.

    In a noisy series, the next measurements must agree, as far as there are any, and lie outside
    the scatter of those before. So one slow run is a step only for as long as it is the latest.
    """
    start = 0
    for index in range(1, len(values)):
        earlier = values[max(start, index - _BEFORE) : index]
        level = median(earlier)
        if not _differ(level, values[index], ratio, floor):
            continue
        later = values[index : index + (_AFTER if noisy else 1)]
        scatter = median(abs(value - level) for value in earlier) if math.isfinite(level) else 0
        if all(
            _differ(level, value, ratio, floor)
            and (value > level) == (later[0] > level)
            and (not noisy or abs(value - level) > _DEVIATIONS * scatter)
            for value in later
        ):
            yield Step(index, level, median(later))
            start = index


def _differ(a: float, b: float, ratio: float, floor: float) -> bool:
    return a != b and max(a, b) > floor and max(a, b) >= ratio * min(a, b)
