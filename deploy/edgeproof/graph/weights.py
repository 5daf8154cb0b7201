"""Writing weights into a file straight from their arrays, with no copy in between."""

from __future__ import annotations

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto

from edgeproof.graph.ir import Array

GRAPH, INITIALIZER, FLOAT_DATA, RAW_DATA = 7, 5, 4, 9  # Field numbers in onnx.proto.
VARINT, SIZED = 0, 2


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
