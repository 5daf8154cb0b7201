"""Deep matrix products in half precision, where the GPU also accumulates in half.

Once a running sum is large, each further term loses most of its bits. Partial sums stay small, but
each is a kernel, so a product is split only if a simulation shows its error in the outputs.
"""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from edgeproof.contract import Guard
from edgeproof.errors import InputError
from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.cost import cost_of
from edgeproof.graph.decompose.forms import total
from edgeproof.graph.ir import Array, Graph, Node, Value
from edgeproof.graph.rewrite import rewrite_at
from edgeproof.layout.lowering import is_static
from edgeproof.precision.activations import Probe
from edgeproof.precision.half.measured import MOST_SAMPLES
from edgeproof.precision.half.simulation import steps_of, summed_in_half
from edgeproof_runners.base import Arrays

log = logging.getLogger(__name__)

ALLOWED = 0.005
"""The error that deep sums may add to an output: a quarter of the default gate."""
_DEEP = 1024
_PART, _MAX_PARTS = 384, 16
_WORK = 2e10
"""The multiply-accumulates to spend on more samples, and again on finding the worst products."""
_SATURATING = ("Softmax", "Sigmoid", "Tanh", "Reshape", "Transpose", "Squeeze", "Unsqueeze")


def with_every_split(graph: Graph, reason: str) -> tuple[Graph, list[Guard]]:
    return _all_split(graph, [node for node in graph.every_node() if _is_deep(node)], reason)


def with_same_splits(graph: Graph, earlier: Iterable[Guard]) -> Graph:
    """As in another signature of the file: a weight that is cut otherwise is stored again."""
    names = {guard.node for guard in earlier if guard.kind == "sum" and guard.kept}
    chosen = [node for node in graph.every_node() if _is_deep(node) and node.origin.name in names]
    return rewrite_at(graph, dict.fromkeys(chosen, _split))


def _all_split(graph: Graph, deep: Sequence[Node], reason: str) -> tuple[Graph, list[Guard]]:
    guards = [_guard(node, "setting", reason, kept=True) for node in deep]
    return rewrite_at(graph, dict.fromkeys(deep, _split)), guards


def with_earned_splits(graph: Graph, samples: Iterable[Arrays] | None) -> tuple[Graph, list[Guard]]:
    deep = [node for node in graph.every_node() if _is_deep(node) and _steps(node) > _DEEP]
    if not samples or not deep or not set(deep) <= set(graph.nodes):
        return _all_split(graph, deep, "no samples could show that its error is small")
    log.info("Simulating the deep sums")
    try:
        errors = _errors(graph, deep, samples)
    except InputError as error:
        return _all_split(graph, deep, f"it could not be simulated: {error}")
    guards: dict[Node, Guard] = {}
    left = 0.0
    for group in sorted(errors, key=errors.__getitem__):
        left = math.hypot(left, errors[group])  # Independent errors add up as squares.
        whose = "its sums add" if len(group) == 1 else f"{len(group)} products' sums add"
        reason = f"{whose} {errors[group]:.2%} to the outputs' error, of {ALLOWED:.1%} for all"
        guards |= {node: _guard(node, "simulation", reason, kept=left > ALLOWED) for node in group}
    rules = {node: _split for node in deep if guards[node].kept}
    return rewrite_at(graph, rules), [guards[node] for node in deep]


def _guard(node: Node, basis: str, reason: str, *, kept: bool) -> Guard:
    return Guard(node.origin.name, node.origin.op, "sum", kept, basis, reason)


def _is_deep(node: Node) -> bool:
    return node.op == "MatMul" and is_static(node) and node.operands[0].shape[-1] > _DEEP


def _steps(node: Node) -> float:
    """The terms of one running sum. A classifier's single row is shared among threads."""
    *rows, depth = node.operands[0].shape
    return steps_of(depth, math.prod(rows))


def _split(node: Node) -> Value:
    a, b = node.operands
    depth = a.shape[-1]
    width = max(_PART, -(-depth // (4 * _MAX_PARTS)) * 4)  # Whole groups of four channels.
    parts = (range(*bounds) for bounds in pairwise([*range(0, depth, width), depth]))
    return total(
        ops.select(a, {a.rank - 1: part}) @ ops.select(b, {max(b.rank - 2, 0): part})
        for part in parts
    )


def _errors(
    graph: Graph, deep: Sequence[Node], samples: Iterable[Arrays]
) -> dict[tuple[Node, ...], float]:
    """What groups of products add to the outputs' error: one group, unless that is too much."""
    simulation = _Simulation(graph, deep)
    runs = max(int(_WORK / max(cost_of(graph.nodes).products, 1)), 1)
    trials = (simulation.trial(x) for x in islice(samples, min(max(runs // 4, 1), MOST_SAMPLES)))
    error, sample, exact = max(trials, key=lambda trial: trial[0])
    count = min(runs, len(deep))
    if error <= ALLOWED or count == 1:
        return {tuple(deep): error}
    ends = (len(deep) * i // count for i in range(count + 1))
    groups = [tuple(deep[start:stop]) for start, stop in pairwise(ends)]
    errors = {group: _distance(simulation.run(sample, group), exact) for group in groups}
    # Errors of one sign add up to more than their squares say.
    excess = error / max(math.hypot(*errors.values()), 1e-30)
    if not math.isfinite(excess):
        return {tuple(deep): error}
    return {group: own * max(excess, 1) for group, own in errors.items()}


class _Simulation:
    """The graph in float32, with a switch that adds up each deep product in half precision."""

    def __init__(self, graph: Graph, deep: Sequence[Node]) -> None:
        self._names = {node: f"\0{index}" for index, node in enumerate(deep)}
        switches = {name: Value(np.dtype(bool), ()) for name in self._names.values()}
        watched = Graph({**graph.inputs, **switches}, dict(_telling_outputs(graph)))
        rules = {
            node: lambda copy, on=switches[name]: op(
                "Where", on, summed_in_half(copy), *copy.outputs
            )
            for node, name in self._names.items()
        }
        switched = rewrite_at(watched, rules)
        self._probe = Probe(switched, switched.outputs.values())

    def run(self, sample: Arrays, in_half: Collection[Node]) -> dict[Value, Array]:
        switches = {name: np.array(node in in_half) for node, name in self._names.items()}
        return dict(self._probe.run(sample | switches))

    def trial(self, sample: Arrays) -> tuple[float, Arrays, dict[Value, Array]]:
        exact = self.run(sample, ())
        return _distance(self.run(sample, self._names), exact), sample, exact


def _telling_outputs(graph: Graph) -> Iterator[tuple[str, Value]]:
    """The outputs, and the scores behind a label or a probability, which can hide any error."""
    pending, seen = list(graph.outputs.values()), set()
    while pending:
        if (value := pending.pop()) not in seen and value.node:
            seen.add(value)
            if value.dtype.kind == "f":
                yield str(len(seen)), value
            if value.dtype.kind != "f" or value.node.op in _SATURATING:
                pending += value.node.operands


def _distance(found: dict[Value, Array], exact: dict[Value, Array]) -> float:
    """The largest relative L2."""

    def relative(a: Array, b: Array) -> float:
        finite = np.isfinite(b)
        if a.shape != b.shape or not np.isfinite(a[finite]).all():
            return math.inf
        a, b = a[finite].astype(float), b[finite].astype(float)
        return float(np.linalg.norm(a - b)) / max(float(np.linalg.norm(b)), 1e-30)

    return max((relative(found[value], array) for value, array in exact.items()), default=0)
