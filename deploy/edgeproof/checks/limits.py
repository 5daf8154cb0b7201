"""The accuracy limits that hold for an output: defaults, then the target's, then its own."""

from edgeproof.checks.metrics import Noise
from edgeproof.profile.gates import AccuracyGates
from edgeproof.profile.model import Deployment, Profile
from edgeproof.profile.ports import lineage

DEFAULTS = {
    "fp32": {"relative_l2": 1e-3, "channel_l2": 0.02, "mismatches": 1e-4},
    "fp16": {"relative_l2": 0.02, "channel_l2": 0.25, "mismatches": 0.02},
    "quantized source": {"relative_l2": 0.05, "channel_l2": 0.5, "mismatches": 0.05},
    "int8": {"relative_l2": 0.25, "channel_l2": 0.75, "mismatches": 0.1},
    "int4": {"relative_l2": 0.35, "channel_l2": 0.9, "mismatches": 0.2},
}
NOISE = {
    "fp32": Noise(share=0.02, step=1e-5),
    "fp16": Noise(share=0.1, step=2.5e-4),  # A GPU may flush all below 6e-5 to zero.
    "quantized source": Noise(share=0.5, step=0.01),
    "int8": Noise(share=0.5, step=0.01),  # A probability comes in steps of 1/256.
    "int4": Noise(share=0.75, step=0.01),
}


def grade_of(deployment: Deployment, quantized_source: bool = False) -> str:
    """Which row of the tables above applies."""
    if deployment.weight_type == "int4":
        return "int4"
    if "int8" in (deployment.precision, deployment.weight_type):
        return "int8"
    return "quantized source" if quantized_source else deployment.weights or deployment.precision


def gates_of(output: str, whole: str, profile: Profile, deployment: Deployment) -> AccuracyGates:
    """What the profile asks of one output, which may be a member of the sequence `whole`."""
    gates = deployment.gates.model_dump(include=set(AccuracyGates.model_fields))
    for name in lineage(output, whole):
        if name in profile.outputs:
            gates |= profile.outputs[name].gates.model_dump(exclude_unset=True, exclude_none=True)
    return AccuracyGates(**gates)
