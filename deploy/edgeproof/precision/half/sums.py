"""Deep matrix products in half precision, where the GPU also accumulates in half.

Once a running sum is large, each further term loses most of its bits. Partial sums stay small, but
each is a kernel, so a product is split only if a simulation shows its error in the outputs.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from edgeproof.contract import Guard
from edgeproof.errors import InputError
from edgeproof.graph import ops
from edgeproof.graph.cost import cost_of
from edgeproof.graph.decompose.forms import total
from edgeproof.graph.ir import Array, Graph, Node, Value
from edgeproof.graph.rewrite import rewrite_at
from edgeproof.layout.lowering import is_static
from edgeproof.precision.activations import Probe, Recording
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


def recording_for_splits(graph: Graph) -> Recording:
    """For an earlier pass over the samples to fill, which spares the simulation its exact run."""
    deep = _suspects(graph)
    if not deep or not set(deep) <= set(graph.nodes):
        return Recording()
    simulation = _Simulation(graph, deep)
    return Recording(simulation.exact_values, simulation.sample_count)


def with_earned_splits(
    graph: Graph, samples: Iterable[Arrays] | None, recording: Recording
) -> tuple[Graph, list[Guard]]:
    deep = _suspects(graph)
    if not samples or not deep or not set(deep) <= set(graph.nodes):
        return _all_split(graph, deep, "no samples could show that its error is small")
    log.info("Simulating the deep sums")
    try:
        errors = _Simulation(graph, deep).errors(samples, recording)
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


def _suspects(graph: Graph) -> list[Node]:
    return [node for node in graph.every_node() if _is_deep(node) and _steps(node) > _DEEP]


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


class _Simulation:
    """The graph in float32, but for some deep products, which add up in half precision."""

    def __init__(self, graph: Graph, deep: Sequence[Node]) -> None:
        self._graph = replace(graph, outputs=dict(_telling_outputs(graph)))
        self._all = tuple(deep)
        runs = max(int(_WORK / max(cost_of(graph.nodes).products, 1)), 1)
        self.sample_count = min(max(runs // 4, 1), MOST_SAMPLES)
        count = min(runs, len(deep))
        ends = (len(deep) * i // count for i in range(count + 1))
        self._groups = [self._all[start:stop] for start, stop in pairwise(ends)]
        # A run starts at its group's first product, from what the exact run had made by then.
        self._starts = {group[0]: _first_remade(graph, group[0]) for group in self._groups}
        self._earlier = {first: _made_before(graph, x) for first, x in self._starts.items()}
        self.exact_values = set(self._graph.outputs.values()).union(*self._earlier.values())

    def errors(
        self, samples: Iterable[Arrays], recording: Recording
    ) -> dict[tuple[Node, ...], float]:
        """What groups of products add to the outputs' error: one group, unless that is too much."""
        runs = recording.replay(self._graph, self.exact_values, islice(samples, self.sample_count))
        error_of_all = self._error_of(self._all)
        error, worst = max(((error_of_all(*run), run) for run in runs), key=lambda pair: pair[0])
        if error <= ALLOWED or len(self._groups) == 1:
            return {self._all: error}
        errors = {group: self._error_of(group)(*worst) for group in self._groups}
        # Errors of one sign add up to more than their squares say.
        excess = error / max(math.hypot(*errors.values()), 1e-30)
        if not math.isfinite(excess):
            return {self._all: error}
        return {group: own * max(excess, 1) for group, own in errors.items()}

    def _error_of(self, group: Sequence[Node]) -> Callable[[Arrays, dict[Value, Array]], float]:
        halved = rewrite_at(self._graph, dict.fromkeys(group, summed_in_half))
        pairs = zip(halved.outputs.values(), self._graph.outputs.values())
        changed = {new: old for new, old in pairs if new is not old}
        probe = Probe(halved, changed, start=self._starts[group[0]])

        def error(sample: Arrays, exact: dict[Value, Array]) -> float:
            found = probe.run(sample, {x: exact[x] for x in self._earlier[group[0]]})
            return max((_distance(y, exact[changed[x]]) for x, y in found), default=0)

        return error


def _first_remade(graph: Graph, changed: Node) -> Node:
    """A rewrite keeps the nodes before its first change, and before the first subgraph."""
    return next(node for node in graph.nodes if node is changed or node.bodies)


def _made_before(graph: Graph, start: Node) -> set[Value]:
    """The results of earlier nodes that this node and later ones read."""
    read = (x for node in graph.nodes if node.serial >= start.serial for x in node.operands)
    return {x for x in read if x.node and x.node.serial < start.serial}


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


def _distance(found: Array, exact: Array) -> float:
    """The relative L2."""
    finite = np.isfinite(exact)
    if found.shape != exact.shape or not np.isfinite(found[finite]).all():
        return math.inf
    a, b = found[finite].astype(float), exact[finite].astype(float)
    return float(np.linalg.norm(a - b)) / max(float(np.linalg.norm(b)), 1e-30)
