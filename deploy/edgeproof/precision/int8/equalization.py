"""Cross-layer equalization: quiet channels are made louder, and their readers undo that.

An int8 activation has one scale, which its loudest channel sets. A factor on each channel passes
through ReLUs, pools and sums, so it can go into the weights of the layers that make a stream of
such tensors, and its inverse into those that read it. No operator is added.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np

from edgeproof.graph.build import op, standing_for
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.ir import Array, Graph, Node, Origin, Value
from edgeproof.graph.rewrite import rewrite_at
from edgeproof.precision.activations import Probe
from edgeproof.precision.int8.layers import Layer
from edgeproof_runners.base import Arrays

_PER_CHANNEL = {"Relu", "LeakyRelu", "PRelu", "Add", "Sub", "Max", "Min"}
_POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Resize"}
_STRENGTHS = (0.25, 0.5, 0.75, 1)
_QUIETEST = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 64)  # Of the loudest channel. The rest count as that.
_WORTH_IT = 0.8  # The share of the squared error that may be left.
_SURPRISE = 1.15
_FEWEST_SAMPLES = 4
_COMPENSATED = 0.25  # The share of the weights' squared error that careful rounding leaves.


@dataclass(eq=False)
class _Stream:
    """Tensors whose channels must share their factors."""

    values: list[Value] = field(default_factory=list)
    makers: list[Layer] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)


@dataclass
class _Loudness:
    """Of each channel, in some of the samples."""

    peaks: Array = field(default_factory=lambda: np.zeros(1))
    squares: Array = field(default_factory=lambda: np.zeros(1))
    count: int = 0

    def __or__(self, other: "_Loudness") -> "_Loudness":
        peaks = np.maximum(self.peaks, other.peaks)
        return _Loudness(peaks, self.squares + other.squares, self.count + other.count)


_Halves = tuple[_Loudness, _Loudness]


def equalized(graph: Graph, samples: Iterable[Arrays]) -> Graph:
    streams, count = _streams(graph), sum(1 for _ in samples)
    read = dict.fromkeys(layer.node.operands[0] for s in streams for layer in s.readers)
    if not read or count < _FEWEST_SAMPLES:
        return graph
    heard, probe = defaultdict[tuple[Value, bool], _Loudness](_Loudness), Probe(graph, read)
    for index, sample in enumerate(samples):
        for x, array in probe.run(sample):
            others = (0, *range(2, array.ndim))
            own = _Loudness(np.abs(array).max(others), np.square(array).mean(others), 1)
            heard[x, 2 * index < count] |= own
    factors: dict[Value, Array] = {}
    for stream in streams:
        inputs = (layer.node.operands[0] for layer in stream.readers)
        best = _best_factors(stream.readers, [(heard[x, True], heard[x, False]) for x in inputs])
        if best is not None:
            factors |= dict.fromkeys(stream.values, best)
    return _rescaled(graph, factors)


def _streams(graph: Graph) -> list[_Stream]:
    stream_of: dict[Value, _Stream] = {}
    spoiled: list[Value] = []
    for node in graph.nodes:
        read = [x for x in node.operands if x.data is None]
        if layer := Layer.of(node):
            if read[0] in stream_of:
                stream_of[read[0]].readers.append(layer)
            stream_of[node.outputs[0]] = _Stream([node.outputs[0]], [layer])
        elif _passes_factors(node) and all(x in stream_of for x in read):
            first, *others = dict.fromkeys(stream_of[x] for x in read)
            for other in others:
                first.values += other.values
                first.makers += other.makers
                first.readers += other.readers
                stream_of |= dict.fromkeys(other.values, first)
            first.values.append(node.outputs[0])
            stream_of[node.outputs[0]] = first
        else:
            spoiled += read
    closed = {stream_of.get(x) for x in spoiled}
    streams = (s for s in dict.fromkeys(stream_of.values()) if s not in closed)
    return [s for s in streams if s.readers and {x.axis for x in (*s.makers, *s.readers)} == {1}]


def _passes_factors(node: Node) -> bool:
    """Whether positive factors on its inputs' channels, which are axis 1, become its result's."""
    if len(node.outputs) != 1 or not node.operands or node.outputs[0].rank < 2:
        return False
    y = node.outputs[0]
    is_variadic = node.op in ("Add", "Sub", "Max", "Min")
    data = node.operands if is_variadic else node.operands[:1]
    if any(x.data is not None or x.dims[:2] != y.dims[:2] for x in data):
        return False
    if any(x.data is None for x in node.operands[len(data) :]):
        return False
    if node.op in RESHAPES or node.op == "ReduceMean":
        return set(y.dims[2:]) <= {1} and y.is_static and y.shape[1] not in data[0].dims[2:]
    is_plain = not node.attrs.get("extrapolation_value") and all(x.rank == y.rank for x in data)
    return is_plain and node.op in _PER_CHANNEL | _POOLS


def _best_factors(readers: Sequence[Layer], heard: Sequence[_Halves]) -> Array | None:
    first, second = (np.array([halves[i].peaks for halves in heard]) for i in (0, 1))
    if not all(np.isfinite(peaks).all() and peaks.max(1).all() for peaks in (first, second)):
        return None
    both, seen = np.maximum(first, second), [a | b for a, b in heard]
    errors = [_errors(*pair) for pair in zip(readers, seen)]
    plain = [max(error(np.ones(both.shape[1])), 1e-30) for error in errors]
    safe = (
        _factors(both, *way)
        for way in product(_STRENGTHS, _QUIETEST)
        if max(_surprise(first, second, *way), _surprise(second, first, *way)) < _SURPRISE
    )
    offers = [(np.mean([e(f) / p for e, p in zip(errors, plain)]), f) for f in safe]
    left, best = min(offers, key=lambda offer: offer[0], default=(1, None))
    return best if left < _WORTH_IT else None


def _factors(peaks: Array, strength: float, quietest: float) -> Array:
    """`peaks` has a row for each tensor. The loudest channel stays as it is."""
    return (peaks / peaks.max(1, keepdims=True)).max(0).clip(quietest) ** -strength


def _surprise(known: Array, unseen: Array, strength: float, quietest: float) -> float:
    """How much further unseen samples pass the known range with the factors than without.

    A deep layer's channel may be quiet only because no sample shows what it looks for.
    """
    factors = _factors(known, strength, quietest)
    before, after = ((unseen * f).max(1) / (known * f).max(1) for f in (1, factors))
    return float((after / before.clip(1)).max())


def _errors(reader: Layer, seen: _Loudness) -> Callable[[Array], float]:
    """By factors: in proportion to the squared error from rounding a layer's input and weights."""
    sizes, squares = np.abs(reader.weights).max(2), np.square(reader.weights).sum(2)
    taps = reader.weights.shape[2] * _COMPENSATED

    def error(factors: Array) -> float:
        each = reader.by_input(factors.astype(np.float32))[..., 0]
        of_input = np.square(np.max(seen.peaks * factors) / 2) * (squares / each**2).sum()
        energy = (seen.squares * factors**2).reshape(reader.groups, -1).sum(1) * taps / seen.count
        steps = np.square((sizes / each).max(1)).reshape(reader.groups, -1).sum(1)
        return float(of_input + steps @ energy)

    return error


def _rescaled(graph: Graph, factors: dict[Value, Array]) -> Graph:
    def remake(old: Node, node: Node) -> Value:
        layer = Layer.of(node)
        assert layer
        before, after = factors.get(old.operands[0]), factors.get(old.outputs[0], np.ones(1))
        weights = layer.weights if before is None else layer.weights / layer.by_input(before)
        return layer.remade(node.operands[0], weights * after[:, None, None], after)

    def restored(name: str, y: Value) -> Value:
        """Only an output that layers read too is in a stream, such as one that `explain` adds."""
        if (own := factors.get(graph.outputs[name])) is None:
            return y
        with standing_for(y.node.origin if y.node else Origin(name, "output")):
            return op("Mul", y, (1 / own).reshape(-1, *[1] * (y.rank - 2)))

    touched = (n for n in graph.nodes if factors.keys() & {*n.operands, *n.outputs} and Layer.of(n))
    result = rewrite_at(graph, {node: partial(remake, node) for node in touched})
    return replace(result, outputs={name: restored(name, y) for name, y in result.outputs.items()})
