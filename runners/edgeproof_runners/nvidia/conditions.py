"""The other conditions that an engine is timed in, beside its first sample on an idle device."""

from collections.abc import Iterator

import numpy as np

from edgeproof_runners.base import Arrays, Job
from edgeproof_runners.nvidia.model import Model

BOTH_CORES = "both DLA cores at once"
NO_GRAPH = "The engine cannot be captured in a CUDA graph, so it was timed without one."

_EVERY_SIZE = 16  # A range of more sizes than this is timed at its ends and its powers of two.


def batches(job: Job, model: Model, sample: Arrays) -> Iterator[tuple[str, Arrays]]:
    """The sample's rows, repeated to each size that the inputs' first axis may have."""
    ranges = {
        name: (low[0], high[0])
        for name, (low, _, high) in model.hints.shapes.items()
        if low[0] < high[0]
    }
    if (
        job.times_only or model.hints.profiles or len(set(ranges.values())) != 1
    ):  # Ranges that differ are no one batch.
        return
    low, high = next(iter(ranges.values()))
    for size in range(max(low, 1), high + 1):
        if high - low < _EVERY_SIZE or size in (low, high) or size.bit_count() == 1:
            rows = {
                name: np.resize(sample[name], (size, *sample[name].shape[1:])) for name in ranges
            }
            yield f"batch {size}", sample | rows
