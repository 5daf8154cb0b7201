"""Hold measurements against limits. Each check is passed, failed or not checked."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgeproof.checks.accuracy import MEASURES, OutputAccuracy
from edgeproof.checks.limits import DEFAULTS, gates_of, grade_of, own_gates
from edgeproof.contract import Placement
from edgeproof.profile.gates import Gates
from edgeproof.profile.model import Deployment, Profile
from edgeproof_runners.base import Timings

Status = Literal["passed", "failed", "not checked"]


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


def _decide(check: Check, value: float, detail: str = "") -> Check:
    assert check.limit is not None
    holds = value <= check.limit if check.bound == "max" else value >= check.limit
    return replace(check, value=value, status="passed" if holds else "failed", detail=detail)


def accuracy_checks(
    accuracy: Iterable[OutputAccuracy], profile: Profile, deployment: Deployment
) -> list[Check]:
    checks = [c for output in accuracy for c in _output_checks(output, profile, deployment)]
    decided = {check.gate for check in checks if check.status != "not checked"}
    # A gate on the whole target is for the outputs that it fits, if there are any.
    return [
        check
        for check in checks
        if check.status != "not checked"
        or check.gate not in decided
        or check.gate in own_gates(check.output or "", profile)
    ]


def _output_checks(
    output: OutputAccuracy, profile: Profile, deployment: Deployment
) -> Iterator[Check]:
    for fault in output.faults:
        yield Check(fault.gate, "accuracy", "failed", output=output.name, detail=fault.detail)
    asked = gates_of(output.name, profile, deployment).model_dump(exclude_none=True)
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
            check = _decide(check, metric.value, "" if gate in asked else f"{output.grade} default")
            if check.status == "failed":
                worst = f"worst sample: {metric.worst[0].sample}"
                check = replace(check, detail="; ".join(filter(None, (check.detail, worst))))
            yield check


def unchecked(profile: Profile, deployment: Deployment, why: str) -> list[Check]:
    """The gates of a run that measures nothing."""
    shared = {"relative_l2": DEFAULTS[grade_of(deployment)]["relative_l2"]}
    gates = {None: shared | deployment.gates.model_dump(exclude_none=True)} | {
        name: output.gates.model_dump(exclude_none=True) for name, output in profile.outputs.items()
    }
    checks = [
        Check(gate, "accuracy", limit=limit, bound=MEASURES[gate].bound, output=name, detail=why)
        for name, limits in gates.items()
        for gate, limit in limits.items()
        if gate in MEASURES
    ]
    if (limit := deployment.gates.fallback_nodes) is not None:
        checks.append(Check("fallback_nodes", "placement", limit=limit, detail=why))
    return checks + latency_checks(None, deployment.gates, why)


def placement_checks(placement: Placement, gates: Gates) -> list[Check]:
    """A prediction can fail the gate, but only the runtime's word can pass it."""
    if gates.fallback_nodes is None:
        return []
    check = Check("fallback_nodes", "placement", limit=gates.fallback_nodes)
    check = _decide(check, placement.fallback_nodes, placement.evidence)
    if placement.evidence == "predicted" and check.status == "passed":
        check = replace(check, status="not checked", detail="predicted to hold, but not observed")
    return [check]


def latency_summary(milliseconds: Sequence[float]) -> dict[str, float]:
    percentiles = {f"p{p}_ms": float(np.percentile(milliseconds, p)) for p in (50, 90, 99)}
    return {"min_ms": min(milliseconds), **percentiles}


def latency_checks(timings: Timings | None, gates: Gates, why_not: str = "") -> list[Check]:
    """`why_not` says why there are no timings that the gates are about."""
    limits = gates.model_dump(include={"p50_ms", "p90_ms", "p99_ms"}, exclude_none=True)
    checks = [Check(gate, "latency", limit=limit, detail=why_not) for gate, limit in limits.items()]
    if timings is None or not timings.total_ms:
        return checks
    summary = latency_summary(timings.total_ms)
    return [_decide(check, summary[check.gate]) for check in checks]
