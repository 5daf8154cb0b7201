"""From a failed accuracy gate to a node, a cause and a subgraph that shows the fault."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeproof.checks.gates import Check
from edgeproof.checks.limits import DEFAULTS
from edgeproof.checks.metrics import real
from edgeproof.diagnose import causes
from edgeproof.diagnose.auto import choose_precision
from edgeproof.diagnose.bench import Bench, Trial
from edgeproof.diagnose.layers import Layer, around, layers_of
from edgeproof.diagnose.locate import Location, Search
from edgeproof.diagnose.subgraph import HEADER, PROFILE, Subgraph, as_job, calibration_of, cut_out
from edgeproof.diagnose.ties import near_tie
from edgeproof.errors import InputError
from edgeproof.pipeline.claim import claimed
from edgeproof.pipeline.folder import add_layers
from edgeproof.pipeline.opening import open_stages
from edgeproof.pipeline.plan import Plan
from edgeproof.pipeline.stages import Stages
from edgeproof.report.model import File, LayerError
from edgeproof.report.storage import read_report
from edgeproof_runners.base import DeviceError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fault:
    layer: LayerError
    effect: float
    """What it does to the outputs."""
    cause: causes.Cause
    evidence: str
    subgraph_nodes: tuple[str, ...]
    """Empty where no subgraph fails on its own."""


@dataclass(frozen=True)
class Explanation:
    failed: tuple[Check, ...]
    precision: str
    sample: str
    error: float
    layers: tuple[LayerError, ...]
    fault: Fault | None
    subgraph: Path
    device_runs: int


def explain(plan: Plan) -> Explanation:
    if ready := plan.request.deployment.converted:
        raise InputError(
            f"explain looks inside a model by converting it again, but {plan.path} names the "
            f"converted file {ready.name}\n  Remove `converted` to explain edgeproof's conversion."
        )
    with claimed(plan.out) as work:
        work.mkdir()
        stages, kept = open_stages(plan).as_one_call(), plan.out / "explain"
        _discard(kept, stages, work)
        if plan.options.precision == "auto":
            stages = stages.with_deployment(**choose_precision(stages, work).settings)
        with stages.runner() as runner:
            explanation = _Inquiry(Bench(runner, work), stages, kept).conduct()
    if _is_reported(stages):
        add_layers(plan.out, explanation.layers)
    return explanation


def _is_reported(stages: Stages) -> bool:
    """Whether the report in the output folder is of this job, and not of another variant."""
    try:
        report = read_report(stages.plan.out)
    except InputError:
        return False
    settings = stages.request.deployment.model_dump(mode="json", exclude_defaults=True)
    ours = tuple(map(File.of, stages.source.files)), settings, stages.samples.description
    is_same_place = (report.target, report.on) == (stages.plan.target, stages.plan.place)
    return is_same_place and (report.source, report.settings, report.samples.description) == ours


def _discard(kept: Path, stages: Stages, trash: Path) -> None:
    """An earlier subgraph must not pass for this run's."""
    if not kept.exists():
        return
    if any(kept.resolve() in file.resolve().parents for file in stages.input_files):
        raise InputError(f"{kept} holds an input of this run\n  Give another folder with --out.")
    ours = {PROFILE, "subgraph.onnx", "inputs.npz", "calibration"}
    is_ours = (kept / PROFILE).is_file() and (kept / PROFILE).read_bytes().startswith(
        HEADER.encode()
    )
    if not is_ours or any(entry.name not in ours for entry in kept.iterdir()):
        raise InputError(
            f"{kept} holds files that edgeproof did not write, and this run would replace it\n"
            "  Move it away, or give another folder with --out."
        )
    kept.rename(trash / kept.name)


class _Inquiry:
    def __init__(self, bench: Bench, stages: Stages, kept: Path) -> None:
        self.bench, self.stages, self.kept = bench, stages, kept
        self.trial = bench.trial(stages)
        self.layers = layers_of(stages.graph, stages.source)

    def conduct(self) -> Explanation:
        trial, search = self.trial, Search(self.bench, self.stages, self.trial, self.layers)
        departs = trial.is_inaccurate and trial.error > 0
        location = search.locate() if departs else Location(search.overview(), None)
        survey = location.survey
        rows = {
            layer: LayerError(layer.origin.name, layer.origin.op, error, survey.own_errors[layer])
            for layer, error in survey.errors.items()
        }
        fault = None
        if departs and (tie := self._near_tie(location)):
            choice, effect = tie
            origin, error = choice.origin, survey.errors.get(choice, np.nan)
            rows[choice] = LayerError(origin.name, origin.op, error, None, causes.NEAR_TIE.name)
            fault = Fault(rows[choice], effect, causes.NEAR_TIE, "tie", ())
        elif layer := location.layer:
            fault = self._fault(location, layer, rows[layer])
            rows[layer] = fault.layer
        return Explanation(
            tuple(check for check in trial.failed if check.kind == "accuracy"),
            self.stages.request.deployment.precision,
            trial.sample_name,
            trial.error,
            tuple(rows.values()),
            fault,
            self.kept,
            self.bench.runs,
        )

    def _near_tie(self, location: Location) -> tuple[Layer, float] | None:
        """Only where no layer is wrong in itself. int8's rounding is a cause of its own."""
        yardstick, survey = self.trial.yardstick, location.survey
        own_error = survey.own_errors[location.layer] if location.layer else 0
        if yardstick.grade == "int8" or own_error > yardstick.tolerated:
            return None
        return near_tie(self.stages.reference, self.trial, self.layers, survey.seen)

    def _fault(self, location: Location, layer: Layer, row: LayerError) -> Fault:
        is_fused = location.evidence == "fused"
        effect = self.trial.error if is_fused else location.survey.effect(layer)
        found = self._smallest_failing(layer, row.own_error or 0)
        stages, trial = found[1:] if found else (self.stages, self.trial)
        cause = self._kernel_fault(stages, trial) or self._numeric_cause(location, layer)
        if found:
            stages.plan.path.parent.rename(self.kept)
        nodes = tuple(found[0].node_names) if found else ()
        return Fault(replace(row, cause=cause.name), effect, cause, location.evidence, nodes)

    def _smallest_failing(
        self, layer: Layer, own_error: float
    ) -> tuple[Subgraph, Stages, Trial] | None:
        # Its gate is tight enough to show this fault, but never down in the precision's noise.
        default = DEFAULTS[self.trial.yardstick.grade]["relative_l2"]
        gates = {"relative_l2": float(f"{np.clip(own_error / 2, default / 5, default):.2g}")}
        for number, window in enumerate(_windows(layer)):
            log.info("Trying a subgraph of %d layers", len(window))
            with suppress(InputError):  # Not every piece of a model converts alone.
                subgraph = cut_out(self.stages, self.trial.sample, window, self.layers)
                job = as_job(subgraph, self.stages, gates, self.bench.scratch / f"cut-{number}")
                if (trial := self.bench.trial(job)).is_inaccurate:
                    return subgraph, job, trial
        return None

    def _kernel_fault(self, stages: Stages, trial: Trial) -> causes.Cause | None:
        deployment, full = stages.request.deployment, trial
        if deployment.precision != "fp32" or deployment.weight_type:
            log.info("Trying it in fp32")
            in_fp32 = stages.with_deployment(
                precision="fp32", keep_high=(), weights=None, int8_weights=False
            )
            try:
                full = self.bench.trial(in_fp32)
            except (InputError, DeviceError):  # The DLA has no fp32.
                return None
        is_as_wrong = full.is_inaccurate and full.error > trial.error / 3
        return causes.wrong_kernel(full.is_wrong_on_cpu) if is_as_wrong else None

    def _numeric_cause(self, location: Location, layer: Layer) -> causes.Cause:
        stages, sample = self.stages, self.trial.sample
        survey = location.survey
        operands, excess, joined = [], 0.0, []
        with suppress(InputError):
            alone = cut_out(stages, sample, {layer}, self.layers)
            inner = [name for node in alone.model.graph.node for name in node.output if name]
            made = stages.reference.replay(sample, alone.inputs, inner)
            operands = [*alone.inputs.values(), *alone.constants.values(), *made.values()]
            excess = _excess(alone, stages)
            joins = (node for node in alone.model.graph.node if node.op_type == "Concat")
            known = {**alone.inputs, **made}
            joined = [known[name] for node in joins for name in node.input if name in known]
        deployment = stages.request.deployment
        return causes.numeric_cause(
            causes.Values(survey.due(layer), survey.seen[layer.tensor], operands, excess, joined),
            int8=deployment.precision == "int8",
            int8_weights=deployment.weight_type in ("int8", "int4"),
        )


def _windows(layer: Layer) -> Iterator[set[Layer]]:
    """The layer alone, with its neighbours on either side, then ever more until it is all."""
    tried: list[set[Layer]] = []
    for before, after in ((0, 0), (0, 1), (1, 0)):
        if (window := around(layer, before, after)) not in tried:
            tried.append(window)
            yield window
    for power in itertools.count():
        window = around(layer, 2**power, 2**power)
        if window not in tried:
            tried.append(window)
            yield window
        elif power:
            return


def _excess(subgraph: Subgraph, stages: Stages) -> float:
    def peaks(arrays: Sequence[np.ndarray]) -> list[float]:
        return [float(np.abs(real(array)).max(initial=0)) for array in arrays]

    seen = [peaks(list(sample.values())) for sample in calibration_of(subgraph, stages)]
    pairs = zip(peaks(list(subgraph.inputs.values())), map(max, zip(*seen)))
    return max((own / calibrated for own, calibrated in pairs if calibrated), default=0.0)
