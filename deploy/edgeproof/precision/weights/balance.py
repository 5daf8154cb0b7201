"""Activation-aware scales: x @ Wᵀ is (x / s) @ (W * s)ᵀ, for any factor s on each input.

A few of a transformer's channels are a hundred times louder than the rest. Their weights deserve
finer steps (AWQ), and a CPU kernel, which rounds each row of x to 8 bits, loses the other channels
under them (SmoothQuant). The factors are powers of two, so they round nothing themselves.
"""

from collections.abc import Sequence

import numpy as np

from edgeproof.graph.ir import Array
from edgeproof.precision.weights.blocks import BLOCK, HIGH
from edgeproof.precision.weights.channels import LEVELS
from edgeproof.precision.weights.statistics import Inputs

_STRENGTHS = (0.25, 0.5, 0.75)
_EXPONENTS = (-2, 8)
_WORTH_IT = 0.8  # The share of the squared error that may be left.
_ROWS = 96


def balancing(inputs: Inputs, weights: Sequence[Array], *, in_blocks: bool) -> Array | None:
    """The factors for the products that read the same inputs, if they gain enough."""
    loudness = np.sqrt(inputs.squares)
    if not (typical := np.median(loudness)):
        return None
    some = np.concatenate([w[:: -(-len(w) // _ROWS)] for w in weights]).astype(np.float32)
    octaves = np.log2(np.maximum(loudness / typical, 2.0**-16))
    tried = [np.exp2(np.rint(octaves * s).clip(*_EXPONENTS), dtype=np.float32) for s in _STRENGTHS]
    errors = [_error(inputs, some, factors, in_blocks) for factors in tried]
    plain = _error(inputs, some, np.ones_like(tried[0]), in_blocks)
    return tried[int(np.argmin(errors))] if min(errors) < _WORTH_IT * plain else None


def _error(inputs: Inputs, weights: Array, factors: Array, in_blocks: bool) -> float:
    """In proportion to a product's squared error, where each rounding's is even over its step."""
    x, w = inputs.rows / factors, weights * factors
    block, levels = (BLOCK, HIGH) if in_blocks else (len(factors), LEVELS)
    steps = np.abs(w).reshape(len(w), -1, block).max(-1) / levels
    energy = (inputs.squares / inputs.count / np.square(factors)).reshape(-1, block).sum(-1)
    of_inputs = np.square(np.ptp(x, axis=1) / 255).mean() * np.square(w).sum()
    return float((np.square(steps) @ energy).sum() + of_inputs)
