"""Deep matrix products in half precision, where the GPU also accumulates in half.

Once a running sum is large, each further term loses most of its bits. Partial sums stay small.
"""

from itertools import pairwise

from edgeproof.graph import ops
from edgeproof.graph.decompose.forms import total
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.rewrite import rewrite
from edgeproof.layout.lowering import is_static

_DEEP = 1024
_PART, _MAX_PARTS = 384, 16


def in_partial_sums(graph: Graph) -> Graph:
    return rewrite(graph, _split)


def _split(node: Node) -> Value | None:
    if node.op != "MatMul" or not is_static(node):
        return None
    a, b = node.operands
    depth = a.shape[-1]
    if depth <= _DEEP:
        return None
    width = max(_PART, -(-depth // (4 * _MAX_PARTS)) * 4)  # Whole groups of four channels.
    parts = (range(*bounds) for bounds in pairwise([*range(0, depth, width), depth]))
    return total(
        ops.select(a, {a.rank - 1: part}) @ ops.select(b, {max(b.rank - 2, 0): part})
        for part in parts
    )
