"""Where each operator runs. The delegate takes only the largest stretch that it accepts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from edgeproof.contract import PlacedNode, Placement
from edgeproof.targets.litert.accelerator import Accelerator
from edgeproof.targets.litert.costs import products
from edgeproof.targets.litert.program import Operator, Program, tensor_names
from edgeproof_runners.base import Delegation
from edgeproof_runners.litert import WHOLE_MODEL

_CALL = "it starts the part that is delegated"
_LATE = "it follows a size that depends on the data"
_CUT_OFF = "a node that the GPU turns down parts it from the largest stretch"


def predicted(program: Program, accelerator: Accelerator) -> Placement:
    if program.front:
        nodes = _nodes(program.front, accelerator)
        ends = tuple(set(range(len(nodes))).difference(*(node.reads for node in nodes)))
        call, *tail = _nodes(program, accelerator)
        tail = [replace(node, reads=tuple(len(nodes) + i for i in node.reads)) for node in tail]
        call = replace(call, reason=_CALL, remedy="", reads=ends)
        nodes += _turned_down(
            [call, *(replace(n, reason=n.reason if n.remedy else _LATE) for n in tail)], _LATE
        )
    else:
        nodes = _nodes(program, accelerator)
    on_cpu = sum(not node.accelerated for node in nodes)
    return Placement("predicted", accelerator.name, tuple(nodes), on_cpu, int(on_cpu < len(nodes)))


def _nodes(program: Program, accelerator: Accelerator) -> list[PlacedNode]:
    operators = [operator for operator in program.operators if not _widens_a_weight(operator)]
    names, position = tensor_names(program), {o: i for i, o in enumerate(operators)}
    rules = list(map(accelerator.broken_rule, operators))
    nodes = [
        PlacedNode(
            names[operator.output],
            operator.code,
            operator.origin.name,
            accelerated=rule is None,
            reason=rule.reason if rule else "",
            remedy=rule.remedy if rule else "",
            products=products(operator),
            reads=tuple(
                sorted({position[x.maker] for x in operator.inputs if x.maker in position})
            ),
        )
        for operator, rule in zip(operators, rules)
    ]
    fatal = next((rule.whole_model for rule in rules if rule and rule.whole_model), "")
    return _turned_down(nodes, fatal) if fatal else _largest_stretch(nodes)


def observed(prediction: Placement, delegation: Delegation) -> Placement:
    """The runtime gives counts, and reasons by operator type. Our rules say which nodes."""
    said, on_cpu = dict(delegation.rejections), delegation.total - delegation.accelerated
    if not on_cpu:
        nodes = [replace(n, accelerated=True, reason="", remedy="") for n in prediction.nodes]
    elif WHOLE_MODEL in said:
        nodes = _turned_down(prediction.nodes, said[WHOLE_MODEL])
    else:
        foreseen = {node.operator for node in prediction.nodes if node.remedy}

        def verdict(node: PlacedNode) -> PlacedNode:
            if node.operator in said and (node.remedy or node.operator not in foreseen):
                return replace(node, accelerated=False, reason=said[node.operator])
            return node if node.remedy else replace(node, accelerated=True, reason="")

        reasons = [node.reason for node in prediction.nodes]
        end = reasons.index(_CALL) if _CALL in reasons else len(reasons)
        nodes = _largest_stretch(list(map(verdict, prediction.nodes[:end])))
        nodes += prediction.nodes[end:]
    return Placement(
        "observed", prediction.accelerator, tuple(nodes), on_cpu, delegation.partitions
    )


def _widens_a_weight(operator: Operator) -> bool:
    return operator.code == "DEQUANTIZE" and operator.inputs[0].data is not None


def _turned_down(nodes: Sequence[PlacedNode], reason: str) -> list[PlacedNode]:
    return [replace(node, accelerated=False, reason=node.reason or reason) for node in nodes]


def _largest_stretch(nodes: Sequence[PlacedNode]) -> list[PlacedNode]:
    """LiteRT alternates between accepted nodes and the others, taking all that are ready."""
    turns: list[int] = []
    for node in nodes:
        ready = max((turns[earlier] for earlier in node.reads), default=0)
        is_odd = node.accelerated != nodes[0].accelerated
        turns.append(ready + (ready + is_odd) % 2)
    sizes = Counter(turn for node, turn in zip(nodes, turns) if node.accelerated)
    largest = max(sizes, key=sizes.__getitem__, default=None)
    return [
        replace(node, accelerated=False, reason=_CUT_OFF)
        if node.accelerated and turn != largest
        else node
        for node, turn in zip(nodes, turns)
    ]
