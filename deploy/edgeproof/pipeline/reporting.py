"""What the stages found, gathered into a report."""

import platform
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from itertools import islice
from typing import Any

from edgeproof.checks.gates import Check, latency_summary, unchecked
from edgeproof.checks.generation.scores import unmeasured
from edgeproof.contract import Artifact, PlacedNode, Placement, Signature
from edgeproof.pipeline.describing import first_sample
from edgeproof.pipeline.stages import Evidence, Stages
from edgeproof.report.model import (
    File,
    Latency,
    Picture,
    Report,
    SampleSet,
    SignatureResult,
    Verdict,
)
from edgeproof.report.pictures import draw
from edgeproof.version import __version__
from edgeproof_runners.base import Timings

_MOST_PICTURES = 4
_TOOLCHAIN: dict[str, Any] = {"litert": True, "tensorrt": True, "npu": {"soc"}}
_LIBRARIES = ("numpy", "onnx", "onnxruntime", "ai_edge_litert", "tensorrt", "tensorrt_rtx")


def make_report(stages: Stages, artifact: Artifact, evidence: Evidence | None) -> Report:
    plan, samples = stages.plan, stages.samples
    deployment, why_not = (
        plan.request.deployment,
        artifact.needs_device or "--convert-only runs no check",
    )
    checks = evidence.checks if evidence else _unchecked(stages, why_not)
    report = Report(
        verdict=verdict(checks, strict=plan.options.strict),
        job=str(plan.path),
        target=plan.target,
        device=plan.request.device.name,
        precision=deployment.precision,
        on=plan.place if evidence else None,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        checks=checks,
        source=tuple(map(File.of, stages.source.files)),
        converted=tuple(map(File.of, sorted(artifact.path.parent.iterdir()))),
        settings=deployment.model_dump(mode="json", exclude_defaults=True),
        samples=SampleSet(samples.description, len(samples), samples.is_random),
        inputs=artifact.inputs,
        outputs=artifact.outputs,
        signatures=tuple(_signature(x, evidence) for x in artifact.signatures),
        engine_ports=artifact.engine_ports,
        described=stages.describe(artifact.inputs, artifact.outputs),
        toolchain=plan.request.device.model_dump(mode="json", include=_TOOLCHAIN),
        notes=artifact.notes,
        cost=artifact.cost,
        guards=artifact.guards,
        placement=artifact.placement,
        versions=_versions(),
        warnings=(*plan.warnings, *samples.warnings),
    )
    return _with_evidence(report, stages, artifact, evidence) if evidence else report


def _unchecked(stages: Stages, why: str) -> tuple[Check, ...]:
    deployment = stages.request.deployment
    return (
        *unchecked(stages.profile, deployment, why),
        *unmeasured(deployment.gates, (), why, why),
    )


def verdict(checks: Iterable[Check], *, strict: bool) -> Verdict:
    statuses = {check.status for check in checks}
    if "failed" in statuses or (strict and "not checked" in statuses):
        return "failed"
    return "passed" if "passed" in statuses else "not checked"


def _signature(signature: Signature, evidence: Evidence | None) -> SignatureResult:
    head = signature.name, signature.inputs, signature.outputs
    if not evidence or not (own := evidence.signatures.get(signature.name)):
        return SignatureResult(*head, signature.placement.fallback_nodes)
    run, off = own.measurement, own.placement.fallback_nodes
    return SignatureResult(*head, off, own.accuracy, _summary(run.timings), run.kernels)


def _summary(timings: Timings | None) -> Latency | None:
    if timings is None or not timings.total_ms:
        return None
    return Latency(
        **latency_summary(timings.total_ms),
        samples_ms=timings.total_ms,
        compute_ms=timings.compute_ms,
        load_ms=timings.load_ms,
        compile_ms=timings.compile_ms,
        layers_ms=dict(timings.layers_ms),
    )


def _with_evidence(
    report: Report, stages: Stages, artifact: Artifact, evidence: Evidence
) -> Report:
    run = evidence.measurement
    host, latency = run.host_outputs, _summary(run.timings)
    noted = {note.node for note in report.notes}  # The conversion has dealt with these.
    return replace(
        report,
        notes=(*report.notes, *(note for note in evidence.notes if note.node not in noted)),
        runtime=run.runtime,
        values=run.values,
        engine_ports=tuple(run.ports) or report.engine_ports,
        reference=f"the outputs in {given}"
        if (given := stages.profile.expected)
        else stages.reference.description,
        accuracy=evidence.accuracy,
        host_accuracy=stages.accuracy(artifact, evidence.expected, host)
        if host and evidence.accuracy
        else (),
        generated=evidence.generated,
        placement=evidence.placement,
        mispredicted=_mispredicted(artifact.placement, evidence.placement),
        latency=latency and replace(latency, layers_ms=stages.target.layer_times(artifact, run)),
        sustained=run.sustained,
        kernels=run.kernels,
        software_time=_summary(run.software_timings),
        baselines={name: ms for name, t in run.baselines.items() if (ms := _summary(t))},
        other_latencies={name: ms for name, t in run.other_timings.items() if (ms := _summary(t))},
        peak_memory_bytes=run.peak_memory_bytes,
        state=dict(run.state),
        throttled=run.throttled,
        warnings=(*report.warnings, *run.warnings),
        sample="" if evidence.generated else first_sample(stages.samples, artifact),
        pictures=tuple(islice(_pictures(stages, artifact, evidence), _MOST_PICTURES)),
    )


def _pictures(stages: Stages, artifact: Artifact, evidence: Evidence) -> Iterator[Picture]:
    """Each picture output, for the sample on which it is furthest from the source's."""
    names = list(stages.samples.names)
    ports = {port.name: port for port in artifact.outputs}
    worst_on: dict[str, list[str]] = {}
    for output in evidence.accuracy:
        error = output.metrics.get("relative_l2")
        sample = error.worst[0].sample if error and error.worst else names[0]
        worst_on.setdefault(sample, []).append(output.name)
    for sample, outputs in worst_on.items():  # To read a sample is to read all its outputs.
        index = names.index(sample)
        wanted, given = evidence.expected[index], evidence.measurement.outputs[index]
        for name in outputs:
            is_paired = name in given and name in wanted and given[name].size == wanted[name].size
            if is_paired and (
                x := draw(name, sample, wanted[name], ports[name].decode(given[name]))
            ):
                yield x


def _mispredicted(predicted: Placement, observed: Placement) -> tuple[PlacedNode, ...]:
    expected = {node.name: node.accelerated for node in predicted.nodes}
    return tuple(n for n in observed.nodes if expected.get(n.name, n.accelerated) != n.accelerated)


def _versions() -> dict[str, str]:
    """The libraries that this process has used. A device's own are in its state."""
    used = {name: getattr(sys.modules.get(name), "__version__", "") for name in _LIBRARIES}
    found = {name: version for name, version in used.items() if version}
    return {"edgeproof": __version__, "python": platform.python_version(), **found}
