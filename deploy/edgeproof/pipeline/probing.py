"""Running probes on a device, and holding them to our rules and to ONNX Runtime."""

import logging
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from time import sleep

import numpy as np
import onnx
from onnx import compose

from edgeproof.checks.reference import Reference
from edgeproof.contract import PlacedNode, Placement
from edgeproof.errors import InputError, Refusal
from edgeproof.graph.ir import Array
from edgeproof.graph.ports import encoded
from edgeproof.pipeline.devices import open_runners
from edgeproof.pipeline.plan import Plan
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.prepare import prepare
from edgeproof.targets import load_prober, load_target
from edgeproof.targets.probes import Probe, Result, probe
from edgeproof_runners.base import Arrays, DeviceError, Job, Runner

log = logging.getLogger(__name__)

TOLERANCE = 0.02
"""For the largest error of a probe's output, as a share of its largest value."""
_CANARY = probe("y = Relu(x)", x=(1, 4, 2, 2))
_PAUSES_S = (1, 5, 20)
"""Before each try to reach a device again."""


class Bench:
    """A device, held for as long as it answers."""

    def __init__(self, plan: Plan, scratch: Path) -> None:
        self._plan, self._scratch, self._held = plan, scratch, ExitStack()
        self._target, self._prober = load_target(plan.target), load_prober(plan.target)
        self._runner: Runner
        self.runtime = ""

    def __enter__(self) -> "Bench":
        with ExitStack() as stack:
            stack.push(self)
            self._connect()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def run(self, probes: Sequence[Probe]) -> list[Result]:
        """A batch that fails is halved. One probe is at fault only if it fails a sound device."""
        results = self._try(probes)
        if results[0].values == "failed" and not self._answers():
            self._reconnect()
            results = self._try(probes)
            if results[0].values == "failed" and not self._answers():
                self._reconnect()
        if results[0].values == "failed" and (half := len(probes) // 2):
            return [*self.run(probes[:half]), *self.run(probes[half:])]
        return results

    def _connect(self) -> None:
        (self._runner,) = self._held.enter_context(open_runners(self._plan))
        if self._try([_CANARY], is_canary=True)[0].observed_off is None:
            raise DeviceError(
                f"{self.runtime} does not say where operators run, so it cannot test our rules\n"
                "  Name a device with --device. `edgeproof doctor` says what this host lacks."
            )

    def _answers(self) -> bool:
        return self._try([_CANARY])[0].values != "failed"

    def _reconnect(self) -> None:
        for pause in _PAUSES_S:
            log.info("Reaching the device again")
            sleep(pause)
            try:
                self._held.close()
                return self._connect()
            except DeviceError as error:
                reason = error
        raise DeviceError(f"{reason}\n  Run the same command again to go on from here.")

    def _try(self, probes: Sequence[Probe], *, is_canary: bool = False) -> list[Result]:
        request = self._plan.request
        deployment = request.deployment.model_copy(update=dict(probes[0].settings))
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            folder = Path(name)
            feeds = _write_together(probes, folder / "probes.onnx")
            source = load_source(folder / "probes.onnx")
            graph = prepare(source, request.profile, {k: x.shape for k, x in feeds.items()})
            try:
                own = replace(request, deployment=deployment)
                artifact = self._prober.convert(graph, probes[0].kind, own, folder)
            except Refusal:
                return [Result(x.name, x.kind, (), (), None, "failed") for x in probes]
            predicted = artifact.placement
            (folder / "run").mkdir()
            sample = encoded(feeds, artifact.inputs)
            job = Job(artifact.path, [sample], folder / "run", deployment.precision)
            try:
                measured = self._runner.run(replace(job, accumulate=deployment.accumulate))
            except (DeviceError, InputError) as error:
                if is_canary:
                    raise
                log.debug("%s", error)
                return [_result(x, i, probes, predicted) for i, x in enumerate(probes)]
            self.runtime, raw = measured.runtime, measured.outputs[0]
            outputs = {port.name: port.decode(raw[port.name]) for port in artifact.outputs}
            expected = Reference(source, {})(feeds)
            observed = self._target.observe(artifact, measured)
        return [
            _result(x, i, probes, predicted, observed, _error(outputs, expected, _prefix(i)))
            for i, x in enumerate(probes)
        ]


def _prefix(index: int) -> str:
    return f"p{index}_"


def _write_together(probes: Sequence[Probe], path: Path) -> Arrays:
    models = []
    feeds: Arrays = {}
    for index, (model, own) in enumerate(x.model() for x in probes):
        for number, node in enumerate(model.graph.node):
            node.name = f"node{number}"
        models.append(compose.add_prefix(model, _prefix(index)))
        feeds |= {_prefix(index) + name: x for name, x in own.items()}
    for other in models[1:]:
        models[0].graph.MergeFrom(other.graph)
    onnx.save(models[0], path)
    return feeds


def _result(
    probe: Probe,
    index: int,
    batch: Sequence[Probe],
    predicted: Placement,
    observed: Placement | None = None,
    error: float = 0,
) -> Result:
    def operators(nodes: Iterable[PlacedNode]) -> tuple[str, ...]:
        own = (x for x in nodes if len(batch) == 1 or x.source.startswith(_prefix(index)))
        return tuple(sorted({x.operator for x in own}))

    def off(placement: Placement) -> tuple[str, ...]:
        return operators(x for x in placement.nodes if not x.accelerated)

    result = Result(
        probe.name, probe.kind, operators(predicted.nodes), off(predicted), None, "failed"
    )
    if observed is None:
        return result
    is_unnamed = observed.fallback_nodes and all(x.accelerated for x in observed.nodes)
    seen = ("unnamed",) if is_unnamed and len(batch) == 1 else off(observed)
    return replace(
        result,
        observed_off=seen if observed.evidence == "observed" else None,
        values="right" if error <= TOLERANCE else "wrong",
        error=error if np.isfinite(error) else None,
    )


def _error(outputs: Arrays, expected: Arrays, prefix: str) -> float:
    def error(got: Array, want: Array) -> float:
        if got.shape != want.shape or want.dtype.kind != "f":
            return 0 if np.array_equal(got, want) else np.inf
        gaps = np.abs(got[got != want] - want[got != want])
        worst = gaps.max(initial=0) / np.abs(want[np.isfinite(want)]).max(initial=1e-6)
        return float(np.nan_to_num(worst, nan=np.inf, posinf=np.inf))

    return max(error(outputs[name], x) for name, x in expected.items() if name.startswith(prefix))
