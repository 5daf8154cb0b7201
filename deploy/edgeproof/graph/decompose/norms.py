"""Normalizations. A variance is always the mean of squared deviations, which cannot cancel."""

import math
from collections.abc import Sequence

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import Window
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import (
    along,
    choice,
    plus,
    reshape_like,
    size,
    taps,
    times,
    total,
)
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.half import SMALLEST_HALF
from edgeproof.graph.ir import Value


def _standardize(site: Site, x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """The normalized values, the mean and the reciprocal of the deviation."""
    mean = ops.reduce("Mean", x, axes)
    y, inverse = _divide_by_rms(site, x - mean, axes, epsilon)
    return [y, mean, inverse]


def _divide_by_rms(site: Site, x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """x / sqrt(mean(x²) + epsilon), and the factor itself."""
    if not site.half:
        inverse = _inverse_root(ops.reduce("Mean", x * x, axes) + epsilon)
        return [x * inverse, inverse]
    unit, peak, mean = unit_mean_square(x, list(axes), epsilon)
    inverse = _inverse_root(mean)
    return [unit * inverse, inverse / peak]


def _inverse_root(x: Value) -> Value:
    return op("Reciprocal", op("Sqrt", x))


def _widened(x: Value) -> Value:
    """Statistics are taken in float32 at least."""
    return ops.cast(x, np.float32) if x.dtype.itemsize < 4 else x


def _per_channel(y: Value, scale: Value, bias: Value) -> Value:
    return plus(times(y, along(scale, 1, y.rank)), along(bias, 1, y.rank))


@decomposes("LayerNormalization")
def layer_norm(
    site: Site,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    y, *statistics = _standardize(site, _widened(x), range(axis % x.rank, x.rank), epsilon)
    stashed = [ops.cast(new, old.dtype) for new, old in zip(statistics, site.node.outputs[1:])]
    return [plus(times(ops.cast(y, x.dtype), scale), bias), *stashed]


@decomposes("RMSNormalization")
def rms_norm(
    site: Site,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    y = _divide_by_rms(site, _widened(x), range(axis % x.rank, x.rank), epsilon)[0]
    return times(ops.cast(y, scale.dtype), scale)


@decomposes("InstanceNormalization")
def instance_norm(
    site: Site, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    y = _standardize(site, _widened(x), range(2, x.rank), epsilon)[0]
    return _per_channel(ops.cast(y, x.dtype), scale, bias)


@decomposes("GroupNormalization")
def group_norm(
    site: Site,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    grouped = op("Reshape", _widened(x), [0, num_groups, -1])
    y = reshape_like(_standardize(site, grouped, [2], epsilon)[0], x)
    return _per_channel(ops.cast(y, x.dtype), scale, bias)


@decomposes("BatchNormalization")
def batch_norm(
    site: Site,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Value] | None:
    scale, bias, mean, variance = (ops.cast(v, x.dtype) for v in (scale, bias, mean, variance))
    if not training_mode:
        factor = ops.cast(_widened(scale) / op("Sqrt", _widened(variance) + epsilon), x.dtype)
        return [_per_channel(x, factor, bias - mean * factor)] if site.count == 1 else None
    axes = [0, *range(2, x.rank)]
    y, center, _ = _standardize(site, x, axes, epsilon)
    spread = ops.reduce("Mean", (x - center) * (x - center), axes)
    running = [
        old * momentum + ops.reshape(new, [-1]) * (1 - momentum)
        for old, new in ((mean, center), (variance, spread))
    ]
    return [_per_channel(y, scale, bias), *running]


@decomposes("MeanVarianceNormalization")
def mean_variance_norm(
    site: Site, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    over = list(axes or range(x.rank))
    deviation = _widened(x) - ops.reduce("Mean", _widened(x), over)
    if site.half:
        _, peak, mean = unit_mean_square(deviation, over, 0)
        spread = op("Sqrt", mean) * peak
    else:
        spread = op("Sqrt", ops.reduce("Mean", deviation * deviation, over))
    return ops.cast(deviation / (spread + epsilon), x.dtype)


@decomposes("LpNormalization")
def lp_norm(site: Site, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    choice("p", p, (1, 2))
    floor = SMALLEST_HALF if site.half else float(np.finfo(x.dtype).tiny)  # Zeros stay zeros.
    return x / op("Max", op(f"ReduceL{p}", x, [axis]), floor)


@decomposes("LRN")
def local_response_norm(
    _: Site, x: Value, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, **window: int
) -> Value:
    width, channels = window["size"], size(x, 1)
    neighbours = Window(channels, channels, width, 1, 1, (width - 1) // 2, width // 2)
    # Scaling one factor of the square first keeps it within half precision's range.
    energy = total(taps(x * (alpha / width) * x, 1, neighbours))
    return x * op("Pow", energy + bias, -beta)


def unit_mean_square(x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`unit`, `peak` and `m`, where x = unit * peak and mean(x²) + epsilon = m * peak².

    A square overflows from 256 up and vanishes below 0.008, so x is divided by its largest
    magnitude first. The root of epsilon is a floor on that, and is divided likewise.
    """
    floor = max(math.sqrt(epsilon), SMALLEST_HALF)
    peak = op("Max", ops.reduce("Max", op("Abs", x), axes), floor)
    unit, slack = x / peak, floor / peak
    return unit, peak, ops.reduce("Mean", unit * unit, axes) + slack * slack
