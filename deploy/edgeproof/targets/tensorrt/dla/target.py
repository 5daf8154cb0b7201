"""The dla target. TensorRT gives the Jetson's GPU whatever the DLA does not take."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeproof.contract import Artifact, Placement, Request, Variant
from edgeproof.errors import Finding, InputError
from edgeproof.graph.cost import Costs, by_source
from edgeproof.graph.ir import Graph
from edgeproof.precision.int8.preparation import ready_for_int8
from edgeproof.profile.base import Place
from edgeproof.targets.tensorrt import runners
from edgeproof.targets.tensorrt.dla.placement import kept_on_gpu
from edgeproof.targets.tensorrt.dla.rewriting import Rewritten, rewrite_for_dla
from edgeproof.targets.tensorrt.dla.rules import is_one_vector
from edgeproof.targets.tensorrt.files import write_model
from edgeproof.targets.tensorrt.half import in_half
from edgeproof.targets.tensorrt.int8.convert import in_int8
from edgeproof.targets.tensorrt.parser.parseable import for_integer_width
from edgeproof.targets.tensorrt.plugins import require_plugins
from edgeproof.targets.tensorrt.settings import DlaSettings
from edgeproof_runners.base import Runner

DEFAULT_DEVICE = "orin-jp6"

observe, layer_times = runners.observe, runners.layer_times

_SOFTMAX = "the DLA computes a Softmax of several vectors with a small error of its own"


def keeps_dynamic(request: Request, *, has_samples: bool) -> bool:
    """The DLA is built for one size, so a range in the profile fixes the batch at its largest."""
    has_range = any(options.max_shape for options in request.profile.inputs.values())
    return DlaSettings.of(request).keep_io_shapes and not has_samples and not has_range


def convert(graph: Graph, request: Request, folder: Path) -> Artifact:
    settings = DlaSettings.of(request)
    typed, precision = settings.tensorrt.typed_graph, settings.precision
    if precision == "fp32":
        raise InputError("the DLA has no fp32. Use --precision fp16 or int8, or `edgeproof cuda`.")
    require_plugins(graph, settings)
    source, graph = graph, for_integer_width(graph, settings)
    graph, known = ready_for_int8(graph, settings, shared_gates=True)
    result = rewrite_for_dla(graph, settings)
    if precision == "int8":
        kept = (*settings.keep_high, *(node.origin.name for node in result.fp32_nodes()))
        settings = replace(settings, keep_high=kept)
        quantized = in_int8(result.graph, settings, known, folder, qdq=typed)
        result = replace(result, graph=quantized)
    if typed:
        halved = in_half(result.graph, result.fp32_nodes(), settings.tensorrt.opset)
        result = replace(result, graph=halved)
    graph, placement = result.graph, result.placement(settings)
    fp32_nodes = () if typed else result.fp32_nodes()
    on_gpu = kept_on_gpu(placement, settings)
    path = write_model(graph, settings, folder, fp32_nodes, on_gpu)
    notes = dict.fromkeys([*graph.notes, *_approximated(result, placement)])
    ports, measured = (graph.input_ports, graph.output_ports), precision == "fp16"
    cost = Costs.of(source, by_source(graph))
    artifact = Artifact(path, *ports, placement, tuple(notes), measured and not result.batch, cost)
    return runners.as_built(artifact, graph, settings)


def convert_variants(variants: Sequence[Variant], request: Request, folder: Path) -> Artifact:
    raise InputError("a DLA engine is built for one size. Pin one, and convert once for each.")


def placement_before(graph: Graph, request: Request) -> Placement:
    """Where the nodes of a prepared graph would run if it were not rewritten."""
    return Rewritten(graph).placement(DlaSettings.of(request))


def runner(request: Request, place: Place) -> Runner:
    return runners.runner(DlaSettings.of(request), place)


def _approximated(result: Rewritten, placement: Placement) -> list[Finding]:
    return [
        node.origin.finding(_SOFTMAX)
        for node, placed in zip(result.graph.nodes, placement.nodes)
        if node.op == "Softmax" and placed.accelerated and not is_one_vector(node)
    ]
