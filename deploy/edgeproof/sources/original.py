"""The model that a source was exported from, as the rest of edgeproof sees it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from edgeproof.graph.ports import Shape
from edgeproof_runners.base import Arrays

Medium = Literal["picture", "text", "sound"]


@dataclass(frozen=True)
class Processor:
    """A model's own preprocessing for one medium."""

    inputs: tuple[str, ...]
    """The inputs that it fills. The first holds the data."""
    process: Callable[[Any, Shape], Arrays]
    """From one sample, and the shape that the first input is to have where that is settled.

    A sample is RGB pixels as [height, width, 3], a list of one text or two, or a mono waveform.
    """
    options: Mapping[str, Any] = field(default_factory=dict)
    """For pictures, the keys of a profile's `inputs` that say the same."""
    summary: str = ""
    """Its class and its settings, for whoever must do the same in an app."""
    sampling_rate: int = 0
    longest: int | None = None
    """The most tokens that the model takes."""


@dataclass(frozen=True)
class Original:
    name: str
    description: str
    run: Callable[[Arrays], Arrays] | None
    """None once the source is cut."""
    examples: Arrays
    is_half: bool
    """Whether it computes in 16 bits, where two faithful runtimes differ by more."""
    classes: tuple[str, ...] = ()
    processors: Mapping[Medium, Processor] = field(default_factory=dict)
