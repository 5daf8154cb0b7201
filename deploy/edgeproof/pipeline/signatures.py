"""One model at several sizes of a named dimension: a signature for each, and each is checked."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from edgeproof.contract import Artifact, Request, Variant
from edgeproof.errors import InputError
from edgeproof.graph.ir import Graph
from edgeproof.pipeline.renaming import Renaming
from edgeproof.pipeline.stages import Evidence, Stages
from edgeproof.profile.model import Profile
from edgeproof.profile.ports import Input
from edgeproof.sources.prepare import prepare
from edgeproof_runners.base import Arrays, Measurement, Runner


class Signatures(Stages):
    """It stands for the largest size, which is also the one that a search or `explain` uses."""

    def parts(self) -> dict[str, Stages]:
        ((dimension, sizes),) = self.plan.sizes.items()
        if dimension in self.source.inputs:
            raise InputError(f'"{dimension}" is an input, and only a dimension takes several sizes')

        def at(size: int) -> Stages:
            pins = self.profile.pins | {dimension: size}
            request = replace(self.request, profile=self.profile.model_copy(update={"pins": pins}))
            return Stages(replace(self.plan, request=request), self.source)

        return {f"{dimension}_{size}": at(size) for size in sizes}

    def _converted(
        self, graph: Graph, request: Request, renaming: Renaming, folder: Path
    ) -> Artifact:
        if graph is not self.graph:  # It has more outputs, for `explain`.
            return super()._converted(graph, request, renaming, folder)
        parts, shared = self.parts(), None
        if self.target.keeps_dynamic(request, has_samples=True):
            request = replace(request, profile=self._with_ranges(parts.values()))
            shared = prepare(self.source, request.profile, {}, dynamic=True)
        variants = [
            Variant(name, shared or x.graph, x.calibrating(x.graph, renaming), _shapes(x.graph))
            for name, x in parts.items()
        ]
        renamed = list(map(renaming.variant, variants))
        return self.target.convert_variants(renamed, renaming.request(request), folder)

    def _with_ranges(self, parts: Iterable[Stages]) -> Profile:
        """The dimension is left open, from its least size to its greatest."""
        least, *_, most = ({p.name: p.source_shape for p in x.graph.input_ports} for x in parts)
        inputs = {
            name: self.profile.inputs.get(name, Input()).model_copy(
                update={"shape": most[name], "min_shape": least[name], "max_shape": most[name]}
            )
            for name in most
        }
        pins = {name: x for name, x in self.profile.pins.items() if name not in self.plan.sizes}
        return self.profile.model_copy(update={"inputs": inputs, "pins": pins})

    def measure(
        self,
        runner: Runner,
        artifact: Artifact,
        scratch: Path,
        samples: Iterable[Arrays] | None = None,
        **how: bool,
    ) -> Measurement:
        if samples is not None:
            return super().measure(runner, artifact, scratch, samples, **how)
        parts = self.parts()
        runs = {
            x.name: parts[x.name].measure(
                runner, artifact.at(x), scratch / str(number), None, **how
            )
            for number, x in enumerate(artifact.signatures)
        }
        warnings = dict.fromkeys(line for run in runs.values() for line in run.warnings)
        return replace(
            runs[artifact.signatures[-1].name], signatures=runs, warnings=tuple(warnings)
        )

    def check(self, artifact: Artifact, measurement: Measurement, scratch: Path) -> Evidence:
        parts, runs = self.parts(), measurement.signatures
        found = {
            x.name: parts[x.name].check(artifact.at(x), runs[x.name], scratch / str(number))
            for number, x in enumerate(artifact.signatures)
        }
        checks = (replace(c, signature=name) for name, x in found.items() for c in x.checks)
        notes = dict.fromkeys(note for evidence in found.values() for note in evidence.notes)
        largest = found[artifact.signatures[-1].name]
        return replace(
            largest,
            measurement=measurement,
            checks=tuple(checks),
            notes=tuple(notes),
            signatures=found,
        )


def _shapes(graph: Graph) -> dict[str, tuple[int, ...]]:
    return {name: x.shape for name, x in graph.inputs.items()}
