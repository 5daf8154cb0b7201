"""An explanation as text for a terminal."""

import shlex
from collections.abc import Iterator

from edgeproof.diagnose.explain import Explanation, Fault
from edgeproof.diagnose.subgraph import PROFILE
from edgeproof.errors import plural
from edgeproof.pipeline.plan import Plan
from edgeproof.profile.reader import built_in_devices
from edgeproof.report.text import number, printable, table
from edgeproof.report.wording import gate_name

_SHOWN = 5
_EVIDENCE = {
    "confirmed": "the error is also there when this node's result is not exposed",
    "unconfirmed": "no: the error shows only when this node's result is exposed",
    "fused": "exposing this node's result cures the outputs, so the fault is in its fused form",
    "tie": "the source gives such outputs too, with rounding in this node's inputs",
}


def summary(explanation: Explanation, plan: Plan) -> str:
    title = (
        f"{plan.request.profile.model.name} on {plan.target} in {explanation.precision}, sample "
        f"{explanation.sample}, {plural(explanation.device_runs, 'run')}"
    )
    lines = [printable(title)]
    for check in explanation.failed[:_SHOWN]:
        lines.append(
            printable(f"  failed {gate_name(check)}: {number(check.value) or check.detail}")
        )
    if fault := explanation.fault:
        layer = fault.layer
        lines += ["", printable(f'The target first departs at {layer.operator} "{layer.node}"')]
        return "\n".join([*lines, table(_facts(explanation, fault, plan), indent="  ")])
    worst = sorted(explanation.layers, key=lambda layer: -(layer.own_error or 0))[:_SHOWN]
    rows = [(x.node, x.operator, number(x.own_error), number(x.error)) for x in worst]
    header = ("Node", "Operator", "Own error", "With inherited")
    return "\n".join([*lines, "", _no_fault(explanation), table(rows, header, "  ")])


def _no_fault(explanation: Explanation) -> str:
    if not explanation.failed:
        return "Every accuracy gate holds. The largest errors, in relative L2:"
    if not explanation.error:
        return "The target gives the source's own values, so no layer is at fault."
    return (
        "No one layer is at fault: the error builds up over many. Use --precision auto, or loosen "
        "the gate.\nThe largest errors, in relative L2:"
    )


def _facts(explanation: Explanation, fault: Fault, plan: Plan) -> Iterator[tuple[str, str]]:
    layer, cause = fault.layer, fault.cause
    yield "Likely cause", f"{cause.name}: {cause.detail}"
    if fault.evidence not in ("fused", "tie"):
        both = f"{number(layer.error)} with what it inherits"
        yield "Own error", f"{number(layer.own_error)} in relative L2; {both}"
    yield "Effect", f"{fault.effect:.3g} on the outputs, of {explanation.error:.3g} in all"
    yield "Confirmed", _EVIDENCE[fault.evidence]
    yield "Try", cause.remedy
    if fault.evidence == "tie":
        return
    if not fault.subgraph_nodes:
        yield "Subgraph", "none of this node's surroundings fails on its own"
        return
    yield "Subgraph", f"{explanation.subgraph} ({plural(len(fault.subgraph_nodes), 'node')})"
    words = ["edgeproof", plan.target, str(explanation.subgraph / PROFILE), "--on", plan.place]
    if device := plan.options.device or _device_in_profile(plan):
        words += ["--device", device]
    yield "It fails with", shlex.join(words)


def _device_in_profile(plan: Plan) -> str | None:
    device = plan.request.deployment.device
    return (
        device if device is None or device in built_in_devices() else str(plan.path.parent / device)
    )
