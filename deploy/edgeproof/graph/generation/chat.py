"""What lies between a user's words and a decoder's graph."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Chat:
    """What turns messages into a model's tokens."""

    tokenizer: str
    """The content of a tokenizer.json."""
    template: str | None
    words: Mapping[str, str]
    """The special tokens that a template may name."""
    start: int | None
    """The token before every text, where no template puts it there."""
