"""What TensorRT would compute from the shipped file in half precision, on the host.

ONNX Runtime's CPU computes in float32, even between tensors that are typed float16.
"""

import mmap
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper

from edgeproof.graph.export import external_tensor
from edgeproof.graph.families import QDQ
from edgeproof.graph.protos import schema
from edgeproof.sources.onnx.tensors import Weights
from edgeproof.sources.onnx.wire import without_weights
from edgeproof_runners.base import Job, Measurement, Runner, Wrapper
from edgeproof_runners.nvidia.model import Hints
from edgeproof_runners.nvidia.onnx_runtime import OnnxRuntimeRunner

_SINGLE, _HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
_TYPED_BY_ATTRIBUTE = {"Cast", "Constant", "ConstantOfShape", "EyeLike"}


class HalfSimulation(Wrapper):
    """Wraps the runner that times .onnx files as they are.

    In a `typed` graph, float16 tensors are rounded. Otherwise the builder's flag holds for all
    nodes but those that the file's hints keep in float32.
    """

    def __init__(self, inner: Runner, *, typed: bool, timed: bool) -> None:
        super().__init__(inner)
        self._typed, self._timed = typed, timed

    def run(self, job: Job) -> Measurement:
        if job.precision == "fp32" or job.times_only or job.model.suffix != ".onnx":
            return self.inner.run(job)
        samples = iter(job.samples)
        first = next(samples)
        path = job.scratch / "half" / "model.onnx"
        path.parent.mkdir()
        write_simulation(job.model, path, typed=self._typed)
        rounded = Job(path, chain([first], samples), path.parent)
        measurement = OnnxRuntimeRunner(timed=False).run(rounded)
        if self._timed and job.runs:
            timings = self.inner.run(replace(job, samples=[first])).timings
            measurement = replace(measurement, timings=timings)
        runtime = f"{job.precision} simulated in {measurement.runtime}"
        return replace(measurement, runtime=runtime, values="simulated")


def write_simulation(source: Path, path: Path, *, typed: bool) -> None:
    with source.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        model = onnx.ModelProto.FromString(without_weights(data))
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    with path.with_suffix(".data").open("wb") as weights:
        rounding = _Rounding(model, opset, typed, Weights(source), weights)
        rounding.rewrite(model.graph, Hints.of(model).fp32_nodes, {})
        rounding.move_weights()
    path.write_bytes(model.SerializeToString())


class _Rounding:
    """Every node computes in float32, from inputs and into results that half precision holds."""

    def __init__(
        self, model: onnx.ModelProto, opset: int, typed: bool, weights: Weights, file: BinaryIO
    ) -> None:
        self._main, self._opset, self._weights, self._file = model.graph, opset, weights, file
        self._stored = _HALF if typed else _SINGLE
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self._types = {name: tensor.data_type for name, tensor in self._constants.items()}
        self._rounded: dict[str, onnx.TensorProto] = {}
        self._read: set[str] = set()
        self._serials = count()

    def rewrite(self, graph: onnx.GraphProto, high: Container[str], outer: dict[str, str]) -> None:
        """`outer` gives, for tensors of the enclosing graphs, their float32 form once rounded."""
        for info in (*graph.input, *graph.value_info, *graph.output):
            self._types[info.name] = info.type.tensor_type.elem_type
        halves, nodes, in_int8 = dict(outer), [], set(_in_int8(graph.node))
        for position, node in enumerate(graph.node):
            before: list[onnx.NodeProto] = []
            after: list[onnx.NodeProto] = []
            bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            for body in bodies:
                if node.name not in high:
                    self.rewrite(body, (), halves)
                self._read.update(_names(body))
            if not bodies and node.name not in high and position not in in_int8:
                before, after = self._around(node, halves)
            self._read.update(node.input)
            nodes += [*before, node, *after]
        graph.ClearField("node")
        graph.node.extend(nodes)

    def move_weights(self) -> None:
        """Those that a node still reads as they are follow the rounded ones into the data file."""
        self._read.update(info.name for info in self._main.output)
        kept = [
            external_tensor(name, self._weights.read(tensor), self._file)
            if tensor.data_location == tensor.EXTERNAL
            else tensor
            for name, tensor in self._constants.items()
            if name in self._read
        ]
        self._main.ClearField("initializer")
        self._main.initializer.extend([*kept, *self._rounded.values()])

    def _around(
        self, node: onnx.NodeProto, halves: dict[str, str]
    ) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
        """Point a node at rounded tensors, and give the nodes that come before and after it."""
        before: list[onnx.NodeProto] = []
        after: list[onnx.NodeProto] = []
        definition = None if node.domain else schema(node.op_type, self._opset)
        is_typed = self._stored == _HALF
        if not definition or node.op_type == "Identity":
            return before, after
        if is_typed and (node.op_type in _TYPED_BY_ATTRIBUTE or "Random" in node.op_type):
            return before, after
        for i in self._stored_among(node.input, definition.inputs):
            name = node.input[i]
            if name in self._constants:
                halves[name] = self._rounded_weight(name)
            elif name not in halves:
                halves[name] = self._fresh(name)
                before += self._casts(name, halves[name], *[_HALF] * (not is_typed), _SINGLE)
            node.input[i] = halves[name]
        for i in self._stored_among(node.output, definition.outputs):
            name, node.output[i] = node.output[i], self._fresh(node.output[i])
            after += self._casts(node.output[i], name, _HALF, *[_SINGLE] * (not is_typed))
            halves |= {} if is_typed else {name: name}
        return before, after

    def _stored_among(
        self, names: Sequence[str], formals: Sequence[onnx.defs.OpSchema.FormalParameter]
    ) -> list[int]:
        """The positions of the tensors in half precision. Resize's scales, for one, never are."""
        return [
            i
            for i, name in enumerate(names)
            if self._types.get(name) == self._stored
            and "tensor(float16)" in formals[min(i, len(formals) - 1)].types
        ]

    def _rounded_weight(self, name: str) -> str:
        if name not in self._rounded:
            with np.errstate(over="ignore"):
                values = self._weights.read(self._constants[name]).astype(np.float16)
            values, fresh = values.astype(np.float32), self._fresh(name)
            self._rounded[name] = (
                external_tensor(fresh, values, self._file)
                if self._constants[name].data_location == onnx.TensorProto.EXTERNAL
                else onnx.numpy_helper.from_array(values, fresh)
            )
        return self._rounded[name].name

    def _casts(self, source: str, result: str, *types: int) -> list[onnx.NodeProto]:
        names = [source, *(self._fresh(source) for _ in types[1:]), result]
        steps = zip(names, names[1:], types)
        return [helper.make_node("Cast", [x], [y], to=to) for x, y, to in steps]

    def _fresh(self, name: str) -> str:
        return f"{name}/fp16/{next(self._serials)}"


def _in_int8(nodes: Sequence[onnx.NodeProto]) -> Iterator[int]:
    """The positions of Q/DQ nodes, and of those that TensorRT fuses with them."""
    made = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    read = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    for position, node in enumerate(nodes):
        if node.op_type in QDQ or (made.intersection(node.input) and node.output[0] in read):
            yield position


def _names(body: onnx.GraphProto) -> Iterable[str]:
    """All that a body's nodes read."""
    for node in body.node:
        yield from node.input
        for attribute in node.attribute:
            yield from _names(attribute.g)
