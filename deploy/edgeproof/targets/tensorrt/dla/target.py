"""The dla target. TensorRT gives the Jetson's GPU whatever the DLA does not take."""

from dataclasses import dataclass, replace
from pathlib import Path

from edgeproof.contract import Artifact, Placement, Request
from edgeproof.errors import Finding, InputError
from edgeproof.graph.cost import Costs, by_source
from edgeproof.graph.decompose.nms import with_padded_nms
from edgeproof.graph.families import QUANTIZED
from edgeproof.graph.ir import Graph, Node, Origin
from edgeproof.graph.printer import shown
from edgeproof.precision.half.wide import needs_fp32, with_infinities
from edgeproof.precision.int8.preparation import ready_for_int8
from edgeproof.profile.base import Place
from edgeproof.targets.tensorrt import runners
from edgeproof.targets.tensorrt.dla.batch import (
    Irregular,
    at_batch_one,
    batch_symbol,
    for_any_batch,
)
from edgeproof.targets.tensorrt.dla.fp32 import in_fp32
from edgeproof.targets.tensorrt.dla.placement import predict
from edgeproof.targets.tensorrt.dla.ranks import to_rank_4
from edgeproof.targets.tensorrt.dla.reconstructions import reconstruct
from edgeproof.targets.tensorrt.dla.restate import restate
from edgeproof.targets.tensorrt.dla.rules import is_one_vector
from edgeproof.targets.tensorrt.dla.single import in_single
from edgeproof.targets.tensorrt.files import write_model
from edgeproof.targets.tensorrt.half import in_half
from edgeproof.targets.tensorrt.int8.convert import in_int8
from edgeproof.targets.tensorrt.parser.parseable import for_integer_width, parseable
from edgeproof.targets.tensorrt.parser.rules import objection
from edgeproof.targets.tensorrt.settings import DlaSettings
from edgeproof_runners.base import Runner

DEFAULT_DEVICE = "orin-jp6"

observe, layer_times = runners.observe, runners.layer_times

_SOFTMAX = "the DLA computes a Softmax of several vectors with a small error of its own"
_IRREGULAR = "it does not treat every batch size alike, so what depends on the batch keeps its rank"


@dataclass(frozen=True)
class Rewritten:
    """The floating-point graph for the DLA."""

    graph: Graph
    in_fp32: frozenset[Origin] = frozenset()
    batch: str | None = None
    """The symbol that the engine's build fixes."""

    def placement(self, settings: DlaSettings) -> Placement:
        graph = at_batch_one(self.graph, self.batch) if self.batch else self.graph
        return predict(graph, settings.dla, self.in_fp32, takes_qdq=settings.tensorrt.typed_graph)

    def fp32_nodes(self) -> set[Node]:
        return {node for node in self.graph.nodes if node.origin in self.in_fp32}


def keeps_dynamic(request: Request, *, has_samples: bool) -> bool:
    """The DLA is built for one size, so a range in the profile fixes the batch at its largest."""
    has_range = any(options.max_shape for options in request.profile.inputs.values())
    return DlaSettings.of(request).keep_io_shapes and not has_samples and not has_range


def convert(graph: Graph, request: Request, folder: Path) -> Artifact:
    settings = DlaSettings.of(request)
    typed, precision = settings.tensorrt.typed_graph, settings.precision
    if precision == "fp32":
        raise InputError("the DLA has no fp32. Use --precision fp16 or int8, or `edgeproof cuda`.")
    source, graph = graph, for_integer_width(graph, settings)
    graph, known = ready_for_int8(graph, settings)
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
    path = write_model(graph, settings, folder, () if typed else result.fp32_nodes())
    notes = dict.fromkeys([*graph.notes, *_approximated(result, placement)])
    ports, measured = (graph.input_ports, graph.output_ports), precision == "fp16"
    cost = Costs.of(source, by_source(graph))
    return Artifact(path, *ports, placement, tuple(notes), measured and not result.batch, cost)


def placement_before(graph: Graph, request: Request) -> Placement:
    """Where the nodes of a prepared graph would run if it were not rewritten."""
    return Rewritten(graph).placement(DlaSettings.of(request))


def runner(request: Request, place: Place) -> Runner:
    return runners.runner(DlaSettings.of(request), place)


def rewrite_for_dla(graph: Graph, settings: DlaSettings) -> Rewritten:
    tensorrt, dla = settings.tensorrt, settings.dla
    is_half, symbol = settings.precision == "fp16", batch_symbol(graph)
    kept = settings.keep_high if is_half else ()
    samples = settings.calibration if is_half and not symbol else None
    high: set[Origin] = set()
    graph = in_single(with_padded_nms(graph) if settings.padded_nms else graph)

    def at_fixed_batch(graph: Graph, batch: int = 0) -> Graph:
        graph = restate(graph, dla, lambda n: not objection(n, tensorrt), settings.approximate)
        graph = parseable(shown("restated", graph), tensorrt)
        doubtful, notes = needs_fp32(graph, samples, kept)
        named = {*kept, *(note.node for note in notes)}
        high.update(
            in_fp32(doubtful, lambda origin: origin.name in named or origin.op in QUANTIZED)
        )
        high.update(with_infinities(graph, settings.calibration or ()))
        graph = replace(graph, notes=(*graph.notes, *notes))
        graph = to_rank_4(graph, dla, high, keep_io_shapes=settings.keep_io_shapes, batch=batch)
        return shown("reconstructed", reconstruct(shown("rank-4", graph), dla, high))

    if symbol:
        try:
            return Rewritten(for_any_batch(graph, symbol, at_fixed_batch), frozenset(high), symbol)
        except Irregular:
            note = Finding("", "model", _IRREGULAR, f"Fix the batch with --pin {symbol}=SIZE.")
            graph = replace(graph, notes=(*graph.notes, note))
    return Rewritten(at_fixed_batch(graph), frozenset(high))


def _approximated(result: Rewritten, placement: Placement) -> list[Finding]:
    return [
        node.origin.finding(_SOFTMAX)
        for node, placed in zip(result.graph.nodes, placement.nodes)
        if node.op == "Softmax" and placed.accelerated and not is_one_vector(node)
    ]
