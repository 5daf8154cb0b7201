"""Resize in every form. Each axis in turn becomes a weighted sum of constant lookups."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.decompose.forms import (
    along,
    choice,
    combine,
    is_float,
    size,
    take,
    times,
    total,
    where,
)
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Array, Value

_MAX_LOOKUPS = 4
"""With more taps than these, one matrix product is cheaper."""

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    size: int
    count: int
    scale: np.float32
    start: np.float32
    end: np.float32

    def coordinates(self, mode: str) -> Array:
        """Where each result lies in the input. In float32, as runtimes break ties in it."""
        at, last = np.arange(self.count, dtype=np.float32), self.size - 1
        gaps, centered = max(self.count - 1, 1), (at + 0.5) / self.scale - 0.5
        shortfall = 1 - np.float32(self.count) / (self.scale * np.float32(self.size))
        cropped = self.start * last + at * (self.end - self.start) * last / gaps
        middle = at + (self.start + self.end) * last / 2
        modes = {
            "half_pixel": centered,
            "half_pixel_symmetric": centered + np.float32(self.size / 2) * shortfall,
            "pytorch_half_pixel": centered if self.count > 1 else at,
            "align_corners": at * last / gaps,
            "asymmetric": at / self.scale,
            "tf_half_pixel_for_nn": (at + 0.5) / self.scale,
            "tf_crop_and_resize": cropped if self.count > 1 else middle,
        }
        choice("coordinate_transformation_mode", mode, modes)
        return modes[mode].astype(np.float64)


@decomposes("Resize")
def resize(
    site: Site,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    choice("mode", mode, ("nearest", "linear", "cubic"))
    choice("nearest_mode", nearest_mode, _ROUNDINGS)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    listed = axes or range(x.rank)
    factors = _scales(x, listed, scales, sizes, keep_aspect_ratio_policy)
    bounds = roi.known().reshape(2, -1).T if roi and crops else [(0, 1)] * len(listed)
    y = x if mode == "nearest" or is_float(x) else ops.cast(x, np.float32)
    masks = []
    for axis, factor, (start, end) in zip(listed, factors, np.asarray(bounds, np.float32)):
        if (factor, start, end) == (1, 0, 1):
            continue
        line = _Axis(size(x, axis), size(site.result, axis), factor, start, end)
        at = line.coordinates(coordinate_transformation_mode)
        if mode == "nearest":
            y = take(y, _ROUNDINGS[nearest_mode](at).clip(0, line.size - 1), axis)
        else:
            widening = max(1 / float(factor), 1) if antialias else 1
            indices, weights = _filter(at, widening, cubic_coeff_a if mode == "cubic" else None)
            if exclude_outside:
                weights = weights * ((indices >= 0) & (indices < line.size))
            weights = weights / np.where(weights.any(0), weights.sum(0), 1)
            y = _weighted_sum(y, axis, indices.clip(0, line.size - 1), weights)
        if crops and not (inside := (at >= 0) & (at <= line.size - 1)).all():
            masks.append(along(inside, axis, x.rank))
    return ops.cast(where(combine("And", masks), y, extrapolation_value) if masks else y, x.dtype)


def _scales(
    x: Value, axes: Sequence[int], scales: Value | None, sizes: Value | None, policy: str
) -> Array:
    if sizes is None:
        assert scales
        return scales.known()
    choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    ratios = np.array([n / size(x, axis) for axis, n in zip(axes, sizes.ints())], np.float32)
    if policy == "stretch":
        return ratios
    return np.full_like(ratios, ratios.min() if policy == "not_larger" else ratios.max())


def _filter(at: Array, widening: float, cubic: float | None) -> tuple[Array, Array]:
    """Indices and weights, each [taps, results]."""
    reach = math.ceil((1 if cubic is None else 2) * widening)
    indices = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.abs(indices - at) / widening
    if cubic is None:
        return indices, np.maximum(1 - d, 0)
    near, far = ((cubic + 2) * d - cubic - 3) * d * d + 1, cubic * (((d - 5) * d + 8) * d - 4)
    return indices, np.select([d < 1, d < 2], [near, far])


def _weighted_sum(x: Value, axis: int, indices: Array, weights: Array) -> Value:
    used = [(index, weight) for index, weight in zip(indices, weights) if weight.any()]
    if len(used) <= _MAX_LOOKUPS:
        terms = (times(take(x, i, axis), along(w.astype(x.dtype), axis, x.rank)) for i, w in used)
        return total(terms)
    matrix = np.zeros((size(x, axis), indices.shape[1]))
    np.add.at(matrix, (indices, np.arange(indices.shape[1])), weights)
    return ops.move_axis(ops.move_axis(x, axis, -1) @ matrix, -1, axis)
