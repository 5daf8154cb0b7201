"""How an input or output of the converted model maps to the source model's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeproof.errors import InputError

Dim = int | str | None
"""A size, the name of a size that is fixed at run time, or one that depends on the data."""
Shape = tuple[Dim, ...]


@dataclass(frozen=True)
class Normalization:
    """The source model reads `(pixel / scale - mean) / std`."""

    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def affine(self, axis: int, rank: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The same as a factor and an offset, shaped to broadcast along a channel axis."""
        mean, std = (np.reshape(v, (-1,) + (1,) * (rank - axis - 1)) for v in (self.mean, self.std))
        return 1 / (self.scale * std), -mean / std


@dataclass(frozen=True)
class Port:
    name: str
    source_dtype: str
    source_shape: Shape
    dtype: str
    shape: Shape
    channels_last: bool = False
    """Whether the source's axis 1 was moved to the end."""
    normalization: Normalization | None = None
    """Set where the converted model takes raw pixels."""
    omitted: bool = False
    """Whether the file leaves it out, as it has no elements."""
    renamed: str = ""
    """Its name in the converted model, where that is not the source's."""

    @property
    def name_in_file(self) -> str:
        return self.renamed or self.name

    @property
    def channel_axis(self) -> int:
        """Where the source has a picture's channels: axis 1, unless it is plainly NHWC."""
        shape = self.source_shape
        nhwc = not self.channels_last and shape[1] not in (1, 3, 4) and shape[-1] in (1, 3, 4)
        return len(shape) - 1 if nhwc else 1

    def encode(self, array: NDArray[Any]) -> NDArray[Any]:
        """Turn an array that the source takes into what the converted model takes."""
        if self.normalization:
            factor, offset = self.normalization.affine(self.channel_axis, array.ndim)
            array = np.rint((array - offset) / factor)
        if self.channels_last:
            array = np.moveaxis(array, 1, -1)
        if np.issubdtype(self.dtype, np.integer) and array.size:
            limits = np.iinfo(self.dtype)
            if not limits.min <= array.min() <= array.max() <= limits.max:
                raise InputError(
                    f'a sample of "{self.name}" spans {array.min()} to {array.max()}, '
                    f"which the converted model's {self.dtype} input cannot hold"
                )
        return _fit(np.asarray(array, self.dtype, order="C"), self.shape)

    def decode(self, array: NDArray[Any]) -> NDArray[Any]:
        """Turn an array of the converted model into the source's form."""
        shape = self.source_shape
        if self.channels_last:
            array = np.moveaxis(_fit(array, (shape[0], *shape[2:], shape[1])), -1, 1)
        array = _fit(array, shape)
        if self.normalization:
            factor, offset = self.normalization.affine(self.channel_axis, array.ndim)
            array = array * factor + offset
        return np.asarray(array, self.source_dtype, order="C")


def encoded(sample: Mapping[str, NDArray[Any]], ports: Iterable[Port]) -> dict[str, NDArray[Any]]:
    """What the file takes for one of the source's samples."""
    return {p.name_in_file: p.encode(sample[p.name]) for p in ports if not p.omitted}


def omitted(ports: Iterable[Port]) -> dict[str, NDArray[Any]]:
    """The empty arrays that the file does not return."""
    return {p.name: _fit(np.empty(0, p.dtype), p.shape) for p in ports if p.omitted}


def _fit(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Reshape, unless the unknown sizes leave it open: such a port keeps its native shape."""
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    is_open = sizes.count(-1) > 1 or (-1 in sizes and 0 in sizes)
    return array if is_open else array.reshape(sizes)
