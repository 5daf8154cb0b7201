"""What a job asks of its placement with no gate written for it."""

from collections.abc import Iterator

from edgeproof.checks.gates import Check
from edgeproof.contract import Placement
from edgeproof.profile.model import Deployment


def implied_checks(placed: Placement, deployment: Deployment, *, strict: bool) -> Iterator[Check]:
    """`strict` is for a strict run on anything but the CPU that the user asked for."""
    off, name = placed.fallback_nodes, placed.accelerator
    if off and name == "DLA" and not deployment.engine.gpu_fallback:
        first = next((f', first "{n.source}"' for n in placed.nodes if not n.accelerated), "")
        detail = (
            f"it is false, so the engine would not build: nodes are {placed.evidence} on the GPU"
        )
        yield Check("gpu_fallback", "placement", "failed", off, 0, detail=detail + first)
    if strict and off and not placed.partitions and deployment.gates.fallback_nodes is None:
        detail = (
            f"nothing is on the {name} ({placed.evidence}); a fallback_nodes gate can allow that"
        )
        yield Check("accelerated_nodes", "placement", "failed", 0, 1, "min", detail=detail)
