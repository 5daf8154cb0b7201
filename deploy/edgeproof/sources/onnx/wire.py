"""Protocol buffers at the level of bytes, so that weights never pass through the library.

It would hold each weight three times over: in the file's bytes, in the message and in the array.
"""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import TensorProto

from edgeproof.graph.limits import MAX_NESTING, MAX_NODES, too_many_nodes
from edgeproof.graph.weights import (
    FLOAT_DATA,
    GRAPH,
    INITIALIZER,
    RAW_DATA,
    SIZED,
    VARINT,
    field_header,
)

IN_MODEL = "offset_in_model"
"""The key, among a tensor's `external_data`, that says where `without_weights` left its bytes."""

# For each message, the fields that can lead to a tensor.
_CHILDREN = {
    "model": {GRAPH: "graph", 25: "function"},
    "graph": {1: "node", INITIALIZER: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_FIXED_WIDTHS = {1: 8, 5: 4}
_MIN_WEIGHT_BYTES = 4096


class _Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int

    @property
    def is_large(self) -> bool:
        return self.end - self.payload >= _MIN_WEIGHT_BYTES


def without_weights(model: mmap.mmap) -> bytes:
    """A serialized model whose large tensors hold their place in the file, and not their data."""
    return bytes(_Stripper(model).message("model", 0, len(model), 0))


class _Stripper:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.nodes = data, 0

    def message(self, kind: str, start: int, end: int, depth: int) -> bytearray:
        kept = bytearray()
        for field in self._fields(start, end):
            child = _CHILDREN[kind].get(field.number)
            self.nodes += child == "node"
            if self.nodes > MAX_NODES:
                raise too_many_nodes("in its file")
            if child is None or not field.is_large or depth > 3 * MAX_NESTING:
                kept += self.data[field.start : field.end]
                continue
            if child == "tensor":
                inner = self._tensor(field.payload, field.end)
            else:
                inner = bytes(self.message(child, field.payload, field.end, depth + 1))
            kept += field_header(field.number, len(inner)) + inner
        return kept

    def _tensor(self, start: int, end: int) -> bytes:
        values = [f for f in self._fields(start, end) if f.number in (FLOAT_DATA, RAW_DATA)]
        if len(values) == 1 and (found := values[0]).is_large:
            rest = self.data[start : found.start] + self.data[found.end : end]
            tensor = TensorProto.FromString(rest)
            is_raw = found.number == RAW_DATA or tensor.data_type == TensorProto.FLOAT
            if is_raw and tensor.data_location != TensorProto.EXTERNAL:
                tensor.data_location = TensorProto.EXTERNAL
                tensor.external_data.add(key=IN_MODEL, value=str(found.payload))
                tensor.external_data.add(key="length", value=str(found.end - found.payload))
                return tensor.SerializeToString()
        return self.data[start:end]

    def _fields(self, position: int, end: int) -> Iterator[_Field]:
        while position < end:
            key, payload = self._varint(position, end)
            if key & 7 == SIZED:
                size, payload = self._varint(payload, end)
                after = payload + size
            elif key & 7 == VARINT:
                after = self._varint(payload, end)[1]
            else:
                after = payload + _FIXED_WIDTHS.get(key & 7, end)
            if after > end or key < 8:
                raise DecodeError("a field runs past its message")
            yield _Field(key >> 3, position, payload, after)
            position = after

    def _varint(self, start: int, end: int) -> tuple[int, int]:
        number = 0
        for position in range(start, min(start + 10, end)):
            byte = self.data[position]
            number |= (byte & 0x7F) << 7 * (position - start)
            if byte < 0x80:
                return number, position + 1
        raise DecodeError("a number runs past its message")
