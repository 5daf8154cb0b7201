"""A float16 source as float32, since the DLA takes its precision from the build."""

from dataclasses import replace

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import standing_for, typed_node
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.ports import Port
from edgeproof.graph.protos import schema

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_TYPED_BY_ATTRIBUTE = {"dtype", "output_dtype", "precision", "value"}


def in_single(graph: Graph) -> Graph:
    """Casts between the two types, which would be GPU work, fall away.

    A graph that only casts stays as it is, and so does one with a node whose types are fixed.
    """
    half = [n for n in graph.nodes if any(v.dtype == _HALF for v in (*n.operands, *n.outputs))]
    if all(node.op == "Cast" for node in half) or any(map(_has_fixed_types, half)):
        return graph
    copies = {value: _like(value) for value in graph.inputs.values()}

    def read(value: Value) -> Value:
        if value.data is not None and value.dtype == _HALF and value not in copies:
            copies[value] = constant(value.data, _SINGLE)
        return copies.get(value, value)

    for node in graph.nodes:
        inputs, like = [v and read(v) for v in node.inputs], [*map(_like, node.outputs)]
        with standing_for(node.origin):
            if node.op == "Cast":
                results = [ops.cast(read(node.operands[0]), like[0].dtype)]
            else:
                results = [*typed_node(node.op, inputs, node.attrs, like).outputs]
        for old, new in zip(node.outputs, results):
            copies[old], new.name = new, new.name or old.name
    return replace(
        graph,
        inputs={name: read(value) for name, value in graph.inputs.items()},
        outputs={name: read(value) for name, value in graph.outputs.items()},
        input_ports=_ports(graph.input_ports),
        output_ports=_ports(graph.output_ports),
    )


def _has_fixed_types(node: Node) -> bool:
    return bool(node.bodies or not schema(node.op) or _TYPED_BY_ATTRIBUTE & node.attrs.keys())


def _like(value: Value) -> Value:
    return Value(_SINGLE if value.dtype == _HALF else value.dtype, value.dims, name=value.name)


def _ports(ports: tuple[Port, ...]) -> tuple[Port, ...]:
    return tuple(replace(p, dtype=_SINGLE.name) if p.dtype == _HALF.name else p for p in ports)
