"""Seeded random samples, for a run that was given none."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeproof.errors import InputError
from edgeproof.samples.slots import Slot
from edgeproof.samples.stream import Samples
from edgeproof_runners.base import Arrays

COUNT = 2  # The fewest that show whether an output follows its input.


def random_samples(slots: Mapping[str, Slot]) -> Samples:
    def read(index: int) -> Arrays:
        generator = np.random.default_rng(index)
        return {name: _draw(slot, generator) for name, slot in slots.items()}

    return Samples(f"{COUNT} seeded random samples", [f"random {i}" for i in range(COUNT)], read)


def _draw(slot: Slot, generator: np.random.Generator) -> NDArray[Any]:
    shape = _shape(slot)
    if len(shape) >= 3 and slot.takes_pixels:
        return slot.normalize(generator.integers(0, 256, shape))
    if "float" in slot.dtype.name:
        return np.asarray(generator.standard_normal(shape), slot.dtype)
    if slot.dtype in (np.int8, np.uint8):
        return np.asarray(generator.integers(0, 256, shape)).astype(slot.dtype)
    # Wider integers are indices or masks, for which only 0 and 1 are sure to be valid.
    return np.asarray(generator.integers(0, 2, shape), slot.dtype)


def _shape(slot: Slot) -> tuple[int, ...]:
    if shape := slot.options.shape or slot.options.max_shape:
        return shape
    if slot.dims is None or slot.depth or not all(isinstance(d, int) for d in slot.dims[1:]):
        raise InputError(
            f'input "{slot.name}" has no fixed shape, so no random sample can be made for it. '
            f"Give samples with --inputs, or set inputs.{slot.name}.shape in a profile."
        )
    return tuple(size if isinstance(size, int) else 1 for size in slot.dims)
