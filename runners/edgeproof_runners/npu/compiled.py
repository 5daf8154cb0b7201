"""A compiled .tflite file: partitions for the NPU, with what the compiler left between them."""

import copy
import mmap
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from numpy.typing import NDArray

from edgeproof_runners.base import Delegation, DeviceError
from edgeproof_runners.npu.vendor import Partition, Port

_TYPES = {
    number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()
}


class CompiledFile:
    """Operators and tensors are those of the schema, in the first subgraph."""

    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                self._raw = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._model = schema.ModelT.InitFromPackedBuf(self._raw, 0)
            self._graph = self._model.subgraphs[0]
        except (ValueError, TypeError, IndexError, struct.error):
            raise DeviceError(f"{path.name} is not a .tflite file") from None
        self.operators: list[Any] = self._graph.operators or []
        self.partitions = sum(map(self.is_partition, self.operators))

    @property
    def delegation(self) -> Delegation:
        """As the runtime counts it: a partition is one node."""
        return Delegation(len(self.operators), self.partitions, self.partitions)

    def is_partition(self, operator: Any) -> bool:
        return bool(self._model.operatorCodes[operator.opcodeIndex].customCode == b"DISPATCH_OP")

    def left_behind(self) -> set[str]:
        """The first result of each operator that the compiler did not take."""
        return {self.port(op.outputs[0]).name for op in self.operators if not self.is_partition(op)}

    def interface(self) -> tuple[dict[str, int], dict[str, int]]:
        """The tensors of the inputs and the outputs, by the names that an app uses."""
        if signatures := self._model.signatureDefs:
            sides = (signatures[0].inputs or (), signatures[0].outputs or ())
            inputs, outputs = ({t.name.decode(): t.tensorIndex for t in side} for side in sides)
        else:
            sides = (self._graph.inputs, self._graph.outputs)
            inputs, outputs = ({self.port(i).name: int(i) for i in side} for side in sides)
        return inputs, outputs

    def port(self, index: int) -> Port:
        tensor = self._graph.tensors[index]
        shape = () if tensor.shape is None else tuple(map(int, tensor.shape))
        return Port((tensor.name or b"").decode(), _TYPES[tensor.type], shape)

    def constant(self, index: int) -> NDArray[Any] | None:
        data, port = self._data(self._graph.tensors[index].buffer), self.port(index)
        return None if data is None else data.view(port.dtype).reshape(port.shape)

    def partition(self, operator: Any) -> Partition:
        where = flexbuffers.Loads(bytes(operator.customOptions))
        start, size = where["bytecode_offset"], where["bytecode_size"]
        inputs, outputs = (list(map(self.port, side)) for side in ends(operator))
        return Partition(where["name"], self._raw[start : start + size], inputs, outputs)

    def excerpt(self, operators: Sequence[Any], inputs: list[int], outputs: list[int]) -> bytes:
        """A model of these operators alone, whose tensors keep their indices."""
        model, graph = copy.copy(self._model), copy.copy(self._graph)
        graph.operators, graph.inputs, graph.outputs = list(operators), inputs, outputs
        model.subgraphs, model.signatureDefs, model.metadata = [graph, *model.subgraphs[1:]], [], []
        model.buffers = [schema.BufferT(data=self._data(i)) for i in range(len(model.buffers))]
        builder = flatbuffers.Builder(1 << 16)
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _data(self, index: int) -> NDArray[np.uint8] | None:
        buffer = self._model.buffers[index]
        if buffer.offset > 1:
            return np.frombuffer(self._raw, np.uint8, buffer.size, buffer.offset)
        return buffer.data if buffer.data is not None and len(buffer.data) else None


def ends(*operators: Any) -> tuple[list[int], list[int]]:
    """The tensors that operators read, and those that they make."""

    def present(sides: Iterable[Any]) -> list[int]:
        return [int(i) for side in sides if side is not None for i in side if i >= 0]

    return present(op.inputs for op in operators), present(op.outputs for op in operators)
