"""Where the samples drive a graph towards the end of half precision's range."""

import itertools
import logging
from collections.abc import Iterable

from edgeproof.errors import Finding, InputError
from edgeproof.graph.half import LARGEST_HALF, peak
from edgeproof.graph.ir import Graph, Origin, Value
from edgeproof.precision.activations import activations
from edgeproof.precision.half.forms import guard
from edgeproof_runners.base import Arrays

log = logging.getLogger(__name__)

MOST_SAMPLES = 8
_MASK = -1e8  # Lower values fill masks, for which `guard` has a finite form.


def reaching(
    graph: Graph,
    samples: Iterable[Arrays] | None,
    limit: float,
    reason: str,
    remedy: str = "",
    *,
    but_masks: bool = False,
) -> tuple[dict[Value, float], list[Finding]]:
    """The tensors that pass a limit, and a finding where each stretch of them starts."""
    if samples is None:
        return {}, []
    log.info("Checking the ranges for half precision")
    large: dict[Value, float] = {}
    try:
        for value, array in activations(graph, itertools.islice(samples, MOST_SAMPLES)):
            if array.dtype.kind == "f" and (most := peak(array)) > limit:
                most = peak(array[array > _MASK]) if but_masks else most
                large |= {value: max(most, large.get(value, 0))} if most > limit else {}
    except InputError as error:
        return {}, [Finding("", "model", f"its ranges were not checked against fp16's: {error}")]
    findings = (
        (x.node.origin if x.node else Origin(x.name, "input")).finding(reason.format(most), remedy)
        for x, most in large.items()
        if not x.node or large.keys().isdisjoint(x.node.operands)
    )
    return large, list(dict.fromkeys(findings))


def range_findings(graph: Graph, samples: Iterable[Arrays]) -> list[Finding]:
    """Name the node where each overflow starts, but for those that have a safe form.

    A norm is one node here, or is rescaled where it was exported in pieces.
    """
    reason = "it reaches {:.3g} on the samples, and half precision ends at 65504"
    remedy = "Scale its values down in the model, or use --precision fp32."
    return reaching(guard(graph), samples, LARGEST_HALF, reason, remedy, but_masks=True)[1]
