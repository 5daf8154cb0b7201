"""Where the samples drive a graph towards the end of half precision's range."""

import logging
from collections.abc import Iterable, Mapping
from itertools import islice

from edgeproof.errors import Finding, InputError
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.half import LARGEST_HALF, peak
from edgeproof.graph.ir import Graph, Origin, Value
from edgeproof.precision.activations import Probe, Recording
from edgeproof.precision.half.forms import guard
from edgeproof_runners.base import Arrays

log = logging.getLogger(__name__)

MOST_SAMPLES = 8
_MOVES = RESHAPES | {"Transpose"}
_WITHIN_ONE = ("Softmax", "Sigmoid", "Tanh", "Erf")
_MASK = -1e8  # Lower values fill masks, for which `guard` has a finite form.


def peaks_past(
    graph: Graph,
    samples: Iterable[Arrays] | None,
    limit: float,
    *,
    but_masks: bool = False,
    recording: Recording | None = None,
) -> tuple[dict[Value, float], list[Finding]]:
    """The tensors that pass a limit, or a finding that they could not be measured."""
    if not samples:
        return {}, []
    log.info("Checking the ranges for half precision")
    recording = recording or Recording()
    values = [*graph.inputs.values(), *(y for node in graph.nodes for y in node.outputs)]
    telling = {x for x in values if x.dtype.kind == "f" and not _is_implied(x)}
    large: dict[Value, float] = {}
    try:
        probe = Probe(graph, telling.union(recording.arrays))
        for sample in islice(samples, MOST_SAMPLES):
            for value, array in probe.run(sample):
                recording.note(value, array)
                if value in telling and (most := peak(array)) > limit:
                    most = peak(array[array > _MASK]) if but_masks else most
                    large |= {value: max(most, large.get(value, 0))} if most > limit else {}
                del array  # It may be large, and the next stretch is about to run.
    except InputError as error:
        return {}, [Finding("", "model", f"its ranges were not checked against fp16's: {error}")]
    for x in values:
        if (move := x.made_by(*_MOVES)) and move.operands[0] in large:
            large[x] = large[move.operands[0]]
    return {x: large[x] for x in values if x in large}, []


def _is_implied(x: Value) -> bool:
    """Whether its peak is known without the copy and the two passes that a look at it costs."""
    move = x.made_by(*_MOVES)
    return move.operands[0].data is None if move else bool(x.made_by(*_WITHIN_ONE))


def starts(large: Mapping[Value, float]) -> dict[Value, Origin]:
    """Where each stretch of these tensors begins."""
    return {
        x: x.node.origin if x.node else Origin(x.name, "input")
        for x in large
        if not x.node or large.keys().isdisjoint(x.node.operands)
    }


def overflow_findings(large: Mapping[Value, float]) -> list[Finding]:
    remedy = "Scale its values down in the model, or use --precision fp32."
    reason = "it reaches {:.3g} on the samples, and half precision ends at 65504"
    findings = (
        origin.finding(reason.format(large[x]), remedy) for x, origin in starts(large).items()
    )
    return list(dict.fromkeys(findings))


def range_findings(graph: Graph, samples: Iterable[Arrays]) -> list[Finding]:
    """Name the node where each overflow starts, but for those that have a safe form.

    A norm is one node here, or is rescaled where it was exported in pieces.
    """
    large, notes = peaks_past(guard(graph), samples, LARGEST_HALF, but_masks=True)
    return [*notes, *overflow_findings(large)]
