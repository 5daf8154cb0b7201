"""Fourier transforms as matrix products. A complex number is a pair on the last axis."""

import math

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import along, flip, size, swap_last, times
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Array, Value, constant

_ONE_MATRIX = 512
"""A longer transform is split into two shorter ones, if its length has a factor."""
_LARGEST_MATRIX = 4096


def _turns(rows: int, columns: int, length: int, sign: int) -> Array:
    return np.exp(sign * 2j * np.pi / length * (np.outer(range(rows), range(columns)) % length))


def _matrix(length: int, parts: int, bins: int, sign: int) -> Array:
    """[length, parts, bins, 2]: what each real and imaginary entry adds to each result."""
    turned = _turns(length, bins, length, sign)[:, None] * np.array([1, 1j])[:parts, None]
    return np.stack([turned.real, turned.imag], -1)


def _transform(x: Value, bins: int, sign: int) -> Value:
    """[..., length, 1 or 2] -> [..., bins, 2]"""
    length, parts, same = size(x, -2), size(x, -1), [0] * (x.rank - 2)
    short = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= _ONE_MATRIX or short == 1:
        if length > _LARGEST_MATRIX:
            raise Unsupported(
                f"its length has the prime factor {length}; the limit is {_LARGEST_MATRIX}",
                "Pad the signal to a rounder length.",
            )
        matrix = _matrix(length, parts, bins, sign).reshape(length * parts, -1)
        return op("Reshape", op("Reshape", x, [*same, length * parts]) @ matrix, [*same, bins, 2])
    # Cooley and Tukey: transform the columns of a rectangle, turn them, then transform its rows.
    long = length // short
    columns = ops.move_axis(op("Reshape", x, [*same, short, long, parts]), -3, -2)
    y, turns = _transform(columns, short, sign), _turns(long, short, length, sign)[..., None]
    y = y * turns.real + flip(y, -1) * (turns.imag * [-1, 1])
    y = ops.move_axis(_transform(ops.move_axis(y, -3, -2), long, sign), -3, -2)
    return ops.select(op("Reshape", y, [*same, length, 2]), {-2: range(bins)})


def _fitted(x: Value, length: int) -> Value:
    x = ops.select(x, {-2: range(min(length, size(x, -2)))})
    return ops.pad(x, {-2: (0, length - size(x, -2))})


@decomposes("DFT")
def dft(
    _: Site,
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    over = axis.ints()[0] if axis else -2
    x, to_real = ops.move_axis(x, over, -2), inverse and onesided
    given = size(x, -2)
    length = dft_length.ints()[0] if dft_length else 2 * (given - 1) if to_real else given
    half = length // 2 + 1
    if to_real:  # A bin that stands for its mirror image too counts twice.
        counts = np.where(2 * np.arange(half) % length, 2, 1)
        x = _fitted(x, half) * (counts[:, None] / length)
        y = ops.select(_transform(_fitted(x, length), length, 1), {-1: range(1)})
    elif inverse:
        y = _transform(_fitted(x, length) * (1 / length), length, 1)
    else:
        y = _transform(_fitted(x, length), half if onesided else length, -1)
    return ops.move_axis(y, -2, over)


@decomposes("STFT")
def stft(
    _: Site,
    x: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """Short frames take one strided convolution, whose filters are the windowed waves."""
    length = frame_length.ints()[0] if frame_length else size(window or x, 0 if window else 1)
    hop, bins = frame_step.ints()[0], length // 2 + 1 if onesided else length
    if length <= _ONE_MATRIX:
        waves = _matrix(length, size(x, 2), bins, -1).reshape(length, -1, 2 * bins).T
        filters = times(constant(waves, x.dtype), window)
        y = op("Conv", swap_last(x), filters, strides=[hop])
        return op("Reshape", swap_last(y), [0, 0, bins, 2])
    frames = np.arange(0, size(x, 1) - length + 1, hop)[:, None] + np.arange(length)
    return _transform(
        times(op("Gather", x, frames, axis=1), window and along(window, 2, 4)), bins, -1
    )
