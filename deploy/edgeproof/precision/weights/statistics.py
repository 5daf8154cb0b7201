"""What the inputs of the products look like on the calibration samples."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from edgeproof.graph.ir import Array, Graph, Value
from edgeproof.precision.activations import Probe
from edgeproof_runners.base import Arrays

_KEPT_ROWS = 128
_GRAM_BYTES = 768 << 20
_LOUDEST = 3  # Times the median. A first token can be a thousand times larger, and drown the rest.


class Inputs:
    """The rows that enter one or more products."""

    def __init__(self, width: int, *, with_gram: bool) -> None:
        self.count = 0
        self.squares = np.zeros(width)
        self.gram = np.zeros((width, width), np.float32) if with_gram else None
        self.rows = np.empty((0, width), np.float32)
        """A few, spread over the first samples."""

    def add(self, array: Array) -> None:
        rows = array.reshape(-1, array.shape[-1]).astype(np.float32, copy=False)
        rows = rows[np.isfinite(rows).all(1)]
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        if norms.any():
            most = _LOUDEST * np.median(norms[norms > 0])
            rows = rows * (most / np.maximum(norms, most))
            self.count += len(rows)
            self.squares += np.square(rows).sum(0)
            if self.gram is not None:
                self.gram += rows.T @ rows
            spread = rows[:: -(-len(rows) // _KEPT_ROWS)]
            self.rows = np.concatenate([self.rows, spread])[:_KEPT_ROWS]


def observed(
    graph: Graph, values: Sequence[Value], samples: Iterable[Arrays], *, with_gram: bool
) -> Iterator[tuple[Value, Inputs]]:
    """A large model takes several passes over the samples, as its Gram matrices outgrow memory."""
    left = list(values)
    while left:
        sizes = np.cumsum([4 * x.shape[-1] ** 2 * with_gram for x in left])
        count = max(int(np.searchsorted(sizes, _GRAM_BYTES)), 1)
        seen = {x: Inputs(x.shape[-1], with_gram=with_gram) for x in left[:count]}
        probe = Probe(graph, seen)
        for sample in samples:
            for value, array in probe.run(sample):
                seen[value].add(array)
        del probe
        yield from ((x, seen.pop(x)) for x in left[:count])
        left = left[count:]
