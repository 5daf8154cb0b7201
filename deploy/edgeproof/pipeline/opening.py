"""The stages that suit a job."""

import logging

from edgeproof.pipeline.generation import Generation
from edgeproof.pipeline.plan import Plan
from edgeproof.pipeline.signatures import Signatures
from edgeproof.pipeline.stages import Stages
from edgeproof.sources.opening import open_source
from edgeproof.sources.source import Source
from edgeproof.targets.keys import readers_of

log = logging.getLogger(__name__)


def open_stages(plan: Plan, source: Source | None = None) -> Stages:
    profile, held = plan.request.profile, plan.options.held
    if source is None:
        log.info("Reading %s", profile.model.name)
        source = open_source(profile, held, may_generate=plan.target in readers_of("generate"))
    if source.generator:
        return Generation(plan, source)
    return (Signatures if plan.sizes else Stages)(plan, source)
