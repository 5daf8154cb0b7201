"""A Hugging Face model that generates, in its child process."""

from dataclasses import dataclass, replace
from functools import partial

from edgeproof.graph.ir import Array
from edgeproof.profile.generation import Generate
from edgeproof.profile.model import Profile
from edgeproof.sources.generator import Generator, context_for
from edgeproof.sources.pytorch.session import Session
from edgeproof.sources.source import Source
from edgeproof_runners.base import Arrays

_CHILD = "edgeproof.sources.pytorch.child.generation:"


def from_session(session: Session, profile: Profile, asked: Generate) -> Source | None:
    """None if the model does not generate."""
    if not (facts := session.call(_CHILD + "facts")):
        return None
    context = context_for(asked, facts.pop("limit"))
    source = session.export(_CHILD + "over_the_context", profile, context)
    opening = partial(session.call, _CHILD + "opening")
    generator = Generator(context, opening=opening, reader=_Reader(session), **facts)
    return replace(source, generator=generator)


@dataclass(frozen=True)
class _Reader:
    session: Session

    def begin(self, tokens: Array, encoded: Arrays) -> Array:
        return self.session.call(_CHILD + "begin", tokens, encoded)

    def advance(self, tokens: Array) -> Array:
        return self.session.call(_CHILD + "advance", tokens)
