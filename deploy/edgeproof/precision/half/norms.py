"""Which norms need their guard against half precision.

Every norm is decomposed with one: it divides by its largest entry before it squares. That takes
several kernels more, so it is dropped again wherever there is evidence that it does nothing.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from edgeproof.contract import Guard
from edgeproof.errors import InputError
from edgeproof.graph import ops
from edgeproof.graph.arguments import reduced_axes
from edgeproof.graph.bounds import Bounds
from edgeproof.graph.build import op
from edgeproof.graph.half import LARGEST_HALF, SMALLEST_HALF
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.rewrite import Replacement, rewrite_at
from edgeproof.graph.simplify.redundancy import without_effect
from edgeproof.graph.simplify.terms import number
from edgeproof.layout.lowering import is_static
from edgeproof.precision.activations import Probe
from edgeproof.precision.half.measured import MOST_SAMPLES
from edgeproof_runners.base import Arrays

log = logging.getLogger(__name__)

MARGIN = 4
"""Other inputs may be this many times larger or smaller than the samples."""
_LEAST, _MOST = math.sqrt(SMALLEST_HALF), math.sqrt(LARGEST_HALF)
"""The values whose squares half precision holds."""

_MOST_BITS = 14
"""A scale and its inverse are constants in half precision too."""
_Rules = dict[Node, Callable[[Node], Replacement]]


@dataclass
class _Norm:
    """What `unit_mean_square` made: mean((x / peak)²) + (floor / peak)².

    For ReduceL2, `mean` is the sum or the mean alone.
    """

    x: Value
    axes: Sequence[int]
    floor: float
    peak: Node
    mean: Node
    results: list[Node] = field(default_factory=list)
    """Those that divide x by the root."""
    scalings: list[Node] = field(default_factory=list)
    """Those that read the peak."""

    @property
    def count(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes)

    @property
    def gain(self) -> float:
        """How many times the root exceeds the root mean square."""
        return math.sqrt(self.count) if self.mean.op == "ReduceSum" else 1

    @property
    def uncentred(self) -> Value | None:
        """The input of a LayerNorm, of which x is the deviation."""
        mean = mean_taken_off(self.x)
        return mean.operands[0] if mean and reduced_axes(mean) == self.axes else None

    def guard(self, basis: str, reason: str, *, kept: bool) -> Guard:
        return Guard(self.peak.origin.name, self.peak.origin.op, "norm", kept, basis, reason)


def mean_taken_off(deviation: Value) -> Node | None:
    """The ReduceMean, if this is x - mean(x)."""
    centring = deviation.made_by("Sub")
    mean = centring and centring.operands[1].made_by("ReduceMean")
    if not centring or not mean or mean.operands[0] is not centring.operands[0]:
        return None
    return mean if mean.outputs[0].rank == deviation.rank else None


def every_norm_guard(graph: Graph, reason: str) -> list[Guard]:
    return [norm.guard("setting", reason, kept=True) for norm in _norms(graph.every_node())]


def with_earned_guards(
    graph: Graph, samples: Iterable[Arrays] | None, is_one_kernel: Callable[[int], bool]
) -> tuple[Graph, list[Guard]]:
    """`is_one_kernel` says whether a LayerNorm of so many entries takes float32 statistics.

    That is relied on only with samples, as the checks then show whether it held on the device.
    """
    norms = [norm for norm in _norms(graph.nodes) if is_static(norm.peak) and norm.x.is_static]
    bounds = Bounds({y.outputs[0]: math.sqrt(norm.count) for norm in norms for y in norm.results})
    rules: _Rules = {}
    verdicts: dict[Node, Guard] = {}
    for norm in norms:
        fuses = norm.uncentred and norm.results and is_one_kernel(norm.count)
        if fuses and samples is not None:
            rules |= _as_one_kernel(norm)
            reason = "the GPU takes this norm's statistics in float32"
            verdicts[norm.peak] = norm.guard("kernel", reason, kept=False)
        elif (most := bounds.magnitude(norm.x)) <= _MOST and fuses:
            rules |= _as_one_kernel(norm)
            verdicts[norm.peak] = norm.guard("bounds", f"no input can pass {most:.3g}", kept=False)
        elif scale := _scale_for(norm.floor, most * norm.gain):
            rules |= _with_fixed_scale(norm, scale)
            verdicts[norm.peak] = norm.guard("bounds", f"no input can pass {most:.3g}", kept=False)
    unsettled = [norm for norm in norms if norm.peak not in verdicts]
    for norm, (least, most) in zip(unsettled, _measured(graph, unsettled, samples)):
        scale = _scale_for(max(least / MARGIN, norm.floor), most * norm.gain * MARGIN)
        rules |= _with_fixed_scale(norm, scale) if scale else {}
        reason = (
            f"the samples run from {least:.3g} to {most:.3g}, and their squares "
            f"{'fit' if scale else 'would not fit'} with a margin of {MARGIN} either way"
        )
        verdicts[norm.peak] = norm.guard("samples", reason, kept=not scale)
    reason = "its squares may leave half precision's range, and no samples showed otherwise"
    guards = [
        verdicts.get(norm.peak) or norm.guard("bounds", reason, kept=True)
        for norm in _norms(graph.every_node())
    ]
    return rewrite_at(graph, rules), guards


def _norms(nodes: Iterable[Node]) -> list[_Norm]:
    readers: defaultdict[Value, list[Node]] = defaultdict(list)
    found = []
    for node in nodes:
        for value in node.operands:
            readers[value].append(node)
        if norm := _guarded(node):
            found.append(norm)
    for norm in found:
        norm.results += _divisions(norm, readers) if norm.mean.op == "Add" else ()
        norm.scalings += readers[norm.peak.outputs[0]]
    return found


def _guarded(root: Node) -> _Norm | None:
    total = (
        root.operands[0].made_by("Add", "ReduceMean", "ReduceSum") if root.op == "Sqrt" else None
    )
    mean = total.operands[0].made_by("ReduceMean") if total and total.op == "Add" else total
    if not total or not mean or not (unit := _squared_ratio(mean.operands[0])):
        return None
    x, divisor = unit.operands
    peak = divisor.made_by("Max")
    largest = peak and peak.operands[0].made_by("ReduceMax")
    magnitude = largest and largest.operands[0].made_by("Abs")
    if not peak or not largest or not magnitude or magnitude.operands[0] is not x:
        return None
    floor, axes = number(peak.operands[1]), reduced_axes(mean)
    if total.op == "Add":
        slack = _squared_ratio(total.operands[1])
        if not slack or slack.operands[1] is not divisor or number(slack.operands[0]) != floor:
            return None
    return _Norm(x, axes, floor, peak, total) if floor and axes == reduced_axes(largest) else None


def _squared_ratio(y: Value) -> Node | None:
    square = y.made_by("Mul")
    is_square = square and square.operands[0] is square.operands[1]
    return square.operands[0].made_by("Div") if square and is_square else None


def _divisions(norm: _Norm, readers: Mapping[Value, list[Node]]) -> Iterator[Node]:
    """unit / sqrt(mean), or x / (sqrt(mean) * peak) where the source spelled the norm out."""

    def after(values: Iterable[Value], name: str) -> list[Node]:
        return [node for value in values for node in readers[value] if node.op == name]

    (peak,) = norm.peak.outputs
    roots = [node.outputs[0] for node in after(norm.mean.outputs, "Sqrt")]
    whole = [node.outputs[0] for node in after(roots, "Mul") if peak in node.operands]
    units = [node.outputs[0] for node in after([peak], "Div") if node.operands[0] is norm.x]
    for above, below in ((units, roots), ([norm.x], whole)):
        inverses = [node.outputs[0] for node in after(below, "Reciprocal")]
        yield from (node for node in after(below, "Div") if node.operands[0] in above)
        yield from (node for node in after(inverses, "Mul") if set(above) & set(node.operands))


def _as_one_kernel(norm: _Norm) -> _Rules:
    def layer_norm(node: Node) -> Value:
        x = next(v for v in node.operands if v.dims == norm.x.dims)
        unit = x.made_by("Div")
        centring, axes = (unit.operands[0] if unit else x).made_by("Sub"), norm.axes
        assert centring
        order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
        rows = ops.transpose(centring.operands[0], order)
        ones = np.ones(rows.shape[-len(axes) :], x.dtype)
        y = op("LayerNormalization", rows, ones, axis=-len(axes), epsilon=norm.floor**2)
        return ops.transpose(y, np.argsort(order).tolist())

    return dict.fromkeys(norm.results, layer_norm)


def _scale_for(least: float, most: float) -> float | None:
    """A power of two that brings both within the range whose squares fit, if there is one."""
    if not 0 < max(least, most) < math.inf:
        return None
    most = max(least, most)
    lowest, highest = math.ceil(math.log2(_LEAST / least)), math.floor(math.log2(_MOST / most))
    lowest, highest = max(lowest, -_MOST_BITS), min(highest, _MOST_BITS)
    if lowest > highest:
        return None
    return 1.0 if lowest <= 0 <= highest else 2.0 ** ((lowest + highest) // 2)


def _with_fixed_scale(norm: _Norm, scale: float) -> _Rules:
    """A constant stands for the peak. The floor keeps a row of zeros from giving NaN."""

    peak = constant(np.full((1,) * norm.x.rank, 1 / scale, norm.x.dtype))
    rules: _Rules = {norm.peak: lambda _: peak, **dict.fromkeys(norm.scalings, without_effect)}
    if norm.mean.op == "Add" and (norm.floor * scale) ** 2 < SMALLEST_HALF:
        rules[norm.mean] = lambda mean: op("Max", mean.outputs[0], SMALLEST_HALF)
    return rules


def _measured(
    graph: Graph, norms: Sequence[_Norm], samples: Iterable[Arrays] | None
) -> list[tuple[float, float]]:
    """For each norm, the least root and the largest entry. Nothing, if they cannot be had."""
    if not samples or not norms:
        return []
    log.info("Measuring the norms' inputs")
    pairs = [(norm.peak.outputs[0], norm.mean.outputs[0]) for norm in norms]
    found = np.tile([np.inf, 0], (len(norms), 1))
    try:
        probe = Probe(graph, [value for pair in pairs for value in pair])
        for sample in islice(samples, MOST_SAMPLES):
            seen = dict(probe.run(sample))
            roots = [(seen[peak] * np.sqrt(seen[mean])).min() for peak, mean in pairs]
            found[:, 0] = np.minimum(found[:, 0], roots)
            found[:, 1] = np.maximum(found[:, 1], [seen[peak].max() for peak, _ in pairs])
    except InputError:
        return []
    return [(float(least) / n.gain, float(most)) for n, (least, most) in zip(norms, found)]
