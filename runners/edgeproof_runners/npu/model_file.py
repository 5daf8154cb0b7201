"""A .tflite file before or after compiling, when partitions stand for what the NPU runs."""

import copy
import mmap
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from numpy.typing import NDArray

from edgeproof_runners.base import Delegation, DeviceError

_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_STAMP_FIELD_BYTES = 125


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Partition:
    """One stretch of a model, in the vendor's own format."""

    name: str
    bytecode: bytes
    inputs: Sequence[Port]
    outputs: Sequence[Port]


class ModelFile:
    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                self._raw = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self.model = schema.ModelT.InitFromPackedBuf(self._raw, 0)
            signatures = self.model.signatureDefs or [None]
            self.graphs = [Subgraph(self, signature) for signature in signatures]
            """One for each signature. The bodies of loops and branches are not among them."""
        except (ValueError, TypeError, IndexError, struct.error):
            raise DeviceError(f"{path.name} is not a .tflite file") from None

    def graph(self, signature: str | None = None) -> "Subgraph":
        return next(graph for graph in self.graphs if signature in (None, graph.signature))

    @property
    def soc(self) -> str | None:
        """What it was compiled for, if it was."""
        for entry in self.model.metadata or ():
            if entry.name == b"LiteRtStamp" and (stamp := self.data(entry.buffer)) is not None:
                return stamp[_STAMP_FIELD_BYTES:].tobytes().partition(b"\0")[0].decode()
        return None

    def data(self, index: int) -> NDArray[np.uint8] | None:
        buffer = self.model.buffers[index]
        if buffer.offset > 1:
            return self.bytes_at(buffer.offset, buffer.size)
        return buffer.data if buffer.data is not None and len(buffer.data) else None

    def bytes_at(self, offset: int, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(self._raw, np.uint8, size, offset)

    def packed(self, **changes: Any) -> bytearray:
        """The model as it now stands, with other values for some of its fields."""
        model = copy.copy(self.model)
        vars(model).update(changes)
        model.buffers = [schema.BufferT(data=self.data(i)) for i in range(len(model.buffers))]
        builder = flatbuffers.Builder(len(self._raw) + (1 << 16))
        builder.Finish(model.Pack(builder), b"TFL3")
        return builder.Output()


class Subgraph:
    """Its operators and tensors are the schema's objects."""

    def __init__(self, file: ModelFile, signature: Any) -> None:
        self._file, self.index = file, signature.subgraphIndex if signature else 0
        self._graph = graph = file.model.subgraphs[self.index]
        self.tensors: list[Any] = graph.tensors
        self.operators: list[Any] = graph.operators or []
        self.signature: str | None = signature and signature.signatureKey.decode()
        if signature:
            sides = (signature.inputs or (), signature.outputs or ())
            ports = ({entry.name.decode(): entry.tensorIndex for entry in side} for side in sides)
        else:
            ports = ({self.port(i).name: int(i) for i in s} for s in (graph.inputs, graph.outputs))
        self.inputs, self.outputs = ports

    @property
    def delegation(self) -> Delegation:
        """As the runtime counts it: a partition is one node."""
        partitions = sum(map(self.is_partition, self.operators))
        return Delegation(len(self.operators), partitions, partitions)

    def code(self, operator: Any) -> str:
        entry = self._file.model.operatorCodes[operator.opcodeIndex]
        builtin = _OPERATORS.get(max(entry.builtinCode, entry.deprecatedBuiltinCode), "")
        return entry.customCode.decode() if entry.customCode else builtin

    def is_partition(self, operator: Any) -> bool:
        return self.code(operator) == "DISPATCH_OP"

    def name(self, operator: Any) -> str:
        """An operator goes by its first result."""
        return self.port(operator.outputs[0]).name

    def port(self, index: int) -> Port:
        tensor = self.tensors[index]
        shape = () if tensor.shape is None else tuple(map(int, tensor.shape))
        return Port((tensor.name or b"").decode(), _TYPES[tensor.type], shape)

    def is_quantized(self, index: int) -> bool:
        quantization = self.tensors[index].quantization
        return bool(quantization and quantization.scale is not None and len(quantization.scale))

    def constant(self, index: int) -> NDArray[Any] | None:
        data, port = self._file.data(self.tensors[index].buffer), self.port(index)
        return None if data is None else data.view(port.dtype).reshape(port.shape)

    def retype(self, index: int, dtype: str, offset: int = 0) -> None:
        """Hold the same quantized values as other integers, each `offset` greater."""
        tensor, buffers = self.tensors[index], self._file.model.buffers
        if (codes := self.constant(index)) is not None:
            tensor.buffer = len(buffers)
            moved = (codes.astype(np.int64).ravel() + offset).astype(dtype)
            buffers.append(schema.BufferT(data=moved.view(np.uint8)))
        tensor.type = getattr(schema.TensorType, dtype.upper())
        tensor.quantization.zeroPoint = tensor.quantization.zeroPoint + offset

    def partition(self, operator: Any) -> Partition:
        where = flexbuffers.Loads(bytes(operator.customOptions))
        bytecode = self._file.bytes_at(where["bytecode_offset"], where["bytecode_size"]).tobytes()
        inputs, outputs = (list(map(self.port, side)) for side in ends(operator))
        return Partition(where["name"], bytecode, inputs, outputs)

    def excerpt(self, operators: Sequence[Any]) -> tuple[bytearray, list[int], list[int]]:
        """A model of some operators alone, with its inputs and outputs. No index changes."""
        read, made = ends(*operators)
        chosen = set(map(id, operators))
        others = (operator for operator in self.operators if id(operator) not in chosen)
        wanted = {*ends(*others)[0], *self.outputs.values()}
        graph = copy.copy(self._graph)
        graph.operators, graph.outputs = list(operators), [i for i in made if i in wanted]
        graph.inputs = [i for i in sorted({*read} - {*made}) if self.constant(i) is None]
        subgraphs = [graph, *self._file.model.subgraphs[1:]]
        content = self._file.packed(subgraphs=subgraphs, signatureDefs=[], metadata=[])
        return content, graph.inputs, graph.outputs


def ends(*operators: Any) -> tuple[list[int], list[int]]:
    """The tensors that operators read, and those that they make."""

    def present(sides: Iterable[Any]) -> list[int]:
        return [int(i) for side in sides if side is not None for i in side if i >= 0]

    return present(op.inputs for op in operators), present(op.outputs for op in operators)
