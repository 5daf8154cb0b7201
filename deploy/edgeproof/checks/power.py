"""Power, energy and the speed that heat leaves, worked out from what a device reported."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from edgeproof_runners.base import Stretch


def watts(state: Mapping[str, Any]) -> float | None:
    """What the whole board drew, on average, while the model was timed."""
    power = state.get("power_w")
    return float(power) if isinstance(power, int | float) and power > 0 else None


def energy_mj(state: Mapping[str, Any], times_ms: Sequence[float]) -> float | None:
    """For one inference. What the board draws when it is idle is part of it."""
    power = watts(state)
    return power * fmean(times_ms) if power and times_ms else None


def sustained_p50_ms(stretches: Sequence[Stretch]) -> float | None:
    return max((stretch.p50_ms for stretch in stretches), default=None)
