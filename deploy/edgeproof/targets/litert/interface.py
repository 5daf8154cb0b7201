"""A graph's inputs and outputs as LiteRT tensors, and the program between them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from edgeproof.errors import Finding, Refusal, Unsupported
from edgeproof.graph.ir import Graph, Origin, Value
from edgeproof.graph.ports import Port
from edgeproof.layout.order import Sizes
from edgeproof.layout.permute import RANK
from edgeproof.layout.views import View
from edgeproof.targets.litert.builder import Builder, compute_type, stored_shape
from edgeproof.targets.litert.program import DYNAMIC, INT, Program, Tensor

_PORT_TYPES = ("float32", "float16", "float64", "int32", "int16", "int8", "uint16", "uint8", "bool")


def lowered(graph: Graph) -> Program:
    """The program for a model's graph, or for a body of one of its nodes."""
    b = Builder()
    is_main = bool(graph.output_ports)
    inputs = {name: _port_like(value, is_main) for name, value in graph.inputs.items()}
    for (name, value), tensor in zip(graph.inputs.items(), inputs.values()):
        b.origin, tensor.source = Origin(name, "input"), value
        b.views[value] = View.of(b.cast(tensor, compute_type(value.dtype)), stored_shape(value))
    b.run(graph)
    outputs = {}
    for name, value in graph.outputs.items():
        b.origin = value.node.origin if value.node else Origin(name, "output")
        try:
            outputs[name] = _output(b, value, _port_like(value, is_main))
        except Unsupported as error:
            raise Refusal([b.origin.finding(error.reason, error.remedy)]) from None
    program = Program(inputs, outputs, b.operators)
    program.prune()
    return program


def _output(b: Builder, value: Value, like: Tensor) -> Tensor:
    view = b.view(value)
    if isinstance(view.stored, np.ndarray):  # The delegate takes no operator on constants alone.
        return Tensor(like.dtype, like.shape, b.realize_plain(view, like.shape).data)
    if DYNAMIC in like.shape and isinstance(view.stored, Tensor):
        # Python cannot read an empty result that an operator sized as it ran, but can its copy.
        return b.emit("CAST", view.stored, dtype=like.dtype)
    return b.cast(b.realize_plain(view, like.shape), like.dtype)


def _port_like(value: Value, is_main: bool) -> Tensor:
    if not is_main:
        return Tensor(compute_type(value.dtype), stored_shape(value))
    dtype = INT if value.dtype == np.int64 else value.dtype
    return Tensor(dtype, _within_rank(value.shape) if value.is_static else stored_shape(value))


def _within_rank(shape: Sizes) -> Sizes:
    """Merge the smallest neighbours, and keep the batch."""
    while len(shape) > RANK:
        at = min(range(1, len(shape) - 1), key=lambda axis: math.prod(shape[axis : axis + 2]))
        shape = (*shape[:at], math.prod(shape[at : at + 2]), *shape[at + 2 :])
    return shape


def check_ports(graph: Graph) -> None:
    findings = []
    for kind, values in (("input", graph.inputs), ("output", graph.outputs)):
        for name, value in values.items():
            if value.dtype.name not in (*_PORT_TYPES, "int64"):
                reason = f"LiteRT cannot take or return {value.dtype.name}"
                findings.append(Finding(name, kind, reason, "Use float32 or int32 there."))
            if "\0" in name:
                reason = "LiteRT cuts a name off at its NUL character"
                findings.append(Finding(name, kind, reason, "Rename it."))
    if findings:
        raise Refusal(findings)


def as_written(ports: Iterable[Port], tensors: Mapping[str, Tensor]) -> tuple[Port, ...]:
    def written(port: Port, tensor: Tensor) -> Port:
        shape = port.shape if DYNAMIC in tensor.shape else tensor.shape
        return replace(port, dtype=tensor.dtype.name, shape=shape)

    return tuple(written(port, tensors[port.name]) for port in ports)
