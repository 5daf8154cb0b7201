"""Loops as WHILE runs them: on a condition and a state alone."""

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op, typed_node
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.sizes import reshaped, sizes_of, vector
from edgeproof.graph.trace.containers import zeros
from edgeproof.targets.litert.dynamic.table import restates


@restates("Loop")
def loop(
    node: Node, count: Value | None, condition: Value, *inputs: Value, body: Graph, captured: int
) -> list[Value] | None:
    """The index joins the state. So do the rows, as one growing vector and the shape of a row."""
    index, going, *parameters = body.inputs.values()
    carried = len(inputs) - captured
    goes_on, *results = body.outputs.values()
    if count is None and len(results) == carried and not body.uses[index]:
        return None
    if count and count.data is not None and count.data >= np.iinfo(np.int32).max:
        count = None
    first = [constant(0), *inputs[:carried]]
    state = [index, *parameters[:carried]]
    outer, inner = list(inputs[carried:]), parameters[carried:]
    last = [index + 1, *results[:carried]]
    for row in results[carried:]:
        gathered = Value(row.dtype, (None,))
        # The 1 keeps a scalar's shape from being an empty tensor.
        shape = vector([*sizes_of(row), 1])
        first += [zeros(row.dtype, (0,)), zeros(shape.dtype, shape.dims)]
        state += [gathered, Value(shape.dtype, shape.dims)]
        last += [ops.concat([gathered, ops.reshape(row, [-1])], 0), shape]
    if count:
        limit = Value(index.dtype, ())
        outer, inner = [*outer, count], [*inner, limit]
        condition = op("And", condition, op("Greater", count, 0))
        goes_on = op("And", goes_on, op("Less", last[0], limit))
    plain = Graph(
        {f"input_{i}": x for i, x in enumerate([Value(index.dtype, ()), going, *state, *inner])},
        {f"output_{i}": y for i, y in enumerate([goes_on, *last])},
    )
    attrs = {"body": plain, "captured": len(outer)}
    trips, *final = typed_node("Loop", [None, condition, *first, *outer], attrs, state).outputs
    stacks = []
    for like, flat, shape in zip(
        node.outputs[carried:], final[carried::2], final[carried + 1 :: 2]
    ):
        found = [trips, *(op("Gather", shape, axis) for axis in range(like.rank - 1))]
        sizes = [size if isinstance(size, int) else n for size, n in zip(like.dims, found)]
        stacks.append(reshaped(flat, sizes))
    return [*final[:carried], *stacks]
