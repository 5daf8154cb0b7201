"""Writing each weight once, straight from its array, with no copy in between."""

from collections.abc import Hashable, Sequence
from typing import BinaryIO, Generic, TypeVar

import numpy as np
from onnx import ModelProto, TensorProto

from edgeproof.graph.ir import Array

GRAPH, INITIALIZER, FLOAT_DATA, RAW_DATA = 7, 5, 4, 9  # Field numbers in onnx.proto.
VARINT, SIZED = 0, 2
MIN_SHARED_BYTES = 1 << 12

T = TypeVar("T")


class Written(Generic[T]):
    """Finds weights that repeat an earlier one bit for bit, as a tied embedding does."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, list[tuple[Array, T]]] = {}

    def first(self, data: Array, kind: Hashable, own: T) -> T:
        """What stands for the first equal weight of this kind, which is `own` if there is none."""
        if data.nbytes < MIN_SHARED_BYTES or data.dtype.kind not in "biuf":
            return own
        bits = data.view(f"u{data.itemsize}")
        glimpse = bits.flat[:: data.size // 61].tobytes()
        alike = self._seen.setdefault((kind, data.dtype, data.size, glimpse), [])
        for other, found in alike:
            is_same = other.__array_interface__ == bits.__array_interface__
            if is_same or np.array_equal(other, bits.reshape(other.shape)):
                return found
        alike.append((bits, own))
        return own


def field_header(number: int, size: int) -> bytes:
    """What comes before a field's `size` bytes."""
    header = bytearray()
    for rest in (number << 3 | SIZED, size):
        while rest >= 0x80:
            header.append(rest & 0x7F | 0x80)
            rest >>= 7
        header.append(rest)
    return bytes(header)


def write_model(
    file: BinaryIO, model: ModelProto, weights: Sequence[tuple[TensorProto, Array]]
) -> None:
    """Serialize a model, with further initializers whose data comes straight from arrays."""
    heads = []
    for tensor, data in weights:
        head = tensor.SerializeToString() + field_header(RAW_DATA, data.nbytes)
        heads.append(field_header(INITIALIZER, len(head) + data.nbytes) + head)
    graph = model.graph.SerializeToString()
    size = len(graph) + sum(map(len, heads)) + sum(data.nbytes for _, data in weights)
    rest = ModelProto()
    rest.CopyFrom(model)
    rest.ClearField("graph")
    file.write(rest.SerializeToString() + field_header(GRAPH, size) + graph)
    for head, (_, data) in zip(heads, weights):
        file.write(head)
        write_array(file, data)


def write_array(file: BinaryIO, data: Array) -> None:
    file.write(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
