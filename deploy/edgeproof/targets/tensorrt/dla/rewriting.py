"""From a prepared graph to the floating-point graph that the DLA is given, step by step."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from edgeproof.contract import Placement
from edgeproof.errors import Finding
from edgeproof.graph.decompose.nms import with_padded_nms
from edgeproof.graph.families import QUANTIZED
from edgeproof.graph.ir import Graph, Node, Origin
from edgeproof.graph.printer import shown
from edgeproof.precision.half.wide import needs_fp32, with_infinities
from edgeproof.targets.tensorrt.dla import layers
from edgeproof.targets.tensorrt.dla.batch import (
    Irregular,
    at_batch_one,
    batch_symbol,
    for_any_batch,
)
from edgeproof.targets.tensorrt.dla.fp32 import in_fp32
from edgeproof.targets.tensorrt.dla.placement import (
    islands,
    predict,
    verdicts,
    with_constant_layers,
)
from edgeproof.targets.tensorrt.dla.prices import Prices
from edgeproof.targets.tensorrt.dla.ranks import batch_size, to_rank_4
from edgeproof.targets.tensorrt.dla.reconstructions import reconstruct
from edgeproof.targets.tensorrt.dla.restate import restate
from edgeproof.targets.tensorrt.dla.single import in_single
from edgeproof.targets.tensorrt.parser.parseable import parseable
from edgeproof.targets.tensorrt.parser.rules import objection
from edgeproof.targets.tensorrt.settings import DlaSettings

_IRREGULAR = "it does not treat every batch size alike, so what depends on the batch keeps its rank"


@dataclass(frozen=True)
class Rewritten:
    graph: Graph
    in_fp32: frozenset[Origin] = frozenset()
    left_out: frozenset[Origin] | None = None
    """The source's nodes that lie on small islands. None where no island is left out."""
    batch: str | None = None
    """The symbol that the engine's build fixes."""

    def placement(self, settings: DlaSettings) -> Placement:
        graph = at_batch_one(self.graph, self.batch) if self.batch else self.graph
        predicted = predict(
            graph,
            settings.limits,
            self.in_fp32,
            takes_qdq=settings.tensorrt.typed_graph,
            left_out=self.left_out,
            element_bytes=1 if settings.precision == "int8" else 2,
        )
        return with_constant_layers(predicted, graph)

    def fp32_nodes(self) -> set[Node]:
        return {node for node in self.graph.nodes if node.origin in self.in_fp32}


def rewrite_for_dla(graph: Graph, settings: DlaSettings) -> Rewritten:
    symbol = batch_symbol(graph)
    graph = in_single(with_padded_nms(graph) if settings.padded_nms else graph)
    if symbol:
        results = []

        def at_size(fixed: Graph, batch: int) -> Graph:
            results.append(_at_fixed_batch(fixed, replace(settings, calibration=None), batch))
            return results[-1].graph

        try:
            merged = for_any_batch(graph, symbol, at_size)
            high = results[0].in_fp32 | results[1].in_fp32
            return replace(results[0], graph=merged, in_fp32=high, batch=symbol)
        except Irregular:
            note = Finding("", "model", _IRREGULAR, f"Fix the batch with --pin {symbol}=SIZE.")
            graph = replace(graph, notes=(*graph.notes, note))
    return _at_fixed_batch(graph, settings)


def _at_fixed_batch(graph: Graph, settings: DlaSettings, batch: int = 0) -> Rewritten:
    tensorrt, dla = settings.tensorrt, settings.limits
    prices = Prices.of(graph, dla, batch or batch_size(graph, dla))
    graph = restate(graph, dla, prices, lambda n: not objection(n, tensorrt), settings.approximate)
    graph, high = _with_fp32_nodes(parseable(shown("restated", graph), tensorrt), settings)
    graph = to_rank_4(graph, dla, prices, high, keep_io_shapes=settings.keep_io_shapes, batch=batch)
    graph = shown("rank-4", graph)

    def rebuilt(on_gpu: Collection[Origin]) -> Graph:
        own = replace(prices, refused=dict(prices.refused))
        result = layers.with_scales(reconstruct(graph, dla, own, on_gpu), dla, on_gpu)
        return replace(result, notes=(*result.notes, *own.refusals()))

    result, left_out = rebuilt(high), None
    if settings.leaves_out_islands:
        small = islands(result, verdicts(result, dla, high), dla)
        others = {node.origin for node in result.nodes if node not in small}
        if left_out := frozenset(node.origin for node in small) - others:
            result = rebuilt(high | left_out)  # The GPU is faster with them as they were.
    if settings.precision == "int8":
        result = layers.with_averages_as_convolutions(result, dla)
    result = layers.with_lone_reshapes(result, dla)
    if not any(verdicts(result, dla, high).values()):
        result = layers.with_lone_reshapes(layers.without_constants(result, dla), dla)
    result = layers.with_static_slices(result)
    return Rewritten(shown("reconstructed", result), high, left_out)


def _with_fp32_nodes(graph: Graph, settings: DlaSettings) -> tuple[Graph, frozenset[Origin]]:
    """The graph with its notes on them, and the source's nodes that stay in float32."""
    is_half = settings.precision == "fp16"
    kept = settings.keep_high if is_half else ()
    doubtful, notes = needs_fp32(graph, settings.calibration if is_half else None, kept)
    named = {*kept, *(note.node for note in notes)}
    high = in_fp32(doubtful, lambda origin: origin.name in named or origin.op in QUANTIZED)
    high.update(with_infinities(graph, settings.calibration or ()))
    return replace(graph, notes=(*graph.notes, *notes)), frozenset(high)
