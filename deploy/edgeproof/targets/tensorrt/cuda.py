"""The cuda target: the files that TensorRT builds an engine from, for a PC's GPU or a Jetson's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeproof.contract import Artifact, PlacedNode, Placement, Request, Signature, Variant
from edgeproof.errors import Finding
from edgeproof.graph.cost import Costs, by_source, products
from edgeproof.graph.decompose.nms import with_padded_nms
from edgeproof.graph.export import Names
from edgeproof.graph.families import QDQ
from edgeproof.graph.ir import Graph, Node
from edgeproof.precision.half.wide import needs_fp32
from edgeproof.precision.int8.preparation import ready_for_int8
from edgeproof.profile.base import Place
from edgeproof.targets.tensorrt import runners
from edgeproof.targets.tensorrt.files import write_model
from edgeproof.targets.tensorrt.half import in_half
from edgeproof.targets.tensorrt.int8.convert import in_int8
from edgeproof.targets.tensorrt.parser.parseable import for_integer_width, parseable
from edgeproof.targets.tensorrt.parser.rules import is_plugin, sizing_inputs
from edgeproof.targets.tensorrt.plugins import require_plugins
from edgeproof.targets.tensorrt.settings import TensorRtSettings
from edgeproof_runners.base import Runner
from edgeproof_runners.nvidia.model import Profiles

DEFAULT_DEVICE = "cuda"
observe, layer_times = runners.observe, runners.layer_times

_PLUGIN = "it is a plugin's operator, so only the device can build and run it"
_SIZING = "its values set a shape, so no engine is built until they are fixed", "Use --pin."


def keeps_dynamic(request: Request, *, has_samples: bool) -> bool:
    return True


def runner(request: Request, place: Place) -> Runner:
    return runners.runner(TensorRtSettings.of(request), place)


def convert_variants(variants: Sequence[Variant], request: Request, folder: Path) -> Artifact:
    """One graph with open sizes, whose engine gets an optimization profile for each."""
    last, profiles = variants[-1], {x.name: x.shapes for x in variants}
    whole = convert(last.graph, replace(request, calibration=last.calibration), folder, profiles)

    def signature(x: Variant) -> Signature:
        inputs = (replace(port, shape=x.shapes[port.name]) for port in whole.inputs)
        return Signature(x.name, tuple(inputs), whole.outputs, whole.placement)

    return replace(whole, signatures=tuple(map(signature, variants)))


def convert(
    graph: Graph, request: Request, folder: Path, profiles: Profiles | None = None
) -> Artifact:
    settings = TensorRtSettings.of(request)
    require_plugins(graph, settings)
    source, tensorrt = graph, settings.tensorrt
    if settings.padded_nms:
        graph = with_padded_nms(graph)
    graph, known = ready_for_int8(graph, settings)
    graph = parseable(for_integer_width(graph, settings), tensorrt)
    notes = [node.origin.finding(_PLUGIN) for node in graph.every_node() if is_plugin(node)]
    notes += [Finding(name, "input", *_SIZING) for name in sizing_inputs(graph)]
    if settings.precision == "int8":
        # The builder reads no cache for a graph that has any Q/DQ node.
        qdq = tensorrt.typed_graph or any(node.op in QDQ for node in graph.nodes)
        graph = in_int8(graph, settings, known, folder, qdq=qdq)
    high: set[Node] = set()
    if settings.precision != "fp32":
        kept = settings.keep_high if settings.precision == "fp16" else ()
        high, remarks = needs_fp32(graph, settings.calibration, kept)
        notes += remarks
        if tensorrt.typed_graph:
            graph, high = in_half(graph, high, tensorrt.opset), set()
    artifact = Artifact(
        write_model(graph, settings, folder, high, profiles=profiles),
        graph.input_ports,
        graph.output_ports,
        _placement(graph, settings),
        tuple(dict.fromkeys([*graph.notes, *notes])),
        ranges_measured=True,
        cost=Costs.of(source, by_source(graph)),
    )
    return runners.as_built(artifact, graph, settings)


def _placement(graph: Graph, settings: TensorRtSettings) -> Placement:
    """TensorRT has no fallback: all that it parses runs on the GPU."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    nodes = []
    for node, name in Names.of(graph).nodes.items():
        reads = tuple(dict.fromkeys(positions[x.node] for x in node.operands if x.node))
        nodes.append(
            PlacedNode(name, node.op, node.origin.name, True, reads=reads, products=products(node))
        )
    name = "TensorRT provider" if settings.tensorrt.runtime == "onnxruntime-tensorrt" else "GPU"
    return Placement("predicted", name, tuple(nodes), fallback_nodes=0, partitions=1)
