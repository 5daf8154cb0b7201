"""Cross-layer equalization: quiet channels are made louder, and their readers undo that.

An int8 activation has one scale, which its loudest channel sets. A factor on each channel passes
through ReLUs, pools, sums and concatenations, so it can go into the weights of the layers that make
a stream of such tensors, and its inverse into those that read it. No operator is added for that.

Where a product's operands must share one scale, a gate between 0 and 1 is left few levels beside
a large x. There the factors also make x small, and any other node that reads it gets it back.

Before:  x = Conv(w),      y = x * Sigmoid(x),      Conv(y, v)
After:   x = Conv(w * f),  y = x * Sigmoid(x / f),  Conv(y, v / f)
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product

import numpy as np

from edgeproof.graph.build import op, standing_for, typed_node
from edgeproof.graph.decompose import decompose
from edgeproof.graph.ir import Array, Graph, Node, Value
from edgeproof.graph.rewrite import rewrite_at
from edgeproof.precision.activations import Probe
from edgeproof.precision.int8.layers import Layer
from edgeproof.precision.int8.streams import Stream, streams_of
from edgeproof_runners.base import Arrays

_STRENGTHS = (0.25, 0.5, 0.75, 1)
_QUIETEST = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 64)  # Of the loudest channel. The rest count as that.
_WORTH_IT = 0.8  # The share of the squared error that may be left.
_SURPRISE = 1.15
_FEWEST_SAMPLES = 4
_COMPENSATED = 0.25  # The share of the weights' squared error that careful rounding leaves.
_COARSE = 4  # Beside an x this large, a gate has only 32 levels.
_BESIDE_A_GATE = 2.5  # The peak at which x and its gate lose the least between them.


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


def equalized(graph: Graph, samples: Iterable[Arrays], *, shared_gates: bool = False) -> Graph:
    """`shared_gates` says that the target gives a product's operands one scale."""
    if shared_gates:
        graph = decompose(graph, lambda node: node.op not in ("HardSwish", "Swish"))
    count = sum(1 for _ in samples)
    is_enough = count >= _FEWEST_SAMPLES
    streams = [
        s
        for s in streams_of(graph)
        if (shared_gates and s.gated) or (is_enough and s.readers and not s.exits)
    ]
    if not streams:
        return graph
    heard = _listen(graph, [x for s in streams for x in _watched(s)], samples, count)
    factors: dict[Value, Array] = {}
    exits: set[tuple[Node, Value]] = set()
    for stream in streams:
        peaks = {x: (heard[x][0] | heard[x][1]).peaks for x in stream.gated}
        is_coarse = shared_gates and any(_COARSE < own.max() < np.inf for own in peaks.values())
        if stream.exits and not is_coarse:
            continue
        best = _best_factors(stream, heard) if stream.readers and is_enough else None
        if is_coarse:
            best = _beside_gates(stream, peaks, np.ones(stream.size) if best is None else best)
        if best is not None:
            factors |= {x: best[places] for x, places in stream.channels.items()}
            exits.update(stream.exits)
    return _rescaled(graph, factors, exits)


def _watched(stream: Stream) -> list[Value]:
    return [*(layer.node.operands[0] for layer in stream.readers), *stream.gated]


def _listen(
    graph: Graph, values: Sequence[Value], samples: Iterable[Arrays], count: int
) -> dict[Value, _Halves]:
    heard, probe = defaultdict[tuple[Value, bool], _Loudness](_Loudness), Probe(graph, values)
    for index, sample in enumerate(samples):
        for x, array in probe.run(sample):
            others = (0, *range(2, array.ndim))
            own = _Loudness(np.abs(array).max(others), np.square(array).mean(others), 1)
            heard[x, 2 * index < count] |= own
    return {x: (heard[x, True], heard[x, False]) for x in values}


def _beside_gates(stream: Stream, peaks: Mapping[Value, Array], factors: Array) -> Array:
    sizes = [(own * factors[stream.channels[x]]).max() for x, own in peaks.items()]
    sizes = [size for size in sizes if 0 < size < np.inf]
    return factors * (_BESIDE_A_GATE / math.sqrt(min(sizes) * max(sizes)))


def _best_factors(stream: Stream, heard: Mapping[Value, _Halves]) -> Array | None:
    watched = _watched(stream)
    first, second = np.zeros((2, len(watched), stream.size))
    for row, x in enumerate(watched):
        for peaks, half in zip((first, second), heard[x]):
            np.maximum.at(peaks[row], stream.channels[x], half.peaks)
    if not all(np.isfinite(peaks).all() and peaks.max(1).all() for peaks in (first, second)):
        return None
    errors = [
        (_errors(reader, heard[x][0] | heard[x][1]), stream.channels[x])
        for reader, x in zip(stream.readers, watched)
    ]
    plain = [max(error(np.ones(len(places))), 1e-30) for error, places in errors]
    safe = (
        _factors(np.maximum(first, second), *way)
        for way in product(_STRENGTHS, _QUIETEST)
        if max(_surprise(first, second, *way), _surprise(second, first, *way)) < _SURPRISE
    )
    offers = [(np.mean([e(f[at]) / p for (e, at), p in zip(errors, plain)]), f) for f in safe]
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


def _rescaled(
    graph: Graph, factors: Mapping[Value, Array], exits: Collection[tuple[Node, Value]]
) -> Graph:
    @cache
    def restored(old: Value, x: Value) -> Value:
        return op("Mul", x, (1 / factors[old]).reshape(1, -1, *[1] * (x.rank - 2)))

    def leave(old: Node, node: Node) -> Sequence[Value]:
        pairs = zip(old.inputs, node.inputs)
        inputs = [restored(was, x) if (old, was) in exits else x for was, x in pairs]
        return typed_node(node.op, inputs, node.attrs, node.outputs).outputs

    def remake(old: Node, node: Node) -> Value:
        layer = Layer.of(node)
        assert layer
        before, after = factors.get(old.operands[0]), factors.get(old.outputs[0], np.ones(1))
        weights = layer.weights if before is None else layer.weights / layer.by_input(before)
        return layer.remade(node.operands[0], weights * after[:, None, None], after)

    def output(old: Value, y: Value) -> Value:
        """One that a gate makes or that layers read too, such as one that `explain` adds."""
        if not old.node or old not in factors:
            return y
        with standing_for(old.node.origin):
            return restored(old, y)

    touched = (n for n in graph.nodes if factors.keys() & {*n.operands, *n.outputs} and Layer.of(n))
    rules = {node: partial(remake, node) for node in touched}
    result = rewrite_at(graph, {**rules, **{node: partial(leave, node) for node, _ in exits}})
    outputs = {name: output(graph.outputs[name], y) for name, y in result.outputs.items()}
    return replace(result, outputs=outputs)
