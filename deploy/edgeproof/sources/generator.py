"""What is known of a source that generates, beside its graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from edgeproof.errors import InputError
from edgeproof.graph.ir import Array
from edgeproof.profile.generation import Generate
from edgeproof.sources.vocabulary import Vocabulary
from edgeproof_runners.base import Arrays

_CONTEXT = 1024


class Reader(Protocol):
    """The source as it runs over its own cache. Each call gives each row's next logits."""

    def begin(self, tokens: Array, encoded: Arrays) -> Array:
        """`tokens` is [rows, length], and `encoded` holds the encoder's inputs."""

    def advance(self, tokens: Array) -> Array: ...


@dataclass(frozen=True)
class Generator:
    context: int
    size: int | None
    """How many different tokens it has, where that is declared."""
    stops: tuple[int, ...]
    vocabulary: Vocabulary | None
    opening: Callable[[Arrays], Sequence[int]]
    """From an encoder's inputs, the tokens that the decoder starts with."""
    reader: Reader
    takes_batches: bool = True

    def text(self, tokens: Sequence[int]) -> str:
        return self.vocabulary.text(tokens) if self.vocabulary else " ".join(map(str, tokens))


def context_for(asked: Generate, limit: int | None) -> int:
    if asked.context and limit and asked.context > limit:
        raise InputError(
            f"generate asks for a context of {asked.context}, but the model has {limit} positions"
        )
    context = asked.context or min(_CONTEXT, limit or _CONTEXT)
    if max(asked.prefill or (), default=0) >= context:
        raise InputError(f"each size of prefill must be less than the context, which is {context}")
    return context


def as_tokens(value: int | Sequence[int] | None) -> tuple[int, ...]:
    """A config gives its stop tokens as a list, a number or nothing."""
    return (value,) if isinstance(value, int) else tuple(value or ())
