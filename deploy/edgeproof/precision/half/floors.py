"""Floors under a logarithm or a divisor that half precision rounds to zero."""

import math
from dataclasses import replace

from edgeproof.errors import Finding
from edgeproof.graph.build import op
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.half import SMALLEST_HALF
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.rewrite import rewrite
from edgeproof.graph.simplify.terms import number


def with_sound_floors(graph: Graph) -> Graph:
    notes: list[Finding] = []

    def rule(node: Node) -> Value | None:
        if node.op == "Log" and (floor := _tiny_floor(node.operands[0])):
            # The logarithm of the floor fits, where the floor does not.
            return op("Max", node.outputs[0], math.log(floor))
        at = _divisor_position(node)
        if at is None or not (raised := _raised(node.operands[at])):
            return None
        divisor, least = raised
        if least < SMALLEST_HALF:
            reason = f"its divisor's floor of {least:.3g} became 6.1e-05, to fit half precision"
            notes.append(
                node.origin.finding(reason, "Only a quotient by less than that can differ.")
            )
        return op(node.op, *node.operands[:at], divisor, *node.operands[at + 1 :])

    floored = rewrite(graph, rule)
    return replace(floored, notes=(*floored.notes, *notes)) if notes else floored


def _divisor_position(node: Node) -> int | None:
    if node.op == "Pow" and (number(node.operands[1]) or 0) < 0:
        return 0
    return {"Div": 1, "Reciprocal": 0}.get(node.op)


def _tiny_floor(x: Value) -> float | None:
    """What keeps x above zero: max(x, floor), a clip, or an added epsilon."""
    node = x.made_by("Max", "Clip", "Add")
    if node is None or x.dtype.kind != "f":
        return None
    floors = (v and number(v) for v in (node.inputs[1:2] if node.op == "Clip" else node.inputs))
    return next((floor for floor in floors if floor and 0 < floor < SMALLEST_HALF), None)


def _raised(x: Value) -> tuple[Value, float] | None:
    """A divisor that cannot become zero, and the least that the source's could be."""
    node = x.node
    if node is None:
        return None
    if node.op in RESHAPES or node.op == "Expand":
        inner = _raised(node.operands[0])
        return inner and (op(node.op, inner[0], *node.inputs[1:], **node.attrs), inner[1])
    if node.op == "Sqrt" and (floor := _tiny_floor(node.operands[0])):
        return op("Max", x, max(math.sqrt(floor), SMALLEST_HALF)), math.sqrt(floor)
    if not (floor := _tiny_floor(x)):
        return None
    if node.op == "Add":  # The sum may be negative.
        return op("Where", op("Equal", x, 0), SMALLEST_HALF, x), floor
    return op(
        node.op, *(SMALLEST_HALF if v and number(v) == floor else v for v in node.inputs)
    ), floor
