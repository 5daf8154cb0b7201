"""Tensor values, from wherever the model keeps them. Each is in memory once at most."""

import math
import mmap
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from edgeproof.errors import InputError, Unsupported
from edgeproof.graph.ir import Array
from edgeproof.graph.limits import MAX_GROWTH_BYTES
from edgeproof.graph.protos import numpy_type
from edgeproof.sources.onnx.wire import IN_MODEL

_DAMAGED = (ValueError, TypeError, IndexError, OverflowError, OSError, Unsupported)


class Weights:
    def __init__(self, model: Path) -> None:
        self._model = model
        self._locations: dict[str, Path] = {}
        self._maps: dict[Path, mmap.mmap] = {}
        self.total_bytes = 0

    @property
    def files(self) -> tuple[Path, ...]:
        """The external data that has been read."""
        return tuple(self._locations.values())

    def read(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._sparse(tensor)
            array = self._dense(tensor)
        except _DAMAGED as error:
            name = tensor.name if isinstance(tensor, onnx.TensorProto) else tensor.values.name
            raise InputError(
                f'the data of tensor "{name}" cannot be read ({error}). '
                "Copy or export the model again."
            ) from None
        self.total_bytes += array.nbytes
        return array

    def _dense(self, tensor: onnx.TensorProto) -> Array:
        dtype, shape = numpy_type(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {list(shape)}")
        if tensor.data_location != tensor.EXTERNAL:
            return numpy_helper.to_array(tensor)
        if dtype.kind in "biuf" or dtype.name == "bfloat16":
            data = self._bytes(tensor, math.prod(shape) * dtype.itemsize, dtype.itemsize)
            return data.view(dtype).reshape(shape)
        packed = onnx.TensorProto(data_type=tensor.data_type, dims=shape)
        packed.raw_data = self._bytes(tensor, None, 1).tobytes()
        return numpy_helper.to_array(packed)

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self._dense(tensor.values), self._dense(tensor.indices)
        if math.prod(tensor.dims) * values.itemsize > MAX_GROWTH_BYTES:
            raise ValueError(f"written out, it is past the limit of {MAX_GROWTH_BYTES >> 20} MiB")
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[
            indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        ] = values
        return dense

    def _bytes(self, tensor: onnx.TensorProto, needed: int | None, alignment: int) -> Array:
        """External data is mapped where it can be, so that it takes no memory until it is read."""
        place = {entry.key: entry.value for entry in tensor.external_data}
        file = self._model if IN_MODEL in place else self._locate(place.get("location", ""))
        offset = int(place.get(IN_MODEL) or place.get("offset") or 0)
        available = file.stat().st_size - offset
        length = int(place.get("length") or (available if needed is None else needed))
        if offset < 0 or not 0 <= length <= available:
            raise ValueError(f"{file.name} is cut short, or is a Git LFS pointer")
        if needed not in (None, length):
            raise ValueError(f"it has {length} bytes, but its shape needs {needed}")
        if file == self._model or offset % alignment or not length:
            return np.fromfile(file, np.uint8, length, offset=offset)
        if file not in self._maps:
            with file.open("rb") as opened:
                self._maps[file] = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(self._maps[file], np.uint8, length, offset)

    def _locate(self, location: str) -> Path:
        if location not in self._locations:
            file = self._model.parent / location
            # A model hub's cache links the model and its data into one other folder.
            homes = self._model.parent.resolve(), self._model.resolve().parent
            if not any(map(file.resolve().is_relative_to, homes)):
                raise InputError(
                    f'its external data "{location}" lies outside the model\'s folder. '
                    "Save the model with its data beside it."
                )
            if not file.is_file():
                raise InputError(
                    f'its external data "{location}" is missing. Copy that file beside the model.'
                )
            self._locations[location] = file
        return self._locations[location]
