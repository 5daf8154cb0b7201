"""One job from end to end: what the target commands do, as a Python call."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from edgeproof.contract import Artifact
from edgeproof.errors import InputError
from edgeproof.graph.printer import recording
from edgeproof.pipeline.cache import ConversionCache
from edgeproof.pipeline.folder import output_folder, withdraw_on_failure
from edgeproof.pipeline.opening import open_stages
from edgeproof.pipeline.plan import Options, Plan, make_plan
from edgeproof.pipeline.reporting import make_report
from edgeproof.pipeline.stages import Stages
from edgeproof.profile.base import Place, Precision, TargetName
from edgeproof.report.model import Report
from edgeproof.report.storage import read_report
from edgeproof_runners.base import DeviceError

__all__ = ["DeviceError", "InputError", "Report", "read_report", "run"]


def run(
    path: str | PathLike[str] | tuple[Any, ...],
    target: TargetName,
    *,
    inputs: str | PathLike[str] | None = None,
    pins: Mapping[str, int | float | bool | tuple[int, ...] | list[int]] | None = None,
    precision: Precision | Literal["auto"] | None = None,
    device: str | PathLike[str] | None = None,
    on: Place | None = None,
    out: str | PathLike[str] | None = None,
    convert_only: bool = False,
    strict: bool = False,
    keep_io_shapes: bool = False,
) -> Report:
    """Convert a profile's model or a bare model, check it, and write the results.

    `path` may also be a PyTorch module and its example inputs, as a pair.
    The other arguments are the command line's flags. A failed gate is in the report's `verdict`.
    Bad input raises InputError, and a missing or failed device raises DeviceError.
    """
    held = None
    if not isinstance(path, str | PathLike):
        held, path = path, type(path[0] if isinstance(path, tuple) and path else path).__name__
    options = Options(
        inputs=Path(inputs) if inputs else None,
        pins={k: tuple(x) if isinstance(x, list) else x for k, x in (pins or {}).items()},
        precision=precision,
        device=str(device) if device else None,
        on=on,
        out=Path(out) if out else None,
        convert_only=convert_only,
        strict=strict,
        keep_io_shapes=keep_io_shapes,
        held=held,
    )
    return execute(plan_job(Path(path), target, options))


def plan_job(path: Path, target: TargetName, options: Options) -> Plan:
    with withdraw_on_failure(path, target, options):
        return make_plan(path, target, options)


def execute(plan: Plan, cache: ConversionCache | None = None) -> Report:
    with output_folder(plan.out) as folder:
        stages = open_stages(plan)
        folder.protect(stages.input_files)
        search: tuple[str, ...] = ()
        if plan.options.precision == "auto":
            from edgeproof.diagnose.auto import choose_precision

            chosen = choose_precision(stages, folder.scratch("search"))
            stages, search = stages.with_deployment(**chosen.settings), chosen.trials
        debug = plan.options.debug
        with recording(folder.debug if debug else None):
            artifact, cached = obtain(stages, folder.results, None if debug else cache)
        folder.check_replaceable()
        evidence = None
        if not plan.options.convert_only and (plan.place == "device" or not artifact.needs_device):
            with stages.runner() as runner:
                measurement = stages.measure(runner, artifact, folder.scratch("run"))
            evidence = stages.check(artifact, measurement, folder.scratch("reference"))
            folder.keep(measurement.files)
        report = make_report(stages, artifact, evidence)
        return folder.publish(replace(report, cached=cached, search=search))


def obtain(
    stages: Stages, folder: Path, cache: ConversionCache | None = None
) -> tuple[Artifact, bool]:
    """The model to check, and whether it came from the cache."""
    if ready := stages.request.deployment.converted:
        return stages.adopt(ready, folder), False
    return cache.convert(stages, folder) if cache else (stages.convert(folder), False)
