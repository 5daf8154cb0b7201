"""The `inputs` and `outputs` sections of a model profile."""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, PositiveFloat, PositiveInt

from edgeproof.profile.base import OneOrMore, Section
from edgeproof.profile.gates import AccuracyGates, Share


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
    """How `box_agreement` reads this output."""
    gates: AccuracyGates = AccuracyGates()
    """Limits for this output alone, over the target's."""
