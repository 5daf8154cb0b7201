"""Workarounds that are made on the graph, before it is lowered."""

from edgeproof.graph import ops
from edgeproof.graph.arguments import argument
from edgeproof.graph.build import make, op
from edgeproof.graph.decompose.forms import along, chunks, is_float, plus
from edgeproof.graph.ir import Node, Value
from edgeproof.layout.lowering import is_static


def with_run_time_weights(node: Node) -> Value | None:
    if node.op not in ("Conv", "ConvTranspose"):
        return None
    (x, w), bias, group = node.operands[:2], argument(node, 2), node.attrs.get("group", 1)
    if x.data is not None and w.data is None:  # Clamped to x from both sides, any value is x.
        first = ops.select(w, dict.fromkeys(range(w.rank), range(1)))
        varying = op("Max", op("Min", first, x), x)
        (y,) = make(node.op, (varying, *node.inputs[1:]), node.attrs, 1)
        return (y.node and with_run_time_weights(y.node)) or y
    if w.data is None and group > 1 and not x.shape[1] == group == w.shape[0]:
        parts = zip(chunks(x, 1, group), chunks(w, 0, group))
        y = ops.concat([make(node.op, part, {**node.attrs, "group": 1}, 1)[0] for part in parts], 1)
    elif bias and bias.data is None:
        (y,) = make(node.op, (x, w), node.attrs, 1)
    else:
        return None
    return plus(y, bias and along(bias, 1, y.rank))


def without_known_truth(node: Node) -> Value | None:
    if node.op not in ("And", "Or") or not is_static(node):
        return None
    for known, other in (node.operands, node.operands[::-1]):
        if known.data is not None and known.data.size == 1:
            decides = known.data.item() == (node.op == "Or")
            return ops.expand(known if decides else other, node.outputs[0].shape)
    return None


def signed_power(node: Node) -> Value | None:
    if node.op != "Pow" or not is_float(node.operands[0]):
        return None
    base, exponent = node.operands
    if base.made_by("Abs", "Exp", "Relu", "Sigmoid", "Sqrt"):
        return None
    if (base.data is not None and (base.data > 0).all()) or (
        exponent.data is not None and (exponent.data % 1 != 0).all()
    ):
        return None
    is_whole = op("Equal", op("Floor", exponent), exponent)
    size = op("Pow", op("Where", is_whole, op("Abs", base), base), exponent)
    halved = exponent * 0.5
    is_odd = op("Greater", halved, op("Floor", halved))
    signed = op("Where", op("And", is_odd, op("Less", base, 0)), -size, size)
    return op("Where", op("Equal", exponent, 0), 1, signed)
