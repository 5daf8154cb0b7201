"""The `padded_nms` option: NonMaxSuppression with as many rows as there can be."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import argument
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.rewrite import rewrite


def _filled_up(node: Node, rows: int) -> Value:
    longer = ops.concat([node.outputs[0], constant(np.full((rows, 3), -1))], 0)
    return ops.reshape(ops.select(longer, {0: range(rows)}), (rows, 3))


def with_padded_nms(graph: Graph, form: Callable[[Node, int], Value] = _filled_up) -> Graph:
    """The unused rows come last and hold -1. A target can give its own `form` of such a node."""
    notes = []

    def rule(node: Node) -> Value | None:
        if node.op != "NonMaxSuppression":
            return None
        scores, limit = node.operands[1], argument(node, 2) or constant(0)
        if not scores.is_static or limit.data is None:
            raise Unsupported(
                "padded_nms needs a fixed number of boxes, and a constant limit on those selected",
                "Pick the candidates with TopK in place of a threshold, or remove padded_nms.",
            )
        batches, classes, count = scores.shape
        rows = batches * classes * min(max(limit.ints()[0], 0), count)
        reason = f"it is padded to {rows} rows with -1; ignore what is computed from those"
        notes.append(node.origin.finding(reason))
        return form(node, rows)

    padded = rewrite(graph, rule)
    return replace(padded, notes=(*padded.notes, *notes))
