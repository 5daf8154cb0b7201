"""Two models measured in one job on one device, in alternating rounds."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from edgeproof.api import obtain
from edgeproof.contract import Artifact
from edgeproof.errors import InputError
from edgeproof.lab.comparison import Comparison, Side, compare_sides, side_of
from edgeproof.lab.statistics import Thresholds, paired_change
from edgeproof.pipeline import ready
from edgeproof.pipeline.devices import open_runners
from edgeproof.pipeline.folder import OutputFolder, output_folder, withdraw
from edgeproof.pipeline.opening import open_stages
from edgeproof.pipeline.plan import DEFAULT_OUT, Options, Plan, make_plan
from edgeproof.pipeline.reporting import make_report
from edgeproof.profile.base import TargetName
from edgeproof.profile.ports import Input
from edgeproof.samples.arrays import read_numpy
from edgeproof.samples.random import random_samples
from edgeproof.samples.slots import Slot, conform
from edgeproof.targets import load_target
from edgeproof_runners.base import Arrays, DeviceError, Job, Measurement, Runner

log = logging.getLogger(__name__)

ROUNDS = 10
"""Rounds come in sets of this many, until the answer is settled."""
MOST_SETS = 4
_FEWEST_RUNS = 10


class _Model:
    """An ONNX source, with our conversion or another tool's."""

    def __init__(self, plan: Plan, folder: OutputFolder, name: Path) -> None:
        self.plan, self.folder, self.name = plan, folder, str(name)
        self.stages = open_stages(plan)
        self.inputs = self.stages.input_files
        self.artifact, _ = obtain(self.stages, folder.results)

    def measure(self, runner: Runner) -> Measurement:
        return self.stages.measure(runner, self.artifact, self.folder.scratch("run"))

    def time(self, runner: Runner, scratch: Path, runs: int) -> Measurement:
        stages = self.stages.with_deployment(runs=runs)
        return stages.measure(
            runner, self.artifact, scratch, stages.samples.only([0]), times_only=True
        )

    def side(self, measurement: Measurement, rounds_ms: Sequence[float]) -> Side:
        evidence = self.stages.check(self.artifact, measurement, self.folder.scratch("reference"))
        self.folder.keep(measurement.files)
        report = self.folder.publish(make_report(self.stages, self.artifact, evidence))
        return side_of(self.name, report, rounds_ms)


class _File:
    """A converted file with no source, of which all but accuracy can be measured."""

    def __init__(self, plan: Plan, folder: OutputFolder, name: Path) -> None:
        ready.check_kind(plan.path, plan.target)
        self.plan, self.folder, self.name = plan, folder, str(name)
        self.inputs = [plan.path]
        self.sample = _own_sample(plan.path, plan.options.inputs)

    def measure(self, runner: Runner) -> Measurement:
        return self.time(runner, self.folder.scratch("run"), 1)

    def time(self, runner: Runner, scratch: Path, runs: int) -> Measurement:
        settings = self.plan.request.deployment
        job = Job(
            self.plan.path,
            [self.sample],
            scratch,
            settings.precision,
            settings.warmup,
            runs,
            settings.accumulate,
            times_only=True,
        )
        return runner.run(job)

    def side(self, measurement: Measurement, rounds_ms: Sequence[float]) -> Side:
        plan = self.plan
        artifact = Artifact(plan.path, (), (), ready.unknown_placement(plan.target))
        placement = load_target(plan.target).observe(artifact, measurement)
        size = plan.path.stat().st_size
        return Side(self.name, size, placement, rounds_ms, measurement.peak_memory_bytes)


def compare_live(
    base: Path,
    new: Path,
    target: TargetName | None,
    options: Options,
    limits: Thresholds,
    devices: Sequence[str] = (),
) -> Comparison:
    """Each side's own results go to OUT/base and OUT/new. Two `devices` are one for each side."""
    plans = _plans(base, new, target, options, devices)
    with ExitStack() as stack:
        folders = [stack.enter_context(output_folder(plan.out)) for plan in plans]
        models = [
            (_File if ready.is_ready(plan.path) else _Model)(plan, folder, name)
            for plan, folder, name in zip(plans, folders, (base, new))
        ]
        for model in models if len(devices) == 2 else ():
            model.name += f" on {model.plan.request.device.name}"
        for folder in folders:
            folder.protect([file for model in models for file in model.inputs])
            folder.check_replaceable()
        with open_runners(*plans) as runners:
            measured = list(map(_measure, models, runners))
            timed = all(measurement.timings for measurement in measured)
            rounds, throttled = _alternate(models, runners, limits) if timed else ([[], []], False)
        sides = [
            model.side(result, times) for model, result, times in zip(models, measured, rounds)
        ]
    note = f"Run by {' and by '.join(dict.fromkeys(run.runtime for run in measured))}"
    note += f", in {len(rounds[0])} alternating rounds." if timed else "."
    note += " The device was throttled in some of them." if throttled else ""
    return compare_sides(sides[0], sides[1], limits, [note])


def _measure(model: _Model | _File, runner: Runner) -> Measurement:
    try:
        return model.measure(runner)
    except DeviceError as error:
        raise DeviceError(f"{model.name}: {error}") from error


def _alternate(
    models: Sequence[_Model | _File], runners: Sequence[Runner], limits: Thresholds
) -> tuple[list[list[float]], bool]:
    """Each side's median time in each round, and whether the device was ever throttled."""
    rounds: list[list[float]] = [[], []]
    throttled = False
    runs = max(models[1].plan.request.deployment.runs // ROUNDS, _FEWEST_RUNS)
    for count in range(1, ROUNDS * MOST_SETS + 1):
        # Who goes first alternates too, so that a steady drift favours neither.
        for index in (0, 1) if count % 2 else (1, 0):
            scratch = models[index].folder.scratch("round")
            measurement = models[index].time(runners[index], scratch, runs)
            assert measurement.timings
            rounds[index].append(median(measurement.timings.total_ms))
            throttled |= measurement.throttled
            shutil.rmtree(scratch)
        if count % ROUNDS == 0 and paired_change(*rounds).is_settled(limits):
            break
    return rounds, throttled


def _plans(
    base: Path, new: Path, target: TargetName | None, options: Options, devices: Sequence[str]
) -> list[Plan]:
    root = options.out or DEFAULT_OUT / "compare"
    for label in ("base", "new"):
        withdraw(root / label, "the comparison did not start")
    if options.precision == "auto":
        raise InputError("compare needs a settled precision: find it with --precision auto first")
    if ready.is_tflite(base) or ready.is_tflite(new):
        target = target or "android"
    first, second = (devices[0], devices[-1]) if devices else (options.device,) * 2
    plans = [
        _plan(path, other, target, replace(options, out=root / label, device=device))
        for label, path, other, device in (("base", base, new, first), ("new", new, base, second))
    ]
    a, b = ((x.target, x.place, first != second or x.request.device) for x in plans)
    if a != b:
        raise InputError(
            f"{base} and {new} name different targets or devices, but must run on one\n"
            "  Choose with --target and --device."
        )
    return plans


def _plan(path: Path, other: Path, target: TargetName | None, options: Options) -> Plan:
    """A converted file borrows the other side's source, samples and gates, if it has any."""
    if not ready.is_ready(path) or ready.is_ready(other) or not path.is_file():
        return make_plan(path, target, options)
    plan = make_plan(other, target, options)
    deployment = plan.request.deployment.model_copy(update={"converted": path})
    return replace(plan, request=replace(plan.request, deployment=deployment))


def _own_sample(path: Path, given: Path | None) -> Arrays:
    if not ready.is_tflite(path):
        if given is None:
            raise InputError(f"{path}: only the device can open an engine, so give it --inputs")
        return read_numpy(given, None)
    slots = {
        name: Slot(name, np.dtype(tensor.dtype), tensor.shape, Input())
        for name, tensor in ready.tflite_interface(path)[0].items()
    }
    if given is None:
        return random_samples(slots).read(0)
    try:
        return conform(slots, read_numpy(given, next(iter(slots)) if len(slots) == 1 else None), ())
    except InputError as error:
        raise InputError(f"{given}, for {path}: {error}") from error
