"""A picture file as a model's input, by the preprocessing that the profile declares."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from edgeproof.errors import InputError
from edgeproof.profile.ports import Input
from edgeproof.samples.slots import Slot
from edgeproof.samples.stream import Scene

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_picture(path: Path, slot: Slot) -> NDArray[Any]:
    dims = (slot.options.shape or slot.dims) or (1, 3, None, None)
    if len(dims) not in (3, 4):
        raise _not_a_picture(slot)
    axis = slot.channel_axis
    channels = dims[axis] if isinstance(dims[axis], int) else 3
    if channels not in _MODES:
        raise _not_a_picture(slot)
    height, width = dims[-3:-1] if axis == len(dims) - 1 else dims[-2:]
    picture = decode(path, _MODES[channels], slot.options.fill)
    size = _size(picture, width, height)
    pixels = np.atleast_3d(np.asarray(_resize(picture, size, slot.options)))
    if slot.options.channel_order == "bgr" and channels != 1:
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]]
    if len(dims) == 4:  # A fixed batch is filled with the one picture.
        pixels = np.stack([pixels] * (dims[0] if isinstance(dims[0], int) else 1))
    return slot.normalize(np.moveaxis(pixels, -1, axis))


def _not_a_picture(slot: Slot) -> InputError:
    return InputError(
        f'input "{slot.name}" has the shape {list(slot.dims or ())}, which is not that of a '
        "picture with 1, 3 or 4 channels. Give its samples as .npz files."
    )


def decode(path: Path, mode: str, fill: int) -> Image.Image:
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"it cannot be read as a picture ({error}). Replace or remove it."
        ) from error
    if picture.mode.startswith(("I", "F")):  # Pillow would clip these, and not scale them.
        values = np.asarray(picture)
        white = _white(values, is_16_bit=";16" in picture.mode or stored.format != "TIFF")
        picture = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if picture.has_transparency_data and mode != "RGBA":
        backdrop = Image.new("RGBA", picture.size, (fill, fill, fill, 255))
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA"))
    return picture.convert(mode)


def _white(values: NDArray[Any], *, is_16_bit: bool) -> int:
    """The value that stands for white in a deep grey picture. Only 16 bits settle that."""
    low, high = values.min(), values.max()
    if values.dtype.kind == "f":
        whites = [1, 255]
    elif is_16_bit:
        whites = [] if 0 < high <= 255 else [65535]  # Or 8-bit values, which would read as black.
    else:
        whites = [255]
    for white in whites:
        if low >= 0 and high <= white:
            return white
    raise InputError(
        f"its {values.dtype.name} values span {low:g} to {high:g}, which does not settle what is "
        "white. Save it with 8 bits a channel, or save the model's input as an .npy file."
    )


def _size(picture: Image.Image, width: object, height: object) -> tuple[int, int]:
    """A side that the model leaves open follows the picture's proportions."""
    ratio = picture.width / picture.height
    if isinstance(width, int):
        return width, height if isinstance(height, int) else max(round(width / ratio), 1)
    return (max(round(height * ratio), 1), height) if isinstance(height, int) else picture.size


def scene_of(path: Path, size: tuple[int, int], options: Input) -> Scene:
    return _scene(decode(path, "L", 0).size, size, options)


def _scene(own: tuple[int, int], size: tuple[int, int], options: Input) -> Scene:
    if options.resize == "stretch":
        return Scene(own, size, size, (0, 0))
    ratios = (size[0] / own[0], size[1] / own[1])
    if options.resize == "letterbox":
        zoom = min(ratios)
    else:
        zoom = options.shorter_side / min(own) if options.shorter_side else max(ratios)
    width, height = (max(round(side * zoom), 1) for side in own)
    corner = (int((size[0] - width) / 2), int((size[1] - height) / 2))
    return Scene(own, size, (width, height), corner)


def _resize(picture: Image.Image, size: tuple[int, int], options: Input) -> Image.Image:
    scene, method = _scene(picture.size, size, options), options.interpolation.upper()
    canvas = Image.new(picture.mode, size, (options.fill,) * len(picture.mode))
    canvas.paste(picture.resize(scene.resized, Image.Resampling[method]), scene.corner)
    return canvas
