"""The android target: LiteRT's GPU delegate or an NPU, on a phone or on this host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgeproof.contract import Artifact, Placement, Request, Signature, Variant
from edgeproof.errors import Finding, InputError
from edgeproof.profile.base import Place
from edgeproof.targets.litert.settings import CLASSIC, LiteRtSettings
from edgeproof_runners.base import Measurement, Runner

if TYPE_CHECKING:
    from edgeproof.graph.ir import Graph
    from edgeproof.targets.litert.accelerator import Accelerator

DEFAULT_DEVICE = "android"
_OTHER_DELEGATE = Finding(
    "",
    "model",
    "its placement is predicted for the classic delegate, but the checks run on CompiledModel's",
    "The instrumented test from `edgeproof handoff` checks it on the classic one.",
)


def keeps_dynamic(request: Request, *, has_samples: bool) -> bool:
    return False


def convert(graph: Graph, request: Request, folder: Path) -> Artifact:
    from edgeproof.targets.litert.writer import SIGNATURE

    if request.generating:
        from edgeproof.targets.litert import generation

        settings = LiteRtSettings.of(request)
        return generation.convert(graph, request.generating, settings, _gpu(settings), folder)
    only = Variant(SIGNATURE, graph, request.calibration)
    return replace(convert_variants([only], request, folder), signatures=())


def convert_variants(variants: Sequence[Variant], request: Request, folder: Path) -> Artifact:
    from edgeproof.precision.int32 import within_int32
    from edgeproof.targets.litert.empty import with_omitted, without_empty_ports

    settings = replace(LiteRtSettings.of(request), calibration=variants[-1].calibration)
    fitted = [
        replace(x, graph=within_int32(without_empty_ports(x.graph), x.calibration))
        for x in variants
    ]
    artifact = _convert(fitted, settings, folder)
    signatures = tuple(
        replace(
            own,
            inputs=with_omitted(own.inputs, x.graph.input_ports),
            outputs=with_omitted(own.outputs, x.graph.output_ports),
        )
        for own, x in zip(artifact.signatures, variants)
    )
    last = signatures[-1]
    return replace(artifact, inputs=last.inputs, outputs=last.outputs, signatures=signatures)


def _convert(variants: Sequence[Variant], settings: LiteRtSettings, folder: Path) -> Artifact:
    from edgeproof.targets.litert.convert import convert_variants

    if settings.activations == "int16" and not settings.npu:
        raise InputError(
            "activations: int16 needs an NPU, as the GPU delegate has no such type\n"
            "  Remove it, or name a device with `npu`, such as --device snapdragon-8-gen-3."
        )
    if settings.npu:
        from edgeproof.targets.litert.npu import target as npu

        if len(variants) > 1:
            raise InputError("a model for an NPU has one signature. Pin one size.")
        artifact = npu.convert(variants[0].graph, settings, settings.npu, folder)
        only = Signature(variants[0].name, artifact.inputs, artifact.outputs, artifact.placement)
        return replace(artifact, signatures=(only,))
    artifact = convert_variants(variants, settings, _gpu(settings), folder)
    notes = [_OTHER_DELEGATE] if settings.litert.is_classic else []
    return replace(artifact, notes=(*artifact.notes, *notes))


def _gpu(settings: LiteRtSettings) -> Accelerator:
    from edgeproof.targets.litert.gpu.devices import gpu_of

    if settings.litert.is_classic and (settings.generate or settings.accumulate == "fp32"):
        raise InputError(
            "`generate` and `accumulate: fp32` need LiteRT's CompiledModel API, "
            "and this device has the classic delegate"
        )
    return gpu_of(settings.litert)


def runner(request: Request, place: Place) -> Runner:
    settings = LiteRtSettings.of(request)
    if settings.npu:
        from edgeproof.targets.litert.npu import target as npu

        return npu.runner(settings, settings.npu, place)
    if place == "device":
        from edgeproof_runners.adb import AdbRunner

        return AdbRunner(**settings.adb.model_dump(), version=settings.litert.version)
    from edgeproof.targets.litert.simulation import HalfSimulation
    from edgeproof_runners.host import HostRunner

    return HalfSimulation(HostRunner(gpu=place == "host"))


def layer_times(artifact: Artifact, measurement: Measurement) -> dict[str, float]:
    from edgeproof.targets.litert.costs import times_by_source

    return times_by_source(artifact.placement, measurement.kernel_times)


def observe(artifact: Artifact, measurement: Measurement) -> Placement:
    from edgeproof.targets.litert.placement import observed

    delegation = measurement.delegation
    if artifact.placement.accelerator == "NPU" and artifact.placement.nodes:
        return artifact.placement  # The compiler's. A runner fails if a partition falls back.
    if artifact.placement.accelerator == CLASSIC:
        return artifact.placement  # The runners load the other delegate.
    return observed(artifact.placement, delegation) if delegation else artifact.placement
