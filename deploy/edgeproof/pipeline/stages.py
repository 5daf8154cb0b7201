"""The steps of a job, one method each, so that searches and comparisons can repeat them."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from edgeproof.checks.accuracy import OutputAccuracy, decoded, measure_accuracy
from edgeproof.checks.export import export_checks
from edgeproof.checks.gates import Check, accuracy_checks, device_checks, placement_checks
from edgeproof.checks.generation.scores import unmeasured
from edgeproof.checks.limits import grade_of
from edgeproof.checks.pixels import as_seen, ruined_inputs
from edgeproof.checks.placement import implied_checks
from edgeproof.checks.reference import Reference
from edgeproof.checks.ties import TieBreaker, choices_of
from edgeproof.checks.traits import Traits
from edgeproof.contract import Artifact, Description, Placement, Request
from edgeproof.errors import Finding, InputError, plural
from edgeproof.graph.ir import Graph
from edgeproof.graph.ports import Port, encoded, omitted
from edgeproof.pipeline.describing import describe
from edgeproof.pipeline.devices import open_runners
from edgeproof.pipeline.plan import Plan, where
from edgeproof.pipeline.ready import adopt
from edgeproof.pipeline.renaming import Renaming
from edgeproof.precision.kept import kept_nodes, without_effect
from edgeproof.profile.model import Profile
from edgeproof.report.model import Generated
from edgeproof.samples import open_calibration, open_samples
from edgeproof.samples.expected import read_expected
from edgeproof.samples.stream import Samples
from edgeproof.sources.interface import check_names
from edgeproof.sources.opening import with_model_defaults
from edgeproof.sources.prepare import prepare
from edgeproof.sources.source import Source
from edgeproof.targets import load_target
from edgeproof_runners.base import Arrays, Job, Measurement, Runner
from edgeproof_runners.spool import Spool

log = logging.getLogger(__name__)

_NO_TOKENS = "it is for a model with `generate`"


@dataclass(frozen=True)
class Evidence:
    """A measurement held against the source model and the gates."""

    measurement: Measurement
    expected: Sequence[Arrays]
    placement: Placement
    accuracy: tuple[OutputAccuracy, ...]
    checks: tuple[Check, ...]
    notes: tuple[Finding, ...]
    signatures: Mapping[str, Evidence] = field(default_factory=dict)
    generated: Generated | None = None


class Stages:
    def __init__(self, plan: Plan, source: Source) -> None:
        self.target, self.source = load_target(plan.target), source
        self.profile = with_model_defaults(plan.request.profile, self.source)
        self.plan = replace(plan, request=replace(plan.request, profile=self.profile))
        self._check_names()
        self.samples, self.calibration = self._open_samples()

    def _open_samples(self) -> tuple[Samples, Samples | None]:
        given = self.source, self.profile, self.plan.sizes
        return open_samples(*given), open_calibration(*given)

    @property
    def request(self) -> Request:
        return self.plan.request

    @property
    def input_files(self) -> list[Path]:
        calibration = self.calibration.files if self.calibration else ()
        named = filter(
            None, (self.plan.path, self.request.deployment.converted, self.profile.expected)
        )
        return [*named, *self.source.files, *self.samples.files, *calibration]

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.source, self.profile.pins)

    @cached_property
    def graph(self) -> Graph:
        return self.prepare()

    def with_deployment(self, **changes: Any) -> Stages:
        """The same model and samples with other settings, such as another precision."""
        deployment = self.request.deployment.model_copy(update=changes)
        other = copy.copy(self)
        vars(other).pop("graph", None)
        other.plan = replace(self.plan, request=replace(self.request, deployment=deployment))
        return other

    def on_calibration(self) -> Stages:
        """For a search, which must not see the samples that the result is gated on."""
        other = copy.copy(self)
        if self.profile.calibration and self.calibration:
            other.samples = self.calibration
        return other

    def as_one_call(self) -> Stages:
        """For a look inside the model, which takes a graph with one signature."""
        return self

    def prepare(self, taps: Sequence[str] = ()) -> Graph:
        log.info("Preparing the graph")
        dynamic = self.target.keeps_dynamic(self.request, has_samples=not self.samples.is_random)
        return prepare(self.source, self.profile, self.samples.shapes, dynamic=dynamic, taps=taps)

    def convert(self, folder: Path, graph: Graph | None = None) -> Artifact:
        graph = graph or self.graph
        log.info("Converting for %s in %s", self.plan.target, self.request.deployment.precision)
        folder.mkdir(parents=True, exist_ok=True)
        renaming = Renaming.of(graph, self.profile)
        ports = renaming.marked(graph.input_ports), renaming.marked_outputs(graph.output_ports)
        request = replace(self._with_kept_nodes(graph), described=self.describe(*ports))
        artifact = renaming.artifact(self._converted(graph, request, renaming, folder))
        converted = {node.source for node in artifact.placement.nodes}
        gone = without_effect(self.request.deployment.keep_high, converted)
        return replace(artifact, notes=(*artifact.notes, *gone))

    def _converted(
        self, graph: Graph, request: Request, renaming: Renaming, folder: Path
    ) -> Artifact:
        request = replace(renaming.request(request), calibration=self.calibrating(graph, renaming))
        return self.target.convert(renaming.graph(graph), request, folder)

    def describe(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> Description:
        return describe(self.source, self.profile, self.samples, (inputs, outputs))

    def calibrating(self, graph: Graph, renaming: Renaming) -> Samples | None:
        ports = renaming.marked(graph.input_ports)
        return self.calibration.encoded(ports) if self.calibration else None

    def _with_kept_nodes(self, graph: Graph) -> Request:
        """Targets get `keep_high` as plain names."""
        written = self.request.deployment
        names = [node.name for node in self.source.main.statements if node.name]
        nodes = dict.fromkeys([*(node.origin.name for node in graph.every_node()), *names])
        kept = written.model_copy(update={"keep_high": kept_nodes(written.keep_high, nodes)})
        return replace(self.request, deployment=kept)

    def adopt(self, path: Path, folder: Path) -> Artifact:
        """Take another tool's file for this model, in place of converting it."""
        log.info("Reading %s", path.name)
        sample = self.samples.read(0)
        return adopt(path, self.plan.target, self.profile, sample, self.reference(sample), folder)

    @contextmanager
    def runner(self) -> Iterator[Runner]:
        with open_runners(self.plan) as (runner,):
            yield runner

    def measure(
        self,
        runner: Runner,
        artifact: Artifact,
        scratch: Path,
        samples: Iterable[Arrays] | None = None,
        **how: bool,
    ) -> Measurement:
        """Run the job's samples, or others in the source's form. Outputs are in the file's."""
        feeds = (
            encoded(x, artifact.inputs) for x in (self.samples if samples is None else samples)
        )
        run = runner.run(self.job(artifact, feeds, scratch, **how))
        return _under_source_names(run, artifact.outputs, scratch)

    def job(
        self,
        artifact: Artifact,
        feeds: Iterable[Arrays],
        scratch: Path,
        *,
        timed: bool = True,
        times_only: bool = False,
    ) -> Job:
        plan, deployment = self.plan, self.request.deployment
        log.info(
            "Running on %s", plan.request.device.name if plan.place == "device" else "this host"
        )
        scratch.mkdir(parents=True, exist_ok=True)
        warmup, runs = (deployment.warmup, deployment.runs) if timed else (0, 0)
        return Job(
            artifact.path,
            feeds,
            scratch,
            deployment.precision,
            warmup,
            runs,
            deployment.accumulate,
            fallback=frozenset(n.name for n in artifact.placement.nodes if not n.accelerated),
            times_only=times_only,
            signature=artifact.signatures[-1].name if artifact.signatures else None,
        )

    def expect(self, artifact: Artifact, scratch: Path) -> Sequence[Arrays]:
        """The source model's outputs for every sample."""
        if given := self.profile.expected:
            return Spool(
                scratch, read_expected(given, self.samples.names, self.source.output_names)
            )
        log.info("Running the source model")
        return Spool(scratch, (self.reference(as_seen(x, artifact.inputs)) for x in self.samples))

    def accuracy(
        self, artifact: Artifact, expected: Sequence[Arrays], outputs: Sequence[Arrays]
    ) -> tuple[OutputAccuracy, ...]:
        """A run that fails is judged again with the source's ties broken as the target's were."""
        deployment, choices = self.request.deployment, choices_of(self.source.main)
        plain = self._accuracy(artifact, expected, outputs)
        if not choices or self.profile.expected or not self._failures(plain):
            return plain
        ties = TieBreaker(self.reference, choices, grade_of(deployment))
        settled = (
            ties.expected(
                as_seen(x, artifact.inputs), want, decoded(raw, artifact.outputs, want, deployment)
            )
            for x, want, raw in zip(self.samples, expected, outputs)
        )
        fair = self._accuracy(artifact, settled, outputs)
        allowance = f"a tie counts as agreement in {plural(ties.changed, 'sample')}"
        return tuple(
            b if a == b else replace(b, allowances=(*b.allowances, allowance))
            for a, b in zip(plain, fair)
        )

    def _failures(self, accuracy: Sequence[OutputAccuracy]) -> list[Check]:
        checks = accuracy_checks(accuracy, self.profile, self.request.deployment)
        return [check for check in checks if check.status == "failed"]

    def _accuracy(
        self, artifact: Artifact, expected: Iterable[Arrays], outputs: Sequence[Arrays]
    ) -> tuple[OutputAccuracy, ...]:
        return measure_accuracy(
            self.samples,
            expected,
            outputs,
            artifact.outputs,
            self.profile,
            self.request.deployment,
            quantized_source=self.reference.is_quantized,
            traits=Traits.of(self.source.main),
        )

    def check(self, artifact: Artifact, measurement: Measurement, scratch: Path) -> Evidence:
        expected = self.expect(artifact, scratch)
        log.info("Checking the outputs")
        deployment = self.request.deployment
        accuracy = self.accuracy(artifact, expected, measurement.outputs)
        placement = self.target.observe(artifact, measurement)
        on_device = self.plan.place == "device"
        why_not = "the runtime gave no real latency" if on_device else "it needs the device"
        # An output that is empty by its shape has no values that could go unchecked.
        vacuous = {("values", name) for name in omitted(artifact.outputs)}
        gated = accuracy_checks(accuracy, self.profile, deployment)
        seen = (as_seen(x, artifact.inputs) for x in self.samples)
        checks = (
            *export_checks(self.source, self.reference, seen, expected),
            *(check for check in gated if (check.gate, check.output) not in vacuous),
            *self.placement_checks(placement),
            *device_checks(measurement if on_device else None, deployment.gates, why_not),
            *unmeasured(deployment.gates, (), _NO_TOKENS, _NO_TOKENS),
        )
        is_known = artifact.ranges_measured and not self.profile.calibration
        notes = () if is_known or artifact.needs_device else self._overflows()
        notes += tuple(ruined_inputs(self.samples.read(0), artifact.inputs))
        return Evidence(measurement, expected, placement, accuracy, checks, notes)

    def placement_checks(self, placement: Placement) -> list[Check]:
        deployment = self.request.deployment
        strict = self.plan.options.strict and self.plan.place != "host-cpu"
        implied = implied_checks(placement, deployment, strict=strict)
        return [*placement_checks(placement, deployment.gates), *implied]

    def _overflows(self) -> tuple[Finding, ...]:
        """The nodes that the user's samples drive past half precision's range."""
        deployment = self.request.deployment
        if self.samples.is_random or deployment.precision == "fp32" or deployment.converted:
            return ()
        from edgeproof.precision.half.measured import range_findings

        return tuple(range_findings(self.graph, self.samples.encoded(self.graph.input_ports)))

    def _check_names(self) -> None:
        """A misspelt name would drop its options or gates without a word."""
        for section in ("inputs", "outputs"):
            for name, given in getattr(self.profile, section).items():
                alone = Profile(model=self.profile.model).model_copy(
                    update={section: {name: given}}
                )
                try:
                    check_names(self.source, alone)
                except InputError as error:
                    raise InputError(f"{where(self.plan.path, section, name)}: {error}") from None
        check_names(self.source, self.profile)


def _under_source_names(run: Measurement, ports: Sequence[Port], scratch: Path) -> Measurement:
    """And with the empty outputs that the file leaves out."""
    names, empty = {p.renamed: p.name for p in ports if p.renamed}, omitted(ports)
    if not names and not empty:
        return run

    def restored(outputs: Iterable[Arrays], folder: str) -> Spool:
        kept = {port.name_in_file for port in ports}
        named = ({names.get(k, k): x for k, x in y.items() if k in kept} for y in outputs)
        return Spool(scratch / folder, (y | empty for y in named))

    host = run.host_outputs and restored(run.host_outputs, "restored-host")
    return replace(run, outputs=restored(run.outputs, "restored"), host_outputs=host)
