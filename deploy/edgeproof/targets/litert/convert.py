"""From a prepared graph to model.tflite."""

from collections.abc import Container
from pathlib import Path

import numpy as np

from edgeproof.contract import Artifact
from edgeproof.errors import Finding, InputError
from edgeproof.graph.decompose.nms import with_padded_nms
from edgeproof.graph.ir import Graph, Origin
from edgeproof.graph.printer import record, shown
from edgeproof.targets.litert import lowerings  # noqa: F401 (importing it fills the builder's tables)
from edgeproof.targets.litert.accelerator import Accelerator, save_kernels, work_around
from edgeproof.targets.litert.dynamic.selection import padded_nms
from edgeproof.targets.litert.forms import in_core_forms
from edgeproof.targets.litert.fusion import fuse
from edgeproof.targets.litert.guards import with_needed_guards
from edgeproof.targets.litert.half_weights import store_halves
from edgeproof.targets.litert.interface import as_written, check_ports, lowered
from edgeproof.targets.litert.large_weights import within_buffers
from edgeproof.targets.litert.placement import predicted
from edgeproof.targets.litert.program import listing
from edgeproof.targets.litert.settings import LiteRtSettings
from edgeproof.targets.litert.writer import write

_GROWING = {"Add", "Sub", "Mul", "Pow", "MatMul", "ReduceSum", "ReduceProd"}
_NARROWED = {
    np.dtype(np.float64): "it is float64, and is computed in float32",
    np.dtype(np.int64): "it is int64, and is computed in int32, so its values must fit that",
}


def convert(
    graph: Graph, settings: LiteRtSettings, accelerator: Accelerator, folder: Path
) -> Artifact:
    precision = settings.precision
    has_int8 = precision == "int8" or settings.int8_weights
    if settings.keep_high and not has_int8:
        raise InputError(
            "keep_high needs int8 or int8_weights on android: the GPU delegate computes a whole "
            "model in one floating-point precision. Remove it, or use fp32."
        )
    check_ports(graph)
    if precision == "int8":
        from edgeproof.precision.int8.source_scales import take_scales

        graph = take_scales(graph)[0]
    if settings.padded_nms:
        graph = with_padded_nms(graph, padded_nms)
    declared = {(node.origin, value.dtype) for node in graph.nodes for value in node.outputs}
    graph = shown("decomposed", in_core_forms(graph, accelerator, half=precision != "fp32"))
    graph, guards = with_needed_guards(graph, settings, accelerator)
    graph = shown(
        "split", within_buffers(graph, accelerator.buffer_bytes, half=precision != "fp32")
    )
    notes = [*graph.notes, *_narrowed_types(graph, declared)]
    program = lowered(graph)
    record("lowered", listing(program))
    for part in program.with_subgraphs():
        fuse(part)
        if not has_int8:
            save_kernels(part, accelerator)
        work_around(part, accelerator.operator_faults, accelerator.program_faults)
    record("fused", listing(program))
    if has_int8:
        from edgeproof.targets.litert.quantize import quantize

        work_around(program, accelerator.int8_faults)
        notes += quantize(program, settings, folder)
    if precision != "fp32":
        for part in program.with_subgraphs():
            store_halves(part)
    path = folder / "model.tflite"
    record("written", listing(program))
    write(program, path)
    inputs = as_written(graph.input_ports, program.inputs)
    outputs = as_written(graph.output_ports, program.outputs)
    return Artifact(
        path, inputs, outputs, predicted(program, accelerator), tuple(notes), guards=tuple(guards)
    )


def _narrowed_types(graph: Graph, declared: Container[tuple[Origin, object]]) -> list[Finding]:
    """The first node that computes in each 64-bit type.

    Moving such values loses nothing, and nor does the index arithmetic of our own forms.
    """
    first = {
        node.outputs[0].dtype: node.origin
        for node in reversed(graph.nodes)
        if node.op in _GROWING or node.outputs[0].dtype == np.float64
        if (node.origin, node.outputs[0].dtype) in declared
    }
    return [first[dtype].finding(reason) for dtype, reason in _NARROWED.items() if dtype in first]
