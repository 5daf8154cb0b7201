"""The stages that suit a job."""

from edgeproof.pipeline.plan import Plan
from edgeproof.pipeline.signatures import Signatures
from edgeproof.pipeline.stages import Stages
from edgeproof.sources.source import Source


def open_stages(plan: Plan, source: Source | None = None) -> Stages:
    return (Signatures if plan.sizes else Stages)(plan, source)
