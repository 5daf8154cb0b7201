"""Hold measurements against limits. Each check is passed, failed or not checked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgeproof.checks import power
from edgeproof.checks.accuracy import BOX_GATES, MEASURES, OutputAccuracy
from edgeproof.checks.limits import DEFAULTS, gates_of, grade_of
from edgeproof.contract import Placement
from edgeproof.profile.gates import Gates
from edgeproof.profile.model import Deployment, Profile
from edgeproof.profile.ports import lineage
from edgeproof_runners.base import Measurement

Status = Literal["passed", "failed", "not checked"]
_OF_THE_DEVICE = {"p50_ms", "p90_ms", "p99_ms", "sustained_p50_ms", "power_w", "energy_mj"}


@dataclass(frozen=True)
class Check:
    gate: str
    kind: Literal["accuracy", "placement", "latency"]
    status: Status = "not checked"
    value: float | None = None
    limit: float | None = None
    bound: Literal["max", "min"] = "max"
    output: str | None = None
    detail: str = ""
    signature: str = ""
    """Which one it is about, in a model that has several."""


def decide(check: Check, value: float, detail: str = "") -> Check:
    assert check.limit is not None
    holds = value <= check.limit if check.bound == "max" else value >= check.limit
    return replace(check, value=value, status="passed" if holds else "failed", detail=detail)


def accuracy_checks(
    accuracy: Sequence[OutputAccuracy], profile: Profile, deployment: Deployment
) -> list[Check]:
    checks = [c for output in accuracy for c in _output_checks(output, profile, deployment)]
    returned = {name for output in accuracy for name in lineage(output.name, output.member_of)}
    for name, options in profile.outputs.items():
        if name not in returned:
            limits = options.gates.model_dump(exclude_none=True)
            checks += _not_measured(name, limits, "the source returns no such tensor")
    # A detector's scores are judged with its boxes.
    scores = {options.boxes.scores for options in profile.outputs.values()}
    return [
        check
        for check in checks
        if check.gate not in BOX_GATES
        or check.status != "not checked"
        or check.output not in scores
    ]


def _not_measured(output: str | None, limits: Mapping[str, float], why: str) -> list[Check]:
    return [
        Check(gate, "accuracy", limit=limit, bound=MEASURES[gate].bound, output=output, detail=why)
        for gate, limit in limits.items()
        if gate in MEASURES
    ]


def _output_checks(
    output: OutputAccuracy, profile: Profile, deployment: Deployment
) -> Iterator[Check]:
    for fault in output.faults:
        yield Check(fault.gate, "accuracy", "failed", output=output.name, detail=fault.detail)
    gates = gates_of(output.name, output.member_of, profile, deployment)
    asked = gates.model_dump(exclude_none=True)
    defaults = {k: limit for k, limit in DEFAULTS[output.grade].items() if k in output.metrics}
    if not output.metrics and not output.faults:
        yield Check("values", "accuracy", output=output.name, detail="it is empty in every sample")
    for gate, limit in (defaults | asked).items():
        if gate not in MEASURES:
            continue
        check = Check(gate, "accuracy", limit=limit, bound=MEASURES[gate].bound, output=output.name)
        metric = output.metrics.get(gate)
        if metric is None:
            yield replace(check, detail=output.unmeasured.get(gate, "it has no values to compare"))
        elif gate == "accuracy_drop" and not output.metrics["source_accuracy"].value:
            yield replace(check, detail="the source gets every label wrong: check their numbers")
        else:
            check = decide(check, metric.value)
            details = (
                "" if gate in asked else f"{output.grade} default",
                *output.allowances,
                *(
                    f"worst sample: {x.sample}"
                    for x in metric.worst[:1]
                    if check.status == "failed"
                ),
            )
            yield replace(check, detail="; ".join(filter(None, details)))


def unchecked(
    profile: Profile, deployment: Deployment, why: str, *, with_default: bool = True
) -> list[Check]:
    """The gates of a run that measures nothing."""
    shared = {"relative_l2": DEFAULTS[grade_of(deployment)]["relative_l2"]} if with_default else {}
    gates = {None: shared | deployment.gates.model_dump(exclude_none=True)} | {
        name: output.gates.model_dump(exclude_none=True) for name, output in profile.outputs.items()
    }
    checks = [c for name, limits in gates.items() for c in _not_measured(name, limits, why)]
    if (limit := deployment.gates.fallback_nodes) is not None:
        checks.append(Check("fallback_nodes", "placement", limit=limit, detail=why))
    return checks + device_checks(None, deployment.gates, why)


def placement_checks(placement: Placement, gates: Gates) -> list[Check]:
    """A prediction can fail the gate, but only the runtime's word can pass it."""
    if gates.fallback_nodes is None:
        return []
    check = Check("fallback_nodes", "placement", limit=gates.fallback_nodes)
    check = decide(check, placement.fallback_nodes, placement.evidence)
    if placement.evidence == "predicted" and check.status == "passed":
        check = replace(check, status="not checked", detail="predicted to hold, but not observed")
    return [check]


def latency_summary(milliseconds: Sequence[float]) -> dict[str, float]:
    percentiles = {f"p{p}_ms": float(np.percentile(milliseconds, p)) for p in (50, 90, 99)}
    return {"min_ms": min(milliseconds), **percentiles}


def device_checks(run: Measurement | None, gates: Gates, why_not: str) -> list[Check]:
    """The gates on time and power. `why_not` says why there is no run that they are about."""
    figures: dict[str, float | None] = {}
    if run and run.timings and (times := run.timings.total_ms):
        why_not = "the device does not report its power"
        figures |= latency_summary(times) | {
            "sustained_p50_ms": power.sustained_p50_ms(run.sustained),
            "power_w": power.watts(run.state),
            "energy_mj": power.energy_mj(run.state, times),
        }
    limits = gates.model_dump(include=_OF_THE_DEVICE, exclude_none=True)
    checks = [Check(gate, "latency", limit=limit, detail=why_not) for gate, limit in limits.items()]
    return [c if (value := figures.get(c.gate)) is None else decide(c, value) for c in checks]
