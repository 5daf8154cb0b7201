"""A bias on attention's keys adds one number to a whole row of scores, which a softmax ignores.

So training leaves it free to grow, and half precision then loses the scores' differences.
"""

import numpy as np

from edgeproof.graph.arguments import permutation
from edgeproof.graph.ir import Array, Graph, Node, Value
from edgeproof.graph.rewrite import rewrite_at

_LARGE = 8


def without_key_biases(graph: Graph) -> Graph:
    sums = (_key_bias(node, graph) for node in graph.nodes if node.op == "Softmax")
    return rewrite_at(graph, dict.fromkeys(filter(None, sums), _varying))


def _varying(node: Node) -> Value:
    return next(x for x in node.operands if x.data is None)


def _scales(node: Node) -> bool:
    factors = node.operands if node.op == "Mul" else node.operands[1:] * (node.op == "Div")
    return any(x.data is not None and x.data.size == 1 for x in factors)


def _key_bias(softmax: Node, graph: Graph) -> Node | None:
    def maker(x: Value) -> Node | None:
        return x.node if x.is_static and graph.uses[x] == 1 else None

    def product(x: Value) -> Node | None:
        node = maker(x) if x.dims == scores.dims else None
        if node and (node.op == "Add" or _scales(node)):
            return next(filter(None, map(product, node.operands)), None)
        return node if node and node.op == "MatMul" and node.operands[1].rank > 1 else None

    scores = softmax.operands[0]
    is_last = softmax.attrs.get("axis", -1) % scores.rank == scores.rank - 1
    if not is_last or not (found := product(scores)):
        return None
    moves: list[Node] = []
    x = found.operands[1]
    while (node := maker(x)) and (node.op in ("Reshape", "Transpose") or _scales(node)):
        moves.append(node)
        x = _varying(node)
    biases = [b.data for b in node.operands if b.data is not None] if node else []
    if not node or node.op != "Add" or len(biases) != 1 or _varying(node).dims != x.dims:
        return None
    if np.abs(biases[0]).max() < _LARGE:
        return None
    bias = np.broadcast_to(biases[0], x.shape)
    for move in reversed(moves):
        bias = _moved(bias, move)
    return node if (bias == bias[..., :1]).all() else None


def _moved(bias: Array, move: Node) -> Array:
    if move.op == "Transpose":
        return bias.transpose(permutation(move))
    return bias.reshape(move.outputs[0].shape)
