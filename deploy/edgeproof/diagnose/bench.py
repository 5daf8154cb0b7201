"""Experiments on one device: convert a variant of a job, run it, and throw its files away."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

from edgeproof.checks import metrics
from edgeproof.checks.accuracy import decoded
from edgeproof.checks.gates import Check, accuracy_checks
from edgeproof.checks.limits import DEFAULTS, NOISE, grade_of
from edgeproof.checks.metrics import Array
from edgeproof.checks.pixels import as_seen
from edgeproof.contract import Placement
from edgeproof.pipeline.stages import Stages
from edgeproof.profile.ports import Output
from edgeproof_runners.base import Arrays, Runner

RUINED = 1.0
"""Errors are capped here, as it makes no difference how far past it they are."""


@dataclass(frozen=True)
class Yardstick:
    """Measures an error as the gates that failed do."""

    grade: str
    outputs: tuple[str, ...]
    by_channel: bool

    @property
    def tolerated(self) -> float:
        return DEFAULTS[self.grade]["channel_l2" if self.by_channel else "relative_l2"]

    def of_outputs(self, want: Arrays, got: Arrays) -> float:
        return max((self.of(want[n], got.get(n)) for n in self.outputs if n in want), default=0)

    def of(self, want: Array, got: Array | None) -> float:
        error = relative_error(want, got)
        if self.by_channel and 0 < error < RUINED and want.dtype.kind == "f" and got is not None:
            real = metrics.real(want), metrics.real(got)
            error = metrics.channel_l2(metrics.Pair(*real, False, Output(), NOISE[self.grade]))
        return min(error, RUINED)


def relative_error(want: Array, got: Array | None) -> float:
    """Relative L2 for numbers, and for indices the root of the share that differs."""
    if got is None or got.shape != want.shape or not metrics.same_non_finite(want, got):
        return np.inf
    if want.dtype.kind in "biu":
        return float(np.count_nonzero(want != got) / max(want.size, 1)) ** 0.5
    return metrics.relative_error(metrics.real(want), metrics.real(got))


@dataclass(frozen=True)
class Trial:
    """A job's accuracy and placement on all its samples, and the sample where it is worst."""

    failed: tuple[Check, ...]
    placement: Placement
    source_nodes: frozenset[str]
    """Those that have an operator of their own in the converted model."""
    yardstick: Yardstick
    sample_name: str
    sample: Arrays
    expected: Arrays
    error: float
    is_wrong_on_cpu: bool | None
    """Whether the same file is about as wrong on the host's CPU, where the runner tried that."""

    @property
    def is_inaccurate(self) -> bool:
        return any(check.kind == "accuracy" for check in self.failed)


class Bench:
    def __init__(self, runner: Runner, scratch: Path) -> None:
        self._runner, self.scratch = runner, scratch
        self.runs = 0
        self._expected: dict[object, Sequence[Arrays]] = {}

    def trial(self, stages: Stages) -> Trial:
        deployment = stages.request.deployment
        with TemporaryDirectory(dir=self.scratch) as folder:
            artifact = stages.convert(Path(folder, "model"))
            self.runs += 1
            run = stages.measure(self._runner, artifact, Path(folder, "run"), timed=False)
            if stages.source not in self._expected:
                spool = Path(mkdtemp(dir=self.scratch))
                self._expected[stages.source] = stages.expect(artifact, spool)
            expected = self._expected[stages.source]
            placement = stages.target.observe(artifact, run)
            accuracy = stages.accuracy(artifact, expected, run.outputs)
            checks = accuracy_checks(accuracy, stages.profile, deployment)
            yardstick = _yardstick(checks, grade_of(deployment, stages.reference.is_quantized))
            checks += stages.placement_checks(placement)

            def error(outputs: Sequence[Arrays], index: int) -> float:
                want = expected[index]
                got = decoded(outputs[index], artifact.outputs, want, deployment)
                return yardstick.of_outputs(want, got)

            worst = max(range(len(expected)), key=lambda index: error(run.outputs, index))
            largest, on_cpu = error(run.outputs, worst), run.host_outputs
            return Trial(
                tuple(check for check in checks if check.status == "failed"),
                placement,
                frozenset(node.source for node in artifact.placement.nodes),
                yardstick,
                stages.samples.names[worst],
                as_seen(stages.samples.read(worst), artifact.inputs),
                expected[worst],
                largest,
                error(on_cpu, worst) > largest / 2 if on_cpu else None,
            )

    def expose(self, stages: Stages, trial: Trial, tensors: Iterable[str]) -> Arrays:
        """The target's outputs for the trial's worst sample, with some inner tensors as well."""
        with TemporaryDirectory(dir=self.scratch) as folder:
            artifact = stages.convert(Path(folder, "model"), stages.prepare(list(tensors)))
            self.runs += 1
            samples = [trial.sample]
            run = stages.measure(self._runner, artifact, Path(folder, "run"), samples, timed=False)
            deployment = stages.request.deployment
            return decoded(run.outputs[0], artifact.outputs, trial.expected, deployment)


def _yardstick(checks: Sequence[Check], grade: str) -> Yardstick:
    failed = [check for check in checks if check.status == "failed"]
    gates = {check.gate for check in failed}
    outputs = dict.fromkeys(check.output for check in failed or checks)
    by_channel = "channel_l2" in gates and "relative_l2" not in gates
    return Yardstick(grade, tuple(filter(None, outputs)), by_channel)
