"""Passes: a rule is offered each node in turn, and a new graph is made of what it returns."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from edgeproof.errors import Finding, Refusal, Unsupported
from edgeproof.graph.build import make, standing_for, typed_node
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.protos import schema

Replacement = Value | Sequence[Value] | None
"""What stands for a node's results. None keeps the node."""
_Rule = Callable[[Node, Node, Counter[Value]], Replacement]
"""Takes a node, its copy with rewritten inputs, and how often each value is read."""


def rewrite(graph: Graph, rule: Callable[[Node], Replacement]) -> Graph:
    """Apply a rule throughout, subgraphs included. It sees nodes with their inputs rewritten.

    Raises Refusal with every node for which the rule raised Unsupported.
    """
    return rewrite_with_uses(graph, lambda node, _: rule(node))


def rewrite_with_uses(graph: Graph, rule: Callable[[Node, Counter[Value]], Replacement]) -> Graph:
    """As `rewrite`, for a rule that asks how often the values before the node are read."""
    return _rewritten(graph, lambda _, copy, uses: rule(copy, uses))


def rewrite_at(graph: Graph, rules: Mapping[Node, Callable[[Node], Replacement]]) -> Graph:
    """As `rewrite`, with a rule for each of some nodes that an analysis of the graph chose."""
    return _rewritten(graph, lambda node, copy, _: rules[node](copy) if node in rules else None)


def _rewritten(graph: Graph, rule: _Rule) -> Graph:
    current: dict[Value, Value] = {}
    uses = Counter({value: graph.uses[value] for value in graph.inputs.values()})
    findings: list[Finding] = []
    # Nodes are kept up to the first change. The rest are all copied, which keeps their order.
    changed = False
    for node in graph.nodes:
        results: Sequence[Value] = node.outputs
        try:
            with standing_for(node.origin):
                if changed or node.bodies:
                    results = _copy(node, current, rule)
                if (copy := results[0].node) and (
                    replacement := rule(node, copy, uses)
                ) is not None:
                    results = [replacement] if isinstance(replacement, Value) else replacement
        except Unsupported as error:
            findings.append(node.origin.finding(error.reason, error.remedy))
        except Refusal as refusal:
            findings += refusal.findings
        changed = changed or results is not node.outputs
        for old, new in zip(node.outputs, results):
            current[old] = new
            uses[new] += graph.uses[old]
            new.name = new.name or old.name
    if findings:
        raise Refusal(findings)
    if not changed:
        return graph
    return replace(graph, outputs={name: current.get(v, v) for name, v in graph.outputs.items()})


def _copy(node: Node, current: dict[Value, Value], rule: _Rule) -> tuple[Value, ...]:
    inputs = [value and current.get(value, value) for value in node.inputs]
    bodies = {key: _rewritten(body, rule) for key, body in node.bodies.items()}
    unchanged = all(_same_type(old, new) for old, new in zip(node.inputs, inputs) if old and new)
    if unchanged or bodies or not schema(node.op):
        return typed_node(node.op, inputs, {**node.attrs, **bodies}, node.outputs).outputs
    return make(node.op, inputs, node.attrs, len(node.outputs))


def _same_type(old: Value, new: Value) -> bool:
    return (old.dims, old.dtype, old.data is None) == (new.dims, new.dtype, new.data is None)
