"""From the graph of a whole context to prefill and decode, and to LiteRT-LM's bundle."""

from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from edgeproof.contract import BUNDLE, Artifact, Generating
from edgeproof.errors import Finding, InputError
from edgeproof.graph.cost import Costs
from edgeproof.graph.decompose import decompose
from edgeproof.graph.generation import rowwise
from edgeproof.graph.generation.decoder import Decoder
from edgeproof.graph.ir import Graph, Node
from edgeproof.precision.half.forms import guard
from edgeproof.precision.half.measured import range_findings
from edgeproof.precision.half.rescaling import within_range
from edgeproof.targets.litert.accelerator import Accelerator
from edgeproof.targets.litert.bundle import write_bundle
from edgeproof.targets.litert.composites import with_fused_norms
from edgeproof.targets.litert.convert import Converter, Lowered
from edgeproof.targets.litert.costs import by_source
from edgeproof.targets.litert.settings import LiteRtSettings
from edgeproof_runners import tokens as names
from edgeproof_runners.base import Arrays

_RANGE_SAMPLES = 2


def convert(
    graph: Graph, asked: Generating, settings: LiteRtSettings, gpu: Accelerator, folder: Path
) -> Artifact:
    if settings.precision == "int8" or settings.npu:
        raise InputError(
            "generate is for the GPU and the CPU, in fp16 or fp32\n"
            "  For a smaller model, set weights: int8 or int4. To convert one call of the model, "
            "set generate: false."
        )
    converter, samples = Converter(settings, gpu, folder), settings.calibration
    (graph,) = converter.narrowed([graph], samples)
    if settings.precision == "fp16" and samples is not None:
        graph = _in_range(graph, list(islice(samples, _RANGE_SAMPLES)))
    steps = _steps(graph, asked.prefill)
    notes = _why_no_bundle(asked, steps)
    if asked.chat and not notes and names.ENCODE not in steps:
        fused = {name: with_fused_norms(step) for name, step in steps.items()}
        inner = converter.write(_lowered(converter, fused, None)).path
        context = graph.inputs[names.TOKENS].shape[1]
        write_bundle(inner, asked.chat, asked.stops, context, folder / BUNDLE)
    parts = _lowered(converter, steps, samples)
    artifact = converter.write(parts)
    worst = max((x.placement for x in artifact.signatures[::-1]), key=lambda p: p.fallback_nodes)
    return replace(
        artifact,
        placement=worst,
        notes=(*artifact.notes, *notes),
        cost=Costs.of(steps[names.DECODE], by_source(parts[names.DECODE].program)),
    )


def _in_range(graph: Graph, samples: list[Arrays]) -> Graph:
    """Tensors are measured here, where every position is seen, and not in each signature."""
    if not range_findings(graph, samples):
        return graph

    def keep(node: Node) -> bool:
        return rowwise.is_known(node) and node.op not in rowwise.NORMS

    return within_range(decompose(guard(graph), keep, half=True), samples)


def _steps(graph: Graph, prefill: Iterable[int]) -> dict[str, Graph]:
    decoder = Decoder(graph)
    steps = {f"{names.PREFILL}{n}": decoder.step(n, logits=False) for n in prefill}
    steps[names.DECODE] = decoder.step(1, logits=True)
    return {names.ENCODE: encode, **steps} if (encode := decoder.encode()) else steps


def _lowered(
    converter: Converter, steps: dict[str, Graph], samples: Iterable[Arrays] | None
) -> dict[str, Lowered]:
    """Any text can come, so no norm of a step loses its guard for what samples show."""
    decode = converter.lower(steps[names.DECODE], ())
    others = {
        name: converter.lower(step, samples)
        if name == names.ENCODE
        else converter.lower(step, (), decode.guards)
        for name, step in steps.items()
        if name != names.DECODE
    }
    return others | {names.DECODE: decode}


def _why_no_bundle(asked: Generating, steps: dict[str, Graph]) -> list[Finding]:
    if names.ENCODE in steps:
        return []
    if not asked.chat:
        remedy = "Put tokenizer.json beside the model, or name its folder in generate.tokenizer."
        return [Finding(BUNDLE, "file", "it was not written, as there is no tokenizer", remedy)]
    if not find_spec("litert_lm_builder"):
        remedy = "pip install 'edgeproof[language]'"
        return [Finding(BUNDLE, "file", "it was not written, as that needs an extra", remedy)]
    return []
