"""Arrays held against the gates, with no model."""

from pathlib import Path

from edgeproof.checks.accuracy import measure_accuracy
from edgeproof.checks.gates import accuracy_checks
from edgeproof.graph.ports import Port
from edgeproof.profile.model import Deployment, Profile
from edgeproof.samples.stream import Samples


def judge(want, got, *, output=(), labels=None, **deployment):
    """The checks by gate. A sample is an array for the output "y", or arrays by name."""
    want, got = ([x if isinstance(x, dict) else {"y": x} for x in side] for side in (want, got))
    profile = Profile(model=Path("m.onnx"), outputs={"y": dict(output)})
    deployment = Deployment(**deployment)
    samples = Samples("", [f"s{i}" for i in range(len(want))], dict, labels=labels)
    ports = [
        Port(name, x.dtype.name, (None,) * x.ndim, x.dtype.name, (None,) * x.ndim)
        for name, x in want[0].items()
    ]
    accuracy = measure_accuracy(samples, want, got, ports, profile, deployment)
    return {c.gate: c for c in accuracy_checks(accuracy, profile, deployment)}


def failed(*arguments, **options):
    return {gate for gate, c in judge(*arguments, **options).items() if c.status == "failed"}
