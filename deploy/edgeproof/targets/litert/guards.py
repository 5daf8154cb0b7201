"""The guards against rounding that cost kernels, kept only where they are earned."""

from collections.abc import Iterable

from edgeproof.contract import Guard
from edgeproof.graph.ir import Graph
from edgeproof.precision.activations import Recording
from edgeproof.precision.centring import with_centred_norms
from edgeproof.precision.half.forms import with_floored_masks
from edgeproof.precision.half.norms import every_norm_guard, with_earned_guards
from edgeproof.precision.half.rescaling import within_range
from edgeproof.precision.half.sums import (
    recording_for_splits,
    with_earned_splits,
    with_every_split,
    with_same_splits,
)
from edgeproof.targets.litert.accelerator import Accelerator
from edgeproof.targets.litert.settings import LiteRtSettings

_ALWAYS = "the profile says guards: always"


def with_needed_guards(
    graph: Graph,
    settings: LiteRtSettings,
    accelerator: Accelerator,
    like: Iterable[Guard] | None = None,
) -> tuple[Graph, list[Guard]]:
    """Takes a graph that was decomposed for half precision, and so has every norm guarded.

    `like` are the guards of another signature, whose sums this one is to share.
    """
    always, samples = settings.guards == "always", settings.calibration
    if settings.precision == "fp32":
        if not accelerator.variance_cancels:
            return graph, []
        why = _ALWAYS if always else "no samples could show that its mean is small"
        return with_centred_norms(graph, None if always else samples, why)
    if settings.precision == "int8":
        return graph, every_norm_guard(graph, "an int8 model's floats are in half precision")
    if always:
        guards = every_norm_guard(graph, _ALWAYS)
    else:
        graph, guards = with_earned_guards(graph, samples, accelerator.fuses_layer_norm)
        graph = with_floored_masks(graph)
    splits = like is None and settings.accumulate == "fp16" and accelerator.sums_in_half
    recording = recording_for_splits(graph) if splits and samples and not always else Recording()
    graph = within_range(graph, samples, recording)
    if like is not None:
        graph = with_same_splits(graph, like)
    elif splits:
        graph, sums = (
            with_every_split(graph, _ALWAYS)
            if always
            else with_earned_splits(graph, samples, recording)
        )
        guards += sums
    return graph, list(dict.fromkeys(guards))
