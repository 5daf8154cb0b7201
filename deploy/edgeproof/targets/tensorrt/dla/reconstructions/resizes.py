"""Resizes, from the DLA's own two where they will do, and else from weighted sums."""

from functools import partial
from typing import Any

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.ir import Array, Value, constant
from edgeproof.targets.tensorrt.dla.reconstructions.movement import (
    HEIGHT,
    check_matrix,
    enlarged,
    looked_up,
    mixed,
    pair,
    repeated,
)
from edgeproof.targets.tensorrt.dla.reconstructions.table import Site, reconstructs, require


@reconstructs("Resize")
def resize(site: Site, x: Value, *steering: Value | None, **attrs: Any) -> Value:
    """The node itself, run on a probe, shows what it does along each axis, whatever its modes."""
    require(x.shape[:2] == site.shape[:2] and "axes" not in attrs)
    given = steering[1].known() if steering[1] else None
    mode = attrs.get("mode", "nearest")
    plain: dict[str, list[int]] = {"nearest": [1, 1], "linear": [1, 1]}
    for axis in (2, 3):
        length, count = x.shape[axis], site.shape[axis]
        require(count != length or given is None or given[axis] == 1)
        if count == length:
            continue
        probed = partial(_probed, axis=axis, count=count, scales=given, attrs=attrs)
        noise = np.random.default_rng(0).random((4, length))
        kinds = (
            kind
            for kind in plain
            if count % length == 0
            and np.allclose(
                probed(noise), _probed(noise, axis, count, None, {"mode": kind}), 0, 1e-6
            )
        )
        if kind := next(kinds, None):
            plain[kind][axis - HEIGHT] = count // length
        elif mode == "nearest":
            x = looked_up(site, x, axis, probed(np.arange(length)[None])[0].astype(int))
        else:
            check_matrix(site, x, axis, count)
            x = mixed(site, x, axis, probed(np.eye(length, dtype=np.float32)).T)
    return repeated(site, _bilinear(site, x, plain["linear"]), plain["nearest"])


def _bilinear(site: Site, x: Value, scales: list[int]) -> Value:
    """Past the DLA's limit, a scale is a coarse one times a fine one, and takes no product.

    Repeating each pixel `coarse` times and averaging as many gives points on the source's straight
    lines, its own pixels among them. The DLA's bilinear resize of those is therefore exact.
    """
    parts = [_factors(scale, site.dla.linear_scale) for scale in scales]
    kept = {}
    for axis, (coarse, fine) in enumerate(parts, HEIGHT):
        if coarse > 1:
            length, start = x.shape[axis], (coarse + 1) * fine // 2
            x = looked_up(site, x, axis, np.arange(-1, length + 1).clip(0, length - 1))
            kept[axis] = range(start, start + length * coarse * fine)
    window, fines = map(list, zip(*parts))
    if kept:
        x = site.op("AveragePool", repeated(site, x, window), kernel_shape=window)
    return ops.select(enlarged(site, x, fines, "linear"), kept)


def _factors(scale: int, most: int) -> tuple[int, int]:
    """An even coarse scale is half a step off centre, which only an even fine one makes good."""
    fines = [n for n in range(1, most + 1) if scale % n == 0 and (scale // n + 1) * n % 2 == 0]
    require(fines)
    return scale // fines[-1], fines[-1]


def _probed(probe: Array, axis: int, count: int, scales: Array | None, attrs: Any) -> Array:
    """Each row of the probe, resized."""
    data = probe.astype(np.float32).reshape(1, -1, *pair(axis, probe.shape[1]))
    if scales is None:
        steering: list[Any] = [None, [*data.shape[:2], *pair(axis, count)]]
    else:
        steering = [np.array([1, 1, *pair(axis, scales[axis])], np.float32)]
    return op("Resize", constant(data), None, *steering, **attrs).known().reshape(-1, count)
