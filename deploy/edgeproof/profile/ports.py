"""The `inputs` and `outputs` sections of a model profile."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Literal, TypeVar

from pydantic import Field, FiniteFloat, PositiveFloat, PositiveInt

from edgeproof.profile.base import OneOrMore, Section
from edgeproof.profile.gates import AccuracyGates, Share

Name = Annotated[str, Field(min_length=1)]


class Input(Section):
    shape: tuple[PositiveInt, ...] | None = None
    """The shape to deploy with, in the source's axis order. With a range, the one to tune for."""
    min_shape: tuple[PositiveInt, ...] | None = None
    """With `max_shape`, a range that stays dynamic on the cuda target."""
    max_shape: tuple[PositiveInt, ...] | None = None
    scale: PositiveFloat = 1.0
    """The source model reads `(pixel / scale - mean) / std`, for pixels from 0 to 255."""
    mean: OneOrMore[float] = (0.0,)
    """One number, or one for each channel in the model's order."""
    std: OneOrMore[PositiveFloat] = (1.0,)
    """One number, or one for each channel in the model's order."""
    resize: Literal["stretch", "crop", "letterbox"] = "stretch"
    """How a sample picture is brought to the input's size."""
    shorter_side: PositiveInt | None = None
    """With `resize: crop`, the size that the shorter side gets before the centre is cut out."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    """How a sample picture is resampled."""
    fill: Annotated[int, Field(ge=0, le=255)] = 0
    """The grey level of letterbox bars, and of what shows through a transparent picture."""
    channel_order: Literal["rgb", "bgr"] = "rgb"
    """The order in which the source model reads colours."""
    channels_last: bool = False
    """The converted model takes this picture as NHWC."""
    dtype: Literal["uint8"] | None = None
    """The converted model takes raw pixels, and normalizes them itself."""
    rename: Name | None = None
    """Its name in the converted model."""


class Boxes(Section):
    """Where a detector's output keeps its boxes: four coordinates, then scores or a class."""

    format: Literal["xyxy", "cxcywh", "xywh"] = "xyxy"
    """Two corners; the centre and the size; or the first corner and the size."""
    columns: Literal["scores", "objectness_scores", "score_class"] = "scores"
    """What follows the coordinates."""
    scores: str | None = None
    """The output that holds those columns, if they are apart from the coordinates."""
    iou: Share = 0.5
    """The overlap at which two boxes of one class are the same."""
    normalized: bool = False
    """Whether coordinates are shares of the input's width and height, and not pixels."""


class Output(Section):
    channels_last: bool = False
    """The converted model returns this picture as NHWC."""
    peak: PositiveFloat | None = None
    """The range of values for PSNR and SSIM. By default, that of the source's output."""
    top_k: PositiveInt = 5
    """How many classes `topk_agreement` looks at."""
    confidence: Share = 0.0
    """Agreement counts only predictions to which the source gives this probability or more."""
    threshold: FiniteFloat | None = None
    """Where a mask's pixel is on, or a box counts. By default 0.5 (0 for logits), and 0.25."""
    boxes: Boxes = Boxes()
    """How `box_agreement` and `map_drop` read this output."""
    gates: AccuracyGates = AccuracyGates()
    """Limits for this output alone, over the target's."""
    rename: Name | None = None
    """Its name in the converted model."""


_Options = TypeVar("_Options", Input, Output)


def stems(name: str) -> Iterator[str]:
    """A name, and those of the sequences whose numbered member it could be."""
    yield name
    stem, _, number = name.rpartition("_")
    if number.isdigit():
        yield from stems(stem)


def whole_of(name: str, declared: Collection[str]) -> str:
    """The declared input or output that a tensor is, or is a member of."""
    return next((stem for stem in stems(name) if stem in declared), name)


def lineage(name: str, whole: str) -> list[str]:
    """The names whose options hold for a tensor, from its whole sequence's down to its own."""
    return [stem for stem in stems(name) if len(stem) >= len(whole or name)][::-1]


def options_of(name: str, whole: str, given: Mapping[str, _Options], options: _Options) -> _Options:
    """A member's own options lie over its sequence's, and those over the defaults in `options`."""
    for own in (given[stem] for stem in lineage(name, whole) if stem in given):
        options = options.model_copy(update={k: getattr(own, k) for k in own.model_fields_set})
    return options
