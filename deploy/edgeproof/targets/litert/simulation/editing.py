"""Adding operators to a .tflite file, ours or another tool's, with its weights left on disk."""

import copy
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof.graph.ir import Array

FLOAT32, FLOAT16 = schema.TensorType.FLOAT32, schema.TensorType.FLOAT16

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_ALIGNMENT = 64
_OFFSET_SLOT = 6


class File:
    def __init__(self, path: Path) -> None:
        self._bytes = np.memmap(path, np.uint8, "r")
        self.root = schema.ModelT.InitFromPackedBuf(self._bytes.data)
        self._data: dict[int, Callable[[], Array]] = {}
        for index, buffer in enumerate(self.root.buffers):
            appended = self._bytes[buffer.offset : buffer.offset + buffer.size]
            data = appended if buffer.offset > 1 else buffer.data
            if data is not None and len(data):
                self._data[index] = data.view
                self.root.buffers[index] = schema.BufferT(offset=1, size=len(data))
        codes = self.root.operatorCodes
        self.codes = [_NAMES.get(max(c.builtinCode, c.deprecatedBuiltinCode), "") for c in codes]

    def entries(self) -> list[Any]:
        """The subgraphs that an app calls, or the front that each has split off."""
        indices = {signature.subgraphIndex for signature in self.root.signatureDefs or ()}
        return [self._front(self.root.subgraphs[index]) for index in sorted(indices) or [0]]

    def _front(self, subgraph: Any) -> Any:
        for call in (operator.builtinOptions for operator in subgraph.operators or ()):
            if isinstance(call, schema.IfOptionsT) and len(set(vars(call).values())) == 1:
                return self.root.subgraphs[call.thenSubgraphIndex]
        return subgraph

    def values(self, tensor: Any) -> Array | None:
        """A floating-point constant's."""
        dtype = {FLOAT32: np.float32, FLOAT16: np.float16}.get(tensor.type)
        return self._data[tensor.buffer]().view(dtype) if dtype and self.holds(tensor) else None

    def holds(self, tensor: Any) -> bool:
        return tensor.buffer in self._data

    def add_buffer(self, size: int, data: Callable[[], Array]) -> int:
        """The data is made as it is written, so one weight at a time is in memory."""
        self._data[len(self.root.buffers)] = data
        self.root.buffers.append(schema.BufferT(offset=1, size=size))
        return len(self.root.buffers) - 1

    def code_index(self, name: str) -> int:
        if name not in self.codes:
            code = getattr(schema.BuiltinOperator, name)
            entry = schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127))
            self.root.operatorCodes.append(entry)
            self.codes.append(name)
        return self.codes.index(name)

    def save(self, path: Path) -> None:
        builder = flatbuffers.Builder(1 << 16)
        builder.Finish(self.root.Pack(builder), b"TFL3")
        structure = bytearray(builder.Output())
        root = schema.Model.GetRootAs(structure)
        with path.open("wb") as file:
            file.seek(len(structure))
            for index, data in self._data.items():
                file.write(bytes(-file.tell() % _ALIGNMENT))
                table = root.Buffers(index)._tab
                place = table.Pos + table.Offset(_OFFSET_SLOT)
                struct.pack_into("<Q", structure, place, file.tell())
                file.write(data().data)
            file.seek(0)
            file.write(structure)


class Editor:
    """Takes a subgraph's operators out, to be put back among new ones. Tensors go by index."""

    def __init__(self, file: File, subgraph: Any) -> None:
        self.file, self.tensors = file, subgraph.tensors
        self.originals = subgraph.operators or []
        self.operators: list[Any] = []
        subgraph.operators = self.operators
        for operator in self.originals:
            operator.inputs, operator.outputs = (
                [] if side is None else list(map(int, side))
                for side in (operator.inputs, operator.outputs)
            )
        self.makers = {y: operator for operator in self.originals for y in operator.outputs}

    def code(self, operator: Any) -> str:
        return self.file.codes[operator.opcodeIndex]

    def made_by(self, x: int, *codes: str) -> Any:
        maker = self.makers.get(x)
        return maker if maker and self.code(maker) in codes else None

    def shape(self, x: int) -> list[int]:
        shape = self.tensors[x].shape
        return [] if shape is None else list(map(int, shape))

    def weights(self, x: int) -> Array | None:
        """A floating-point constant's values, even where they are widened from float16."""
        widening = self.made_by(x, "DEQUANTIZE")
        return self.file.values(self.tensors[widening.inputs[0] if widening else x])

    def like(self, x: int, kind: int = FLOAT32, buffer: int = 0) -> int:
        tensor = copy.copy(self.tensors[x])
        tensor.name, tensor.type, tensor.buffer, tensor.quantization = None, kind, buffer, None
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def changed_constant(self, x: int, change: Callable[[Array], Array]) -> int:
        values = self.weights(x)
        assert values is not None
        buffer = self.file.add_buffer(4 * values.size, lambda: change(values).astype(np.float32))
        return self.like(x, buffer=buffer)

    def number(self, value: float) -> int:
        buffer = self.file.add_buffer(4, lambda: np.array([value], np.float32))
        self.tensors.append(schema.TensorT(shape=[], type=FLOAT32, buffer=buffer, hasRank=True))
        return len(self.tensors) - 1

    def emit(self, code: str, *inputs: int, into: int | None = None) -> int:
        """Its result, unless that is given, is float32 and shaped as its first input."""
        result = self.like(inputs[0]) if into is None else into
        self.operators.append(schema.OperatorT(self.file.code_index(code), list(inputs), [result]))
        return result
