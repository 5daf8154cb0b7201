"""An int8 plan written into the graph, for a TensorRT that takes precision from Q/DQ nodes."""

from dataclasses import replace
from functools import cache

import numpy as np

from edgeproof.graph.build import op, standing_for, typed_node
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.precision.weights.channels import WEIGHTED, channel_axis, to_int8, weight_scales
from edgeproof.targets.tensorrt.int8.steps import Plan, fused_input, scales


def with_qdq(graph: Graph, plan: Plan, *, dla: bool) -> Graph:
    """Round what each int8 node reads. A ReLU stays next to its layer, so that the two fuse.

    Before:  x -> Conv(w) -> Relu -> Conv(v)
    After:   x -> Q -> DQ -> Conv(DQ(w8)) -> Relu -> Q -> DQ -> Conv(DQ(v8))
    """
    copies: dict[Value, Value] = {}
    scale_of = scales(plan)

    @cache
    def rounded(value: Value) -> Value:
        grid = constant(scale_of[value], value.dtype), constant(0, np.int8)
        return op("DequantizeLinear", op("QuantizeLinear", copies.get(value, value), *grid), *grid)

    def operand(node: Node, position: int, value: Value) -> Value:
        if node in plan.ops and value in scale_of and value is not fused_input(node, graph):
            return rounded(value)
        if node in plan.ops and node.op in WEIGHTED and position == 1 and value.data is not None:
            return _rounded_weights(value, channel_axis(node.op, node.attrs, value.rank))
        return copies.get(value, value)

    outputs = dict.fromkeys(graph.outputs.values())
    read_as_int8 = {value for node in plan.ops for value in node.operands}
    results: dict[Value, Value] = {}
    for node in graph.nodes:
        with standing_for(node.origin):
            inputs = [value and operand(node, i, value) for i, value in enumerate(node.inputs)]
            copy = typed_node(node.op, inputs, node.attrs, node.outputs)
            for old, new in zip(node.outputs, copy.outputs):
                copies[old], new.name = new, old.name
                if old in outputs:
                    # A DLA layer that reads int8 also writes it. On the GPU, an output that is
                    # read again shows what its readers get.
                    leaves_as_int8 = node in plan.ops and (dla or old in read_as_int8)
                    results[old] = rounded(old) if leaves_as_int8 else new
    return replace(graph, outputs={name: results.get(v, v) for name, v in graph.outputs.items()})


def _rounded_weights(weights: Value, axis: int) -> Value:
    steps = weight_scales(weights.known(), axis)
    codes = constant(to_int8(weights.known(), steps))
    grid = constant(steps.ravel(), weights.dtype), constant(np.zeros(steps.size, np.int8))
    return op("DequantizeLinear", codes, *grid, axis=axis)
