"""How far one output of one sample is from the source's. Limits are in gates.py."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeproof.profile.ports import Output

Array = NDArray[Any]

TINY = 1e-30
_ENOUGH = 8  # Fewer values than this can all be small by chance.
_SPARSE = 4  # A background counts until the whole is this many times what lies on it.
_COORDINATES = 32  # From this size on, values may be pixels beside scores.
_STANDS_OUT = 8  # Noise on a small channel stays within this many times that on the large ones.


class Inapplicable(Exception):
    """The metric has no meaning for this output. The message says why."""


@dataclass(frozen=True)
class Noise:
    """What a precision does to a faithful model's weak channels."""

    share: float
    """Rounding elsewhere in the network blurs a channel below this share of a typical one."""
    step: float
    """Values below this may become zero."""


@dataclass(frozen=True)
class Pair:
    """One output of one sample, in float64 with NaN and infinity set to zero."""

    want: Array
    got: Array
    discrete: bool
    """Whether the values are indices or flags, which are either equal or wrong."""
    options: Output
    noise: Noise
    label: int | None = None
    scores: tuple[Array, Array] | None = None
    """The source's and the target's scores, where a detector keeps them in another output."""

    @property
    def peak(self) -> float:
        return self.options.peak or float(np.ptp(self.want) or np.abs(self.want).max()) or 1.0


def real(array: Array) -> Array:
    return np.nan_to_num(array.astype(np.float64), copy=False, posinf=0, neginf=0)


def same_non_finite(want: Array, got: Array) -> bool:
    odd_want, odd_got = (np.where(np.isfinite(x), 0, x.astype(float)) for x in (want, got))
    return np.array_equal(odd_want, odd_got, equal_nan=True)


def max_error(pair: Pair) -> float:
    return np.abs(pair.got - pair.want).max()


def mismatches(pair: Pair) -> float:
    return np.count_nonzero(pair.got != pair.want) / telling_count(pair)


def telling_count(pair: Pair) -> float:
    """The elements, less most of a background: two sparse masks agree on that wherever they lie."""
    background = np.median(pair.want)
    marked = np.count_nonzero((pair.want != background) | (pair.got != background))
    return min(pair.want.size, _SPARSE * int(marked)) or pair.want.size


def energy(pair: Pair) -> float:
    return max(float(np.vdot(pair.want, pair.want)), TINY**2)


def relative_error(want: Array, got: Array) -> float:
    return float(np.linalg.norm(got - want) / max(float(np.linalg.norm(want)), TINY))


def relative_l2(pair: Pair) -> float:
    return relative_error(pair.want, pair.got)


def cosines(want: Array, got: Array) -> Array:
    """Along the last axis. Two zero vectors agree; one alone does not."""
    norms = np.linalg.norm(want, axis=-1) * np.linalg.norm(got, axis=-1)
    values = np.sum(want * got, axis=-1) / np.where(norms, norms, 1)
    return np.where((want == got).all(axis=-1), 1.0, values.clip(-1, 1))


def cosine(pair: Pair) -> float:
    return float(cosines(pair.want.ravel(), pair.got.ravel()))


def correlation(pair: Pair) -> float:
    if pair.want.size < 2:
        raise Inapplicable("it is a single number")
    return float(cosines(*(x.ravel() - x.mean() for x in (pair.want, pair.got))))


def psnr(pair: Pair) -> float:
    return decibels(np.mean(np.square(pair.got - pair.want)) / pair.peak**2)


def decibels(noise_power: float) -> float:
    return -10 * math.log10(noise_power) if noise_power else math.inf


def channel_l2(pair: Pair) -> float:
    """The worst relative error of a channel. Models keep channels on axis 1 or on the last."""
    want, got = np.atleast_2d(pair.want, pair.got)

    def by_channel(x: Array, axis: int) -> Array:
        return np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)

    return max(
        _worst_channel(by_channel(want, axis), by_channel(got, axis), pair.noise)
        for axis in {1, want.ndim - 1}
    )


def _worst_channel(want: Array, got: Array, noise: Noise) -> float:
    """Judge each row on its own scale, but not below the noise that its neighbours bring.

    Without that floor, a nearly dead ReLU channel fails every faithful model. Three kinds of
    channel get less of it, so that boxes in pixels cannot hide a detector's scores:
    1. One that looks like scores has neighbours no larger than 1.
    2. One that went flat gets none, as noise does not flatten a channel.
    3. One beside coordinates gets no more than the noise that those show.
    """
    size, error = (np.sqrt(np.mean(np.square(x), axis=1)) for x in (want, got - want))
    active = np.count_nonzero(want, axis=1)
    dense = active >= np.median(active) / 2
    wide = want.shape[1] >= _ENOUGH
    neighbours = np.median(size[active > 0]) if wide and active.any() else size.max()
    scores = dense & (want.min(axis=1) >= 0) & (want.max(axis=1) <= 1) & (np.mean(want < 0) < 0.25)
    floor = np.where(scores, min(neighbours, 1), neighbours) * (noise.share if wide else 1)
    if size.max() >= _COORDINATES:
        shown = _STANDS_OUT * error[size >= size.max() / _STANDS_OUT].max()
        floor = np.where(dense, np.minimum(floor, max(shown, noise.share)), floor)
    flat = dense & (active >= _ENOUGH) & (np.ptp(got, axis=1) == 0)
    flat &= np.abs(want).max(axis=1) > noise.step
    return np.max(error / np.maximum(size, np.where(flat, TINY, np.maximum(floor, noise.step))))
