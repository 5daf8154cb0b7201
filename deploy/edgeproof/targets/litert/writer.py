"""The .tflite file: its structure is packed, and the weights are streamed after that.

A flatbuffer's vectors may lie anywhere after the table that names them, so the weights are part
of it, where every reader finds them. Only a file past its 2 GiB has them by offset instead.
"""

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof.graph.weights import Written
from edgeproof.targets.litert.metadata import NAME, Metadata
from edgeproof.targets.litert.program import (
    DYNAMIC,
    Operator,
    Program,
    Quantization,
    Tensor,
    tensor_names,
)
from edgeproof.targets.litert.versions import oldest_runtime, version

SIGNATURE = "serving_default"
_NOT_DELEGATED = "VALIDATION:"
"""LiteRT offers no delegate a subgraph whose name starts so."""
_ALIGNMENT = 64
_DATA_SLOT, _OFFSET_SLOT = 4, 6  # Of a Buffer. Where it lies is known once the structure is packed.
_MAX_INSIDE_BYTES = (2 << 30) - (64 << 20)  # The rest is room for the structure.
# Shape inputs are read from the flatbuffer itself by some tools, so small constants stay in it.
_MAX_INLINE_BYTES = 256

# Where the options table is not named as its operator is.
_OPTIONS = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
    **dict.fromkeys(("REDUCE_ANY", "REDUCE_ALL"), "Reducer"),
}
_TABLES = {name.upper(): name for name in vars(schema.BuiltinOptions) if name.endswith("Options")}


def write(program: Program, path: Path) -> None:
    write_signatures({SIGNATURE: program}, path)


def write_signatures(
    programs: Mapping[str, Program], path: Path, metadata: Metadata | None = None
) -> None:
    """A weight is written once, however many of them read it."""
    model = _Model(programs)
    if metadata:
        model.root.metadata.append(model.entry(NAME, metadata.buffer))
    structure = model.pack()
    root = schema.Model.GetRootAs(structure)
    with path.open("wb") as file:
        file.seek(len(structure))
        for index, tensor in model.appended.items():
            file.write(bytes(-(file.tell() + 4) % _ALIGNMENT))
            table = root.Buffers(index)._tab
            if model.weights_inside:
                slot = table.Pos + table.Offset(_DATA_SLOT)
                struct.pack_into("<I", structure, slot, file.tell() - slot)
            else:
                slot = table.Pos + table.Offset(_OFFSET_SLOT)
                struct.pack_into("<Q", structure, slot, file.tell() + 4)
            file.write(struct.pack("<I", _size(tensor) if model.weights_inside else 0))
            file.write(_bytes(tensor).data)
        file.seek(0)
        file.write(structure)
    if metadata:
        metadata.append_files(path)


def _size(tensor: Tensor) -> int:
    count = math.prod(tensor.shape)
    return count // 2 if tensor.dtype.name == "int4" else count * tensor.dtype.itemsize


def _bytes(tensor: Tensor) -> Any:
    if tensor.dtype.name == "int4":  # Two to a byte, the first in its low half.
        codes = np.ascontiguousarray(tensor.data, np.int8).reshape(-1).view(np.uint8)
        return codes[::2] & 0xF | codes[1::2] << 4
    # Narrowed first, a transposed weight is read in the order in which it lies.
    return (
        np.ascontiguousarray(tensor.known().astype(tensor.dtype, copy=False))
        .reshape(-1)
        .view(np.uint8)
    )


class _InlineBuffer(schema.BufferT):  # type: ignore[misc]
    """The schema asks for 16-byte alignment, which its generated code does not give."""

    def Pack(self, builder: Any) -> Any:
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class _SharedScales(schema.QuantizationParametersT):  # type: ignore[misc]
    """Packed once, as a vocabulary's scales take a megabyte."""

    _offset = None

    def Pack(self, builder: Any) -> Any:
        self._offset = self._offset or super().Pack(builder)
        return self._offset


class _Model:
    def __init__(self, entries: Mapping[str, Program]) -> None:
        bodies = (body for entry in entries.values() for body in entry.with_subgraphs())
        self.programs = list(dict.fromkeys([*entries.values(), *bodies]))
        self.names = {p: "main" if key == SIGNATURE else key for key, p in entries.items()}
        for entry in (entry for entry in entries.values() if entry.front):
            for part in (part for part in entry.with_subgraphs() if part is not entry.front):
                self.names[part] = _NOT_DELEGATED + self.names.get(part, "body")
        self.scales: dict[Quantization, Any] = {}
        self.codes: dict[tuple[str, int], int] = {}
        self.buffers = [schema.BufferT()]
        self.buffer_of: dict[Tensor, int] = {}
        self.written: Written[Tensor] = Written()
        self.appended: dict[int, Tensor] = {}
        subgraphs = [self._subgraph(program) for program in self.programs]
        sizes = (_size(tensor) + _ALIGNMENT for tensor in self.appended.values())
        self.weights_inside = sum(sizes) < _MAX_INSIDE_BYTES
        if self.weights_inside:
            for index in self.appended:
                self.buffers[index] = schema.BufferT(data=np.empty(0, np.uint8))
        signatures = [
            schema.SignatureDefT(
                inputs=list(map(schema.TensorMapT, entry.inputs, subgraphs[index].inputs)),
                outputs=list(map(schema.TensorMapT, entry.outputs, subgraphs[index].outputs)),
                signatureKey=key,
                subgraphIndex=index,
            )
            for index, (key, entry) in enumerate(entries.items())
        ]
        self.root = schema.ModelT(
            version=3,
            operatorCodes=[_operator_code(*code) for code in self.codes],
            subgraphs=subgraphs,
            description="edgeproof",
            metadata=[self._oldest_runtime()],
            buffers=self.buffers,
            signatureDefs=signatures,
        )

    def pack(self) -> bytearray:
        builder = flatbuffers.Builder(1 << 16)
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytearray(builder.Output())

    def _oldest_runtime(self) -> Any:
        major, minor = oldest_runtime(o for program in self.programs for o in program.operators)
        return self.entry("min_runtime_version", f"{major}.{minor}.0".encode().ljust(16, b"\0"))

    def entry(self, name: str, content: bytes) -> Any:
        self.buffers.append(_InlineBuffer(data=np.frombuffer(content, np.uint8)))
        return schema.MetadataT(name=name, buffer=len(self.buffers) - 1)

    def _subgraph(self, program: Program) -> Any:
        names = tensor_names(program)
        index = {tensor: position for position, tensor in enumerate(names)}
        tensors = [self._tensor(tensor, name) for tensor, name in names.items()]
        for entry, (tensor, name) in zip(tuple(tensors), names.items()):
            if (grid := tensor.quantization) and grid.block:  # Its scales are a tensor too.
                details = schema.BlockwiseQuantizationT(len(tensors), -1, grid.block)
                kind = schema.QuantizationDetails.BlockwiseQuantization
                entry.quantization = schema.QuantizationParametersT(
                    detailsType=kind, details=details
                )
                scales = Tensor(np.dtype(np.float16), grid.scale.shape, grid.scale)
                tensors.append(self._tensor(scales, f"{name};scales"))
        return schema.SubGraphT(
            tensors=tensors,
            inputs=[index[tensor] for tensor in program.inputs.values()],
            outputs=[index[tensor] for tensor in program.outputs.values()],
            operators=[self._operator(operator, index) for operator in program.operators],
            name=self.names.get(program) or f"body_{self.programs.index(program)}",
        )

    def _tensor(self, tensor: Tensor, name: str) -> Any:
        entry = schema.TensorT(name=name, hasRank=True, buffer=self._buffer(tensor))
        entry.type = getattr(schema.TensorType, tensor.dtype.name.upper())
        entry.shape = [1 if size == DYNAMIC else size for size in tensor.shape]
        if DYNAMIC in tensor.shape:
            entry.shapeSignature = list(tensor.shape)
        if (quantization := tensor.quantization) and not quantization.block:
            scales = _SharedScales(
                scale=np.asarray(quantization.scale, np.float32).ravel(),
                zeroPoint=np.asarray(quantization.zero_point, np.int64).ravel(),
                quantizedDimension=quantization.axis,
            )
            entry.quantization = self.scales.setdefault(quantization, scales)
        return entry

    def _buffer(self, tensor: Tensor) -> int:
        if tensor.data is None or not tensor.size:
            return 0
        tensor = self.written.first(tensor.data, tensor.dtype, tensor)
        if tensor not in self.buffer_of:
            size = _size(tensor)
            if size <= _MAX_INLINE_BYTES:
                buffer = _InlineBuffer(data=_bytes(tensor))
            else:
                buffer = schema.BufferT(offset=1, size=size)
                self.appended[len(self.buffers)] = tensor
            self.buffer_of[tensor] = len(self.buffers)
            self.buffers.append(buffer)
        return self.buffer_of[tensor]

    def _operator(self, operator: Operator, index: dict[Tensor, int]) -> Any:
        entry = schema.OperatorT(
            opcodeIndex=self.codes.setdefault((operator.code, version(operator)), len(self.codes)),
            inputs=[index[tensor] for tensor in operator.inputs],
            outputs=[index[tensor] for tensor in operator.outputs],
        )
        stem = _OPTIONS.get(operator.code, operator.code.replace("_", ""))
        fields = {
            key: self.programs.index(value) if isinstance(value, Program) else value
            for key, value in operator.options.items()
        }
        if operator.code == "STABLEHLO_COMPOSITE":
            entry.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
            entry.builtinOptions2 = schema.StableHLOCompositeOptionsT(**fields)
        elif table := _TABLES.get(f"{stem}Options".upper()):
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            entry.builtinOptions = getattr(schema, f"{table}T")(**fields)
        return entry


def _operator_code(name: str, number: int) -> Any:
    code = getattr(schema.BuiltinOperator, name)
    return schema.OperatorCodeT(
        builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=number
    )
