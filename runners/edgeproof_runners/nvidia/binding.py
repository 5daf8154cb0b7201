"""How an engine's input or output lies in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeproof_runners.base import DeviceError, EnginePort

Array = NDArray[Any]

TYPE_NAMES = {"float32": "fp32", "float16": "fp16"}
_DLA_ROW_BYTES = 64


@dataclass(frozen=True)
class Binding:
    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | None, ...]
    layout: str = "chw"
    """As trtexec names it. `chw` is row-major at any rank; the others are for rank 4."""
    scale: float | None = None
    """Set where int8 stands for real numbers."""

    @property
    def format(self) -> str:
        return f"{TYPE_NAMES.get(self.dtype.name, self.dtype.name)}:{self.layout}"

    def described(self) -> EnginePort:
        shape = [size for size in self.dims if size is not None]
        if len(shape) < len(self.dims):
            return EnginePort(self.name, self.format, self.scale)
        sizes = shape if self.layout == "chw" else self._blocks(shape)
        strides = tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
        size = math.prod(sizes) * self.dtype.itemsize
        return EnginePort(self.name, self.format, self.scale, strides, size)

    def pack(self, array: Array) -> Array:
        """The flat contents of the engine's buffer."""
        if self.scale:
            array = np.clip(np.rint(array / self.scale), -128, 127)
        elif self.dtype.kind == "i" and (array.astype(self.dtype) != array).any():
            raise DeviceError(f'a sample of "{self.name}" does not fit the engine\'s {self.dtype}')
        buffer = np.zeros(self.size(array.shape), self.dtype)
        if self.layout == "chw":
            buffer[:] = array.ravel()
        else:
            buffer[self._offsets(array.shape)] = array
        return buffer

    def unpack(self, buffer: Array, shape: Sequence[int]) -> Array:
        """A copy of the tensor that a flat buffer holds."""
        if buffer.size != self.size(shape):
            raise DeviceError(
                f'output "{self.name}" has {buffer.size} values, not {self.size(shape)}'
            )
        linear = self.layout == "chw"
        return self.real(
            np.array(buffer).reshape(shape) if linear else buffer[self._offsets(shape)]
        )

    def real(self, array: Array) -> Array:
        return array * np.float32(self.scale) if self.scale else array

    def size(self, shape: Sequence[int]) -> int:
        """The buffer's length in elements, padding included."""
        return math.prod(shape if self.layout == "chw" else self._blocks(shape))

    def _blocks(self, shape: Sequence[int]) -> tuple[int, int, int, int, int]:
        """Every padded layout is [batch, groups of channels, rows, columns, channels a group]."""
        n, c, h, w = shape
        per_row = _DLA_ROW_BYTES // self.dtype.itemsize
        if self.layout == "dla_linear":
            return n, c, h, _round_up(w, per_row), 1
        if self.layout == "dla_hwc4":
            group = 1 if c == 1 else 4
            return n, -(-c // group), h, _round_up(w, per_row // group), group
        multiple = int(self.layout[3:] or 1)
        group = multiple if self.layout.startswith("chw") else _round_up(c, multiple)
        return n, -(-c // group), h, w, group

    def _offsets(self, shape: Sequence[int]) -> Array:
        blocks = self._blocks(shape)
        n, c, h, w = np.indices(tuple(shape), sparse=True)
        return np.ravel_multi_index((n, c // blocks[-1], h, w, c % blocks[-1]), blocks)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
