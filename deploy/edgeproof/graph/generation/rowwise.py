"""The operators of which it is known along which axes they combine entries."""

from collections.abc import Collection

from edgeproof.graph.arguments import pad_widths, reduced_axes, slice_ranges
from edgeproof.graph.families import ELEMENTWISE, QDQ, REDUCTIONS, RESHAPES
from edgeproof.graph.ir import Node

ALIGNED = ELEMENTWISE | {"Concat", "GatherElements", "ScatterElements"}
"""Their operands' axes match from the end, so a constant among them can have a row a position."""

_DEFAULT_AXIS = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "TopK"), -1),
    **dict.fromkeys(("ArgMax", "ArgMin", "Concat", "Split", "Gather"), 0),
    **dict.fromkeys(("GatherElements", "ScatterElements"), 0),
}
NORMS = ("LayerNormalization", "RMSNormalization")
_KNOWN = (ELEMENTWISE | REDUCTIONS | RESHAPES).union(
    _DEFAULT_AXIS, NORMS, QDQ, ("Expand", "MatMul", "Pad", "Slice", "Tile", "Transpose")
)


def is_known(node: Node) -> bool:
    """The others are decomposed, where they can be. A Conv is for an encoder, or is refused."""
    return node.op in _KNOWN or node.op == "Conv"


def combined_axes(node: Node, operand: int) -> Collection[int]:
    """Those of one operand, counted from the end, along which the node mixes or moves entries."""
    x = node.inputs[operand]
    assert x
    axes: Collection[int] = ()
    if node.op not in _KNOWN:
        axes = range(x.rank)
    elif node.op == "MatMul":
        axes = [-2 if operand and x.rank > 1 else -1]
    elif node.op in NORMS:
        axes = range(node.attrs.get("axis", -1) % x.rank, x.rank)
    elif node.op in _DEFAULT_AXIS and (node.op, operand) != ("Gather", 1):
        axes = [node.attrs.get("axis", _DEFAULT_AXIS[node.op])]
    elif node.op in REDUCTIONS:
        axes = reduced_axes(node)
    elif node.op == "Pad":
        axes = pad_widths(node)
    elif node.op == "Slice":
        axes = [axis for axis, kept in slice_ranges(node).items() if kept != range(x.shape[axis])]
    return [axis % x.rank - x.rank for axis in axes]
