"""Where a tensor's elements lie in memory, as a list of factors.

An index along an axis can be written in several digits, as 48 channels are 3 x 4 x 4 to a pixel
shuffle. A factor is one such digit. `[1, 48, 8, 6]` stored channels last is

    Factor(axis=2, stride=1, size=8), Factor(3, 1, 6), Factor(1, 1, 48)

Reshapes and transposes only relabel factors, so they cost nothing until an operator needs an order.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from edgeproof.graph.ir import Array


class Factor(NamedTuple):
    axis: int
    stride: int
    """What one step of this digit adds to the index along the axis."""
    size: int


Sizes = tuple[int, ...]
Order = tuple[Factor, ...]
"""Factors from the slowest in memory to the fastest."""
Grid = tuple[Order, ...]
"""An order cut into the dimensions of a stored tensor."""


def plain(shape: Sequence[int], axes: Iterable[int] | None = None) -> Order:
    """Whole axes, in logical order unless they are listed."""
    listed = range(len(shape)) if axes is None else axes
    return tuple(Factor(axis, 1, shape[axis]) for axis in listed if shape[axis] != 1)


def size(order: Order) -> int:
    return math.prod(factor.size for factor in order)


def sizes(grid: Grid) -> Sizes:
    return tuple(map(size, grid))


def merged(factors: Iterable[Factor]) -> Order:
    """The shortest spelling. Two orders are the same exactly when these are equal."""
    result: list[Factor] = []
    for factor in factors:
        if factor.size == 1:
            continue
        if result and result[-1][:2] == (factor.axis, factor.stride * factor.size):
            factor = factor._replace(size=result.pop().size * factor.size)
        result.append(factor)
    return tuple(result)


def joined(grid: Iterable[Order]) -> Order:
    return merged(chain.from_iterable(grid))


def only(order: Order, axes: Container[int]) -> Order:
    return merged(factor for factor in order if factor.axis in axes)


def without(order: Order, axes: Container[int]) -> Order:
    return merged(factor for factor in order if factor.axis not in axes)


def relabelled(order: Order, axes: Sequence[int] | dict[int, int]) -> Order:
    """The same memory, with axis `a` now called `axes[a]`."""
    return tuple(factor._replace(axis=axes[factor.axis]) for factor in order)


def reshaped(order: Order, old: Sizes, new: Sizes) -> Order | None:
    """The same memory under another shape. None if the new axes do not divide the factors."""
    flat = merged(Factor(0, f.stride * math.prod(old[f.axis + 1 :]), f.size) for f in order)
    steps = [math.prod(new[axis + 1 :]) for axis in range(len(new))]
    pieces = _cut(flat, {0: set(steps)})
    if pieces is None:
        return None
    axes = [next(a for a, step in enumerate(steps) if step <= f.stride) for f in pieces]
    return tuple(Factor(a, f.stride // steps[a], f.size) for a, f in zip(axes, pieces))


def common(first: Order, second: Order) -> tuple[Order, Order] | None:
    """Two orders of one tensor, cut into the same factors. None if their digits do not nest."""
    cuts = defaultdict(set)
    for factor in (*first, *second):
        cuts[factor.axis].add(factor.stride)
    a, b = _cut(first, cuts), _cut(second, cuts)
    return None if a is None or b is None else (a, b)


def _cut(order: Order, cuts: dict[int, set[int]]) -> Order | None:
    pieces = []
    for axis, stride, length in order:
        inside = (cut for cut in cuts[axis] if stride < cut < stride * length)
        for high, low in pairwise([stride * length, *sorted(inside, reverse=True), stride]):
            if high % low:
                return None
            pieces.append(Factor(axis, low, high // low))
    return tuple(pieces)


def split(order: Order, shape: Sequence[int]) -> Grid | None:
    """Cut an order into dimensions of the given sizes. None if they do not divide its factors."""
    pending, grid = list(reversed(order)), []
    for wanted in shape:
        group = []
        while wanted > 1:
            axis, stride, length = pending.pop()
            taken = min(wanted, length)
            if wanted % taken or length % taken:
                return None
            group.append(Factor(axis, stride * (length // taken), taken))
            if taken < length:
                pending.append(Factor(axis, stride, length // taken))
            wanted //= taken
        grid.append(tuple(group))
    return tuple(grid)


def resized(grid: Grid, dimension: int, axis: int, length: int) -> Grid:
    """The grid with one dimension holding a whole axis of a new length."""
    return (*grid[:dimension], (Factor(axis, 1, length),), *grid[dimension + 1 :])


def arranged(array: Array, grid: Grid) -> Array:
    """An array's elements as a grid stores them. It is a view wherever NumPy can make it one."""
    factors = [factor for group in grid for factor in group if factor.size != 1]
    strides = [factor.stride * array.strides[factor.axis] for factor in factors]
    digits = as_strided(array, [factor.size for factor in factors], strides, writeable=False)
    return digits.reshape(sizes(grid))
