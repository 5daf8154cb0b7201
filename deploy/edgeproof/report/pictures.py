"""Outputs that are pictures, drawn as source, target and difference."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeproof.report.model import Picture

_SMALLEST_SIDE, _THUMBNAIL_SIDE = 16, 320
_LONGEST_RATIO = 8


def draw(output: str, sample: str, source: NDArray[Any], target: NDArray[Any]) -> Picture | None:
    """None unless the output looks like a picture: grey or RGB, with channels first or last."""
    if source.shape != target.shape or (wanted := _as_picture(source)) is None:
        return None
    got = _as_picture(target)
    assert got is not None
    finite = wanted[np.isfinite(wanted)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    with np.errstate(invalid="ignore"):
        difference = np.abs(got - wanted).max(axis=-1, keepdims=True)
    largest = float(difference[np.isfinite(difference)].max(initial=0))
    pictures = (_png(wanted, low, high), _png(got, low, high), _png(difference, 0, largest))
    return Picture(output, sample, *pictures, largest)


def _as_picture(array: NDArray[Any]) -> NDArray[Any] | None:
    if array.dtype.kind not in "biuf" or array.ndim not in (3, 4) or not array.size:
        return None
    if array.ndim == 3 and len(array) == 1:
        return None  # Far more often a batch of one sequence than a grey picture.
    array = array[0] if array.ndim == 4 else array
    if len(array) in (1, 3):
        array = np.moveaxis(array, 0, -1)
    short, long = sorted(array.shape[:2])
    if array.shape[-1] not in (1, 3) or short < _SMALLEST_SIDE or long > _LONGEST_RATIO * short:
        return None
    return array.astype(np.float64)


def _png(array: NDArray[Any], black: float, white: float) -> str:
    from PIL import Image

    shades = np.nan_to_num((array - black) / (white - black or 1), nan=1).clip(0, 1)
    image = Image.fromarray(np.rint(shades * 255).astype(np.uint8).squeeze())
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
