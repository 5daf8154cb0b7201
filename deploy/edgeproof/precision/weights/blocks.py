"""4-bit weights, with one step for each block of a row."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from edgeproof.graph.ir import Array

BLOCK = 32
LOW, HIGH = -8, 7
_BLOCKS = (256, 128, 64, BLOCK)
_SHRINKS = (1.0, 0.9, 0.8)  # Clipping a block's largest weight gives the others finer steps.
_SMALLEST_STEP = 2.0**-14
_PEAK_CODES = (8, 7, *range(15, 8, -1), 6, 5, 4)
_TOLERANCE = 0.02
"""Of a step. A source in half precision rounds each product of a code and a step."""


@dataclass(frozen=True)
class Blocks:
    """weights = (codes + shifts) * steps"""

    codes: Array
    steps: Array
    shifts: Array
    """Zero, unless the grid is not symmetric."""

    @property
    def size(self) -> int:
        return self.codes.shape[1] // self.steps.shape[1]


def best_steps(weights: Array, importance: Array) -> Array:
    """One for each weight. `importance` is each input's mean square."""
    blocks = weights.reshape(len(weights), -1, BLOCK)
    whole = np.maximum(blocks.max(-1, keepdims=True) / HIGH, blocks.min(-1, keepdims=True) / LOW)
    # CPU kernels hold a step in bfloat16 and GPUs in float16, so it is made exact in both.
    tried = [
        np.maximum(whole * shrink, _SMALLEST_STEP).astype(ml_dtypes.bfloat16).astype(np.float32)
        for shrink in _SHRINKS
    ]
    weighting = importance.reshape(-1, BLOCK).astype(np.float32)
    errors = [
        np.einsum("nbk,bk->nb", np.square(blocks - rounded(blocks, steps)), weighting)
        for steps in tried
    ]
    return np.choose(np.argmin(errors, axis=0), [s[..., 0] for s in tried]).repeat(BLOCK, axis=1)


def rounded(weights: Array, steps: Array) -> Array:
    return np.rint(weights / steps).clip(LOW, HIGH) * steps


def on_a_grid(weights: Array) -> Blocks | None:
    """The grid on which the weights already lie, if they do.

    It is read from the values, so it outlasts every pass that scales, cuts or transposes them.
    """
    for size in _BLOCKS:
        may_fit = weights.shape[1] % size == 0 and _fitted(weights[:1], size)
        if may_fit and (found := _fitted(weights, size)):
            return found
    return None


def _fitted(weights: Array, size: int) -> Blocks | None:
    blocks = np.ascontiguousarray(weights, np.float32).reshape(-1, size)
    tops, bottoms = blocks.max(1, keepdims=True), blocks.min(1, keepdims=True)
    peaks = np.maximum(tops, -bottoms)
    steps, left = np.ones_like(peaks), np.flatnonzero(peaks)
    for peak_code in _PEAK_CODES:
        tried = peaks[left] / peak_code
        codes = blocks[left] / tried
        fits = np.abs(codes - np.rint(codes)).max(1, initial=0) <= _TOLERANCE
        fits &= np.rint((tops[left] - bottoms[left]) / tried)[:, 0] <= HIGH - LOW
        if peak_code == -LOW:  # A block of even codes has a symmetric grid too, with half as many.
            fits &= (np.rint(tops[left] / tried)[:, 0] <= HIGH) | (np.rint(codes) % 2).any(1)
        steps[left[fits]], left = tried[fits], left[~fits]
    if left.size:
        return None
    shifts = np.maximum(np.rint(tops / steps) - HIGH, 0) + np.minimum(
        np.rint(bottoms / steps) - LOW, 0
    )
    codes = (np.rint(blocks / steps) - shifts).astype(np.int8).reshape(weights.shape)
    return Blocks(codes, *(each.reshape(len(weights), -1) for each in (steps, shifts)))
