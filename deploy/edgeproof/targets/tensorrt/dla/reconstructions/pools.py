"""Large windows and reductions, as chains of small pools."""

import math
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import Window, reduced_axes, windows
from edgeproof.graph.build import op
from edgeproof.graph.ir import Value, constant
from edgeproof.targets.tensorrt.dla.grids import CHANNELS
from edgeproof.targets.tensorrt.dla.reconstructions.arithmetic import negated, number
from edgeproof.targets.tensorrt.dla.reconstructions.movement import HEIGHT, mixed
from edgeproof.targets.tensorrt.dla.reconstructions.table import Site, reconstructs, require
from edgeproof.targets.tensorrt.dla.rules import FLAT, objection, window_attributes
from edgeproof.targets.tensorrt.dla.shuffles import largest_divisor


@reconstructs("MaxPool")
def max_pool(site: Site, x: Value, **_: Any) -> Value:
    return _pooled(site, x, windows(site.node), "MaxPool")


@reconstructs("AveragePool")
def average_pool(site: Site, x: Value, **attrs: Any) -> Value:
    """The DLA counts every place in a window. Pooling ones shows what that has to be mended by."""
    moves, ones = windows(site.node), constant(np.ones((1, 1, *x.shape[2:]), np.float32))
    wanted = op("AveragePool", ones, **attrs).known()
    factor = wanted / _pooled(site, ones, moves, "AveragePool").known()
    y = _pooled(site, x, moves, "AveragePool")
    if not np.allclose(factor, factor.flat[0], rtol=1e-6, atol=0):
        return site.op("Mul", y, constant(factor, x.dtype))
    return _scaled(site, y, factor.flat[0])


def _scaled(site: Site, x: Value, factor: float) -> Value:
    return x if math.isclose(factor, 1, rel_tol=1e-6) else site.op("Mul", x, number(factor, x))


@reconstructs("ReduceMean", "ReduceSum", "ReduceMax")
def reduce(site: Site, x: Value, _: Value, **attrs: Any) -> Value:
    axes = reduced_axes(site.node)
    require(0 not in axes)
    is_max = site.node.op == "ReduceMax"
    factor = 1.0 if site.node.op != "ReduceSum" else math.prod(x.shape[axis] for axis in axes)
    moves = [_whole(x.shape[axis]) if axis in axes else _none(x.shape[axis]) for axis in (2, 3)]
    x = _pooled(site, x, moves, "MaxPool" if is_max else "AveragePool")
    if not is_max:  # Steps that pad with zeros make the mean too small.
        kernels = (step.kernel for move in moves for step in _steps(site, move, is_max=False))
        factor *= math.prod(kernels) / math.prod(move.kernel for move in moves)
    channels = x.shape[CHANNELS]
    if CHANNELS not in axes:
        return _scaled(site, x, factor)
    if not is_max:
        return mixed(site, x, CHANNELS, np.full((1, channels), factor / channels))
    return site.moved(x, CHANNELS, HEIGHT, lambda y: site.op("ReduceMax", y, [HEIGHT]))


@reconstructs("ReduceMin")
def reduce_min(site: Site, x: Value, axes: Value, **attrs: Any) -> Value:
    return negated(site, site.op("ReduceMax", negated(site, x), axes, **attrs))


def _whole(size: int) -> Window:
    return replace(FLAT, size=size, kernel=size)


def _none(size: int) -> Window:
    return replace(FLAT, size=size, count=size)


def _pooled(site: Site, x: Value, moves: list[Window], name: str) -> Value:
    is_max = name == "MaxPool"
    for steps in zip_longest(*(_steps(site, move, is_max) for move in moves), fillvalue=FLAT):
        attrs = window_attributes(list(steps))
        if is_max or max(attrs["kernel_shape"]) <= site.dla.pool_kernel:
            x = op(name, x, count_include_pad=None if is_max else 1, **attrs)
            require(not x.node or not objection(x.node, site.dla))
        else:
            kernel, channels = attrs["kernel_shape"], x.shape[CHANNELS]
            weights = np.broadcast_to(x.dtype.type(1 / math.prod(kernel)), (channels, 1, *kernel))
            x = site.op("Conv", x, constant(weights), group=channels, **attrs)
    return ops.select(x, {axis: range(move.count) for axis, move in enumerate(moves, 2)})


def _steps(site: Site, window: Window, is_max: bool) -> list[Window]:
    """Windows that make a larger one when each pools the results of the last.

    56 in steps of 56 is 8 in steps of 8, then 7. A maximum can overlap: 13 is 8, then 6.
    """
    require(window.dilation == 1)
    most, steps = site.dla.pool_kernel, []
    kernel, before, after = window.kernel, window.before, max(window.reach, 0)
    stride = kernel if window.count == 1 else window.stride
    is_global = window.count == 1 and not before and kernel == window.size
    while kernel > most:
        part = 1 if before or after else largest_divisor(math.gcd(kernel, stride), most)
        if part > 1 or is_global:
            part = part if part > 1 else most
            steps.append(replace(FLAT, kernel=part, stride=part, after=-kernel % part))
            kernel, stride = -(-kernel // part), -(-stride // part)
        elif is_max:
            first, last = (min(width, most - 1, site.dla.pool_pad) for width in (before, after))
            steps.append(replace(FLAT, kernel=most, before=first, after=last))
            kernel, before, after = kernel - most + 1, before - first, after - last
        else:
            break
    last_step = replace(FLAT, kernel=kernel, before=before, after=after)
    steps.append(last_step if window.count == 1 else replace(last_step, stride=stride))
    return [step for step in steps if step != FLAT]
