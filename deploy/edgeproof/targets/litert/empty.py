"""Inputs and outputs with no elements, such as a decoder's first past. The GPU takes none."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from edgeproof.errors import Finding
from edgeproof.graph.build import make
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.ports import Port
from edgeproof.graph.protos import schema
from edgeproof.graph.rewrite import Replacement, rewrite

_LEFT_OUT = "it has no elements, so the file leaves it out, which keeps the model on the GPU"


def without_empty_ports(graph: Graph) -> Graph:
    """A model whose outputs are all empty keeps them, as a file must have one."""
    if any(map(_is_empty, graph.inputs.values())):
        graph = rewrite(graph, _reading_constants)
    outputs = {name: y for name, y in graph.outputs.items() if not _is_empty(y)} or graph.outputs
    read = Graph({}, outputs).uses
    inputs = {name: x for name, x in graph.inputs.items() if read[x] or not _is_empty(x)}
    gone = [(name, "input") for name in graph.inputs if name not in inputs]
    gone += [(name, "output") for name in graph.outputs if name not in outputs]
    if not gone:
        return graph
    return Graph(
        inputs,
        outputs,
        tuple(port for port in graph.input_ports if port.name in inputs),
        tuple(port for port in graph.output_ports if port.name in outputs),
        (*graph.notes, *(Finding(name, kind, _LEFT_OUT) for name, kind in gone)),
    )


def with_omitted(written: Iterable[Port], declared: Iterable[Port]) -> tuple[Port, ...]:
    """The file's ports, and in their places those that it leaves out."""
    by_name = {port.name: port for port in written}
    return tuple(by_name.get(port.name) or replace(port, omitted=True) for port in declared)


def _is_empty(x: Value) -> bool:
    return x.is_static and 0 in x.dims


def _reading_constants(node: Node) -> Replacement:
    if node.bodies or not schema(node.op):
        return None
    empty = {x: constant(np.zeros(x.shape, x.dtype)) for x in node.operands if _is_empty(x)}
    if all(x.data is not None for x in empty):
        return None
    return make(
        node.op, [x and empty.get(x, x) for x in node.inputs], node.attrs, len(node.outputs)
    )
