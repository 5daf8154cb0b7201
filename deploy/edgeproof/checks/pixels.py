"""Samples for a converted model that takes whole pixels, where its source takes real numbers."""

from collections.abc import Iterable, Iterator

import numpy as np

from edgeproof.checks.metrics import Array
from edgeproof.errors import Finding
from edgeproof.graph.ports import Port
from edgeproof_runners.base import Arrays

_FEWEST_LEVELS = 16


def as_seen(sample: Arrays, ports: Iterable[Port]) -> Arrays:
    """A sample rounded as the app's picture would be. One that rounding ruins stays as it is."""
    pixels = [p for p in ports if p.normalization and not _is_ruined(_levels(p, sample[p.name]))]
    return sample | {port.name: port.decode(port.encode(sample[port.name])) for port in pixels}


def ruined_inputs(sample: Arrays, ports: Iterable[Port]) -> Iterator[Finding]:
    for port in ports:
        if port.normalization and _is_ruined(levels := _levels(port, sample[port.name])):
            yield Finding(
                port.name,
                "input",
                f"as pixels its sample spans only {levels.min():.2g} to {levels.max():.2g} of 255, "
                "so rounding it to uint8 ruins it",
                "Set `scale`, `mean` and `std` as the source was trained, such as `scale: 255`.",
            )


def _levels(port: Port, array: Array) -> Array:
    assert port.normalization
    factor, offset = port.normalization.affine(port.channel_axis, array.ndim)
    return (array - offset) / factor


def _is_ruined(levels: Array) -> bool:
    if not levels.size or levels.max() >= _FEWEST_LEVELS:
        return False
    return not np.allclose(levels, np.rint(levels), 0, 0.01)
