"""From prepared graphs to model.tflite."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeproof.contract import Artifact, Guard, Signature, Variant
from edgeproof.errors import Finding, InputError
from edgeproof.graph.cost import Costs
from edgeproof.graph.decompose.nms import with_padded_nms
from edgeproof.graph.generation.tables import ORIGIN as POSITION_TABLES
from edgeproof.graph.ir import Graph, Origin
from edgeproof.graph.printer import record, shown
from edgeproof.precision.ranges import Range
from edgeproof.precision.weights.narrowing import narrowed, packed_in_source
from edgeproof.targets.litert import lowerings  # noqa: F401 (importing it fills the builder's tables)
from edgeproof.targets.litert.accelerator import Accelerator, save_kernels, work_around
from edgeproof.targets.litert.costs import by_source
from edgeproof.targets.litert.dynamic.selection import padded_nms
from edgeproof.targets.litert.forms import in_core_forms
from edgeproof.targets.litert.fusion import fuse
from edgeproof.targets.litert.guards import with_needed_guards
from edgeproof.targets.litert.half_weights import store_halves
from edgeproof.targets.litert.interface import as_written, check_ports, lowered
from edgeproof.targets.litert.large_weights import within_buffers
from edgeproof.targets.litert.metadata import Metadata
from edgeproof.targets.litert.packed_weights import Packer
from edgeproof.targets.litert.placement import predicted
from edgeproof.targets.litert.program import Program, listing
from edgeproof.targets.litert.quantize import Rounded, quantize
from edgeproof.targets.litert.settings import LiteRtSettings
from edgeproof.targets.litert.substitutes import substitute
from edgeproof.targets.litert.tail import split_off_front
from edgeproof.targets.litert.writer import SIGNATURE, write_signatures
from edgeproof_runners.base import Arrays

_GROWING = {"Add", "Sub", "Mul", "Pow", "MatMul", "ReduceSum", "ReduceProd"}
_NARROWED = {
    np.dtype(np.float64): "it is float64, and is computed in float32",
    np.dtype(np.int64): "it is int64, and is computed in int32, so its values must fit that",
}


def convert(
    graph: Graph, settings: LiteRtSettings, accelerator: Accelerator, folder: Path
) -> Artifact:
    only = Variant(SIGNATURE, graph, settings.calibration)
    return replace(convert_variants([only], settings, accelerator, folder), signatures=())


def convert_variants(
    variants: Sequence[Variant], settings: LiteRtSettings, accelerator: Accelerator, folder: Path
) -> Artifact:
    """One signature for each. The last, which is the largest, decides what they must share."""
    converter = Converter(settings, accelerator, folder)
    *graphs, largest = converter.narrowed([v.graph for v in variants], variants[-1].calibration)
    last = converter.lower(largest, variants[-1].calibration)
    parts = [converter.lower(g, v.calibration, last.guards) for g, v in zip(graphs, variants)]
    artifact = converter.write({v.name: part for v, part in zip(variants, [*parts, last])})
    return replace(artifact, cost=Costs.of(variants[-1].graph, by_source(last.program)))


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    program: Program
    notes: Sequence[Finding]
    guards: Sequence[Guard]


class Converter:
    """Makes the programs of one file, which share their weights."""

    def __init__(self, settings: LiteRtSettings, accelerator: Accelerator, folder: Path) -> None:
        self._settings, self._accelerator, self._folder = settings, accelerator, folder
        self._is_narrow = settings.weight_type in ("int8", "int4")
        self._has_int8 = self._is_narrow or settings.precision == "int8"
        self._is_half = settings.precision != "fp32"
        self._stores_halves = self._is_half or settings.weights == "fp16"
        self._packed: set[str] = set()
        """The products whose weights the source has in 4 bits."""
        self._packer, self._rounded = Packer(), Rounded()
        self._check_settings()

    def _check_settings(self) -> None:
        settings = self._settings
        if settings.keep_high and not self._has_int8:
            raise InputError(
                "keep_high needs int8 or narrow weights on android: the GPU delegate computes a "
                "whole model in one floating-point precision. Remove it, or use fp32."
            )
        if settings.precision == "int8" and settings.weight_type not in (None, "int8"):
            raise InputError(
                f"precision int8 has int8 weights, so it cannot go with weights: {settings.weights}"
            )
        if settings.weights == "int4" and not self._accelerator.takes_blocks:
            raise InputError(
                f"this device's {self._accelerator.name} takes no 4-bit weights. Use weights: int8."
            )

    def narrowed(self, graphs: Sequence[Graph], samples: Iterable[Arrays] | None) -> list[Graph]:
        """What is done to the weights once for all signatures. `samples` are for the last."""
        settings = self._settings
        for graph in graphs:
            check_ports(graph)
        if settings.precision == "fp16" and not settings.weight_type:
            self._packed = packed_in_source(graphs[-1])
        is_calibrated = samples is not None or settings.weights == "int4"
        if not self._is_narrow or not is_calibrated or settings.precision == "int8":
            return list(graphs)
        return narrowed(graphs, 4 if settings.weights == "int4" else 8, samples, settings.keep_high)

    def lower(
        self, graph: Graph, samples: Iterable[Arrays] | None, like: Iterable[Guard] | None = None
    ) -> Lowered:
        """`like` are the guards of the signature whose deep sums this one is to follow."""
        settings, accelerator = replace(self._settings, calibration=samples), self._accelerator
        known: Mapping[str, Range] = {}
        if settings.precision == "int8":
            from edgeproof.precision.int8.preparation import ready_for_int8

            graph, known = ready_for_int8(graph, settings)
        if settings.padded_nms:
            graph = with_padded_nms(graph, padded_nms)
        declared = {(node.origin, value.dtype) for node in graph.nodes for value in node.outputs}
        graph = shown("decomposed", in_core_forms(graph, accelerator, half=self._is_half))
        graph, guards = with_needed_guards(graph, settings, accelerator, like)
        graph = shown("split", within_buffers(graph, accelerator.buffer_bytes, half=self._is_half))
        notes = [*graph.notes, *_narrowed_types(graph, declared)]
        program = lowered(graph)
        record("lowered", listing(program))
        for part in program.with_subgraphs():
            fuse(part)
            if not self._has_int8 and not self._packed:
                save_kernels(part, accelerator)
            substitute(part, accelerator.avoids)
            work_around(part, accelerator.operator_faults, accelerator.program_faults)
            substitute(part, accelerator.avoids)
        record("fused", listing(program))
        notes += self._store_weights(program, settings, known)
        record("written", listing(program))
        notes += _miscomputed(program, accelerator)
        return Lowered(graph, program, notes, guards)

    def _store_weights(
        self, program: Program, settings: LiteRtSettings, known: Mapping[str, Range]
    ) -> list[Finding]:
        # Eight bits are too few for an angle, and such a table is small.
        kept = (*settings.keep_high, *[POSITION_TABLES.name] * (settings.precision != "int8"))
        if self._accelerator.takes_blocks and self._packed:
            self._packer.pack(program, self._packed.__contains__)
        elif self._accelerator.takes_blocks and self._is_narrow and settings.precision != "int8":
            self._packer.pack(program, lambda name: name not in kept)
        notes = []
        if self._has_int8:
            work_around(program, self._accelerator.int8_faults)
            notes = quantize(
                program, replace(settings, keep_high=kept), known, self._folder, self._rounded
            )
        for part in program.with_subgraphs():
            work_around(part, self._accelerator.last_faults)
        if self._accelerator.takes_a_front:
            split_off_front(program)
        if program.front:
            work_around(program.front, (), self._accelerator.program_faults)
        for part in program.with_subgraphs() if self._stores_halves else ():
            store_halves(part)
        return notes

    def write(self, parts: Mapping[str, Lowered]) -> Artifact:
        path = self._folder / "model.tflite"
        programs = {name: part.program for name, part in parts.items()}
        metadata = Metadata.of(next(iter(programs.values())), self._settings.described)
        write_signatures(programs, path, metadata)
        signatures = tuple(
            Signature(
                name,
                as_written(part.graph.input_ports, part.program.inputs),
                as_written(part.graph.output_ports, part.program.outputs),
                predicted(part.program, self._accelerator),
            )
            for name, part in parts.items()
        )
        last = signatures[-1]
        return Artifact(
            path,
            last.inputs,
            last.outputs,
            last.placement,
            tuple(dict.fromkeys(note for part in parts.values() for note in part.notes)),
            ranges_measured=self._settings.precision == "fp16",
            guards=tuple(parts[last.name].guards),
            signatures=signatures,
        )


def _miscomputed(program: Program, accelerator: Accelerator) -> list[Finding]:
    operators = (op for part in program.with_subgraphs() for op in part.operators)
    origins = {op.code: op.origin for op in operators if op.code in accelerator.miscomputes}
    return [
        origin.finding(
            f"it needs {code}, which this device got wrong in `qualify`",
            "Trust the model only after a run on the device.",
        )
        for code, origin in origins.items()
    ]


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
