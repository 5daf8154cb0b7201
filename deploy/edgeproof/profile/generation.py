"""The `generate` section of a model profile."""

from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from edgeproof.profile.base import OneOrMore, ProfilePath, Section

MOST_CONTEXT = 8192


class Generate(Section):
    """Makes the model one that gives tokens one at a time, over a cache."""

    enabled: bool = True
    """`generate: false` is short for this."""
    context: Annotated[int, Field(ge=4, le=MOST_CONTEXT)] | None = None
    """The most tokens of a prompt and its reply. By default 1024, or the model's own limit."""
    prefill: OneOrMore[Annotated[int, Field(ge=2)]] | None = None
    """How many tokens of a prompt one call takes: a signature for each. By default 64."""
    tokens: Annotated[int, Field(ge=1, le=MOST_CONTEXT)] | None = None
    """The most tokens of each reply that is checked. By default 32, and 128 for a transcript."""
    tokenizer: ProfilePath | None = None
    """For an ONNX file, the folder with its tokenizer.json, if that is not beside or above it."""

    @model_validator(mode="after")
    def _fits(self) -> "Generate":
        if self.context and max(self.prefill or (), default=0) >= self.context:
            raise ValueError("each size of prefill must be less than the context")
        return self


def _from_flag(value: object) -> object:
    return {"enabled": value} if isinstance(value, str | bool) else value


GenerateOrFlag = Annotated[
    Generate, BeforeValidator(_from_flag, json_schema_input_type=Generate | bool)
]
