"""Norms in float32, on a GPU that takes their variance as mean(x²) - mean(x)².

That difference loses digits as the square of mean / deviation. In half precision the rounding of x
loses more, so only float32 has this guard.

Before:  d = x - mean(x)                   ->  d / sqrt(mean(d²) + epsilon)
After:   c = x - mean(x), d = c - mean(c)  ->  the same
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from edgeproof.contract import Guard
from edgeproof.errors import InputError
from edgeproof.graph import ops
from edgeproof.graph.arguments import reduced_axes
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.rewrite import rewrite_at
from edgeproof.precision.activations import Probe
from edgeproof.precision.half.measured import MOST_SAMPLES
from edgeproof.precision.half.norms import MARGIN, mean_taken_off
from edgeproof_runners.base import Arrays

log = logging.getLogger(__name__)

_HARMLESS = 16
"""A mean of this many deviations leaves an error of about 1e-5."""


@dataclass(frozen=True)
class _Norm:
    centring: Node
    spread: Value
    """The variance with its epsilon."""

    @property
    def mean(self) -> Value:
        return self.centring.operands[1]


def with_centred_norms(
    graph: Graph, samples: Iterable[Arrays] | None, why_unmeasured: str
) -> tuple[Graph, list[Guard]]:
    """For a decomposed graph. A norm is left as it is where the samples show a small mean."""
    norms = list(_norms(graph.every_node()))
    outer = set(graph.nodes)
    offsets = _offsets(graph, [norm for norm in norms if norm.centring in outer], samples)

    def guard(norm: _Norm) -> Guard:
        name, op = norm.centring.origin.name, norm.centring.origin.op
        if norm not in offsets:
            return Guard(name, op, "mean", True, "setting", why_unmeasured)
        reason = f"on the samples its mean reaches {offsets[norm]:.3g} times its deviation"
        return Guard(name, op, "mean", not offsets[norm] * MARGIN <= _HARMLESS, "samples", reason)

    guards = list(map(guard, norms))
    rules = {norm.centring: _centred_twice for norm, own in zip(norms, guards) if own.kept}
    return rewrite_at(graph, rules), guards


def _norms(nodes: Iterable[Node]) -> Iterator[_Norm]:
    for root in (node for node in nodes if node.op in ("Sqrt", "Pow")):
        total = root.operands[0].made_by("Add")
        for term in total.operands if total else root.operands[:1]:
            variance = term.made_by("ReduceMean")
            square = variance and variance.operands[0].made_by("Mul")
            if not square or len(set(square.operands)) > 1:
                continue
            deviation = square.operands[0]
            mean = mean_taken_off(deviation) if deviation.is_static else None
            if mean and deviation.node and mean.outputs[0].dims == term.dims:
                yield _Norm(deviation.node, root.operands[0])


def _centred_twice(centring: Node) -> Value:
    (once,), mean = centring.outputs, centring.operands[1].node
    assert mean
    return once - ops.reduce("Mean", once, reduced_axes(mean))


def _offsets(
    graph: Graph, norms: list[_Norm], samples: Iterable[Arrays] | None
) -> dict[_Norm, float]:
    """Each norm's largest mean, in deviations. Nothing, if that cannot be had."""
    if not samples or not norms:
        return {}
    log.info("Measuring the norms' inputs")
    found = np.zeros(len(norms))
    try:
        probe = Probe(graph, [value for norm in norms for value in (norm.mean, norm.spread)])
        for seen in (dict(probe.run(sample)) for sample in islice(samples, MOST_SAMPLES)):
            with np.errstate(all="ignore"):
                ratios = [np.abs(seen[n.mean] / np.sqrt(seen[n.spread])).max() for n in norms]
            found = np.maximum(found, ratios)
    except InputError:
        return {}
    return dict(zip(norms, found.tolist()))
