"""What half precision can hold."""

import numpy as np

from edgeproof.graph.ir import Array

LARGEST_HALF = 65504
SMALLEST_HALF = 2.0**-14
"""GPUs may flush anything smaller to zero."""


def peak(array: Array) -> float:
    """The largest finite magnitude."""
    largest = max(-array.min(initial=0), array.max(initial=0))
    return float(largest) if np.isfinite(largest) else peak(array[np.isfinite(array)])


def overflows(data: Array | None) -> bool:
    """Whether there are values, and half precision would make a finite one infinite."""
    return data is not None and data.dtype.kind == "f" and peak(data) > LARGEST_HALF
