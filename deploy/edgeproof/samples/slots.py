"""What a sample must hold for each input of the model."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from edgeproof.errors import InputError, listed
from edgeproof.graph.ports import Normalization, Shape
from edgeproof.profile.model import Profile
from edgeproof.profile.ports import Input
from edgeproof.samples.sequences import flattened, gathered
from edgeproof.sources.interface import pinned_size
from edgeproof_runners.base import Arrays

if TYPE_CHECKING:
    from edgeproof.sources.source import Source

PICTURE_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Slot:
    name: str
    dtype: np.dtype[Any]
    dims: Shape | None
    options: Input
    depth: int = 0
    """How many sequences lie round its tensors."""
    fixed_by: str = "the model"

    @property
    def has_range(self) -> bool:
        return bool(self.options.min_shape or self.options.max_shape)

    @property
    def takes_pixels(self) -> bool:
        return bool(self.options.model_fields_set & {"scale", "mean", "std", "dtype"})

    @property
    def channel_axis(self) -> int:
        """A picture's channels come before its height and width, unless they are plainly last."""
        dims = self.dims or (None,) * 4
        first = max(len(dims) - 3, 0)
        last = dims[first] not in PICTURE_CHANNELS and dims[-1] in PICTURE_CHANNELS
        return len(dims) - 1 if last and not self.options.channels_last else first

    def normalize(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Turn values from 0 to 255 into what the source model reads."""
        options, axis = self.options, self.channel_axis
        for key, numbers in (("mean", options.mean), ("std", options.std)):
            if len(numbers) not in (1, pixels.shape[axis]):
                raise InputError(
                    f"inputs.{self.name}.{key} has {len(numbers)} numbers, but the input has "
                    f"{pixels.shape[axis]} channels. Give one number, or one for each channel."
                )
        normalization = Normalization(options.scale, options.mean, options.std)
        factor, offset = normalization.affine(axis, pixels.ndim)
        return np.asarray(pixels * factor + offset, self.dtype, order="C")


def slots_of(source: Source, profile: Profile) -> dict[str, Slot]:
    """The inputs that are not pinned, with the sizes that the profile fixes."""
    slots, pins = {}, profile.pins
    for name, declared in source.inputs.items():
        if name in pins:
            continue
        options = profile.inputs.get(name, Input())
        depth = declared.containers.count("sequence")
        slot = Slot(name, np.dtype(declared.dtype), declared.dims, options, depth)
        if options.shape and not slot.has_range:
            slot = replace(slot, dims=options.shape, fixed_by=f"inputs.{name}.shape")
        elif slot.dims and (dims := tuple(pinned_size(d, pins) for d in slot.dims)) != slot.dims:
            slot = replace(slot, dims=dims, fixed_by="the model with its pins")
        slots[name] = slot
    return slots


def settle(slots: Mapping[str, Slot], first: Arrays, pinned: Collection[str]) -> dict[str, Slot]:
    """Let the first sample fix the lengths of sequences and the sizes that are still open."""
    settled = {}
    for slot in slots.values():
        members = flattened([slot.name], [gathered(first, slot.name, slot.depth)])
        for name in members or [slot.name + "_0" * slot.depth]:
            settled[name] = replace(slot, name=name, depth=0)
    for name, array in conform(settled, first, pinned).items():
        slot = settled[name]
        if not slot.has_range and slot.dims != array.shape:
            settled[name] = replace(slot, dims=array.shape, fixed_by="the first sample")
    return settled


def conform(slots: Mapping[str, Slot], sample: Arrays, pinned: Collection[str]) -> Arrays:
    """Check a sample's names, shapes and types, and give it the model's exact types."""
    missing = [name for name in slots if name not in sample]
    unknown = [name for name in sample if name not in slots and name not in pinned]
    # Any other array is passed over, but a member too many makes another sequence.
    if missing or any(re.sub(r"_\d+", "_0", name) in slots for name in unknown):
        faults = [f"has no array for {_quoted(missing)}"] if missing else []
        faults += [f"holds {_quoted(unknown)}, which the model does not take"] if unknown else []
        raise InputError(
            f"the sample {' and '.join(faults)}. Key each array by its input's name "
            f"({_quoted(slots)}), as in numpy.savez(path, **{{name: array}})."
        )
    for name, slot in slots.items():
        _check_shape(slot, sample[name].shape)
    return {name: _cast(slot, sample[name]) for name, slot in slots.items()}


def _quoted(names: Collection[str]) -> str:
    return listed([f'"{name}"' for name in names])


def _check_shape(slot: Slot, shape: tuple[int, ...]) -> None:
    dims, low, high = slot.dims, slot.options.min_shape, slot.options.max_shape
    if dims is not None and (
        len(dims) != len(shape) or any(isinstance(d, int) and d != s for d, s in zip(dims, shape))
    ):
        wanted = ", ".join("?" if size is None else str(size) for size in dims)
        raise InputError(
            f'"{slot.name}" has the shape {list(shape)}, but {slot.fixed_by} has [{wanted}]. '
            "Save it in that shape; several samples go in a folder, one file each."
        )
    if low and high and not all(a <= size <= b for a, size, b in zip(low, shape, high)):
        raise InputError(
            f'"{slot.name}" has the shape {list(shape)}, outside the profile\'s range of '
            f"{list(low)} to {list(high)}. Widen the range, or leave the sample out."
        )


def _cast(slot: Slot, array: NDArray[Any]) -> NDArray[Any]:
    """Change only the width of a type: integers for a float input are mostly raw pixels."""
    have, want = array.dtype, slot.dtype
    if have == want:
        return array
    if have.kind == "V" and not have.names and want.isbuiltin == 2:
        if have.itemsize == want.itemsize:  # NumPy saves bfloat16 and its like as bare bytes.
            return array.view(want)
    elif _family(have) == _family(want):
        with np.errstate(over="ignore"):
            cast = array.astype(want)
        kept = np.isinf(cast) == np.isinf(array) if have.kind == "f" else cast == array
        if np.all(kept):
            return cast
        raise InputError(
            f'"{slot.name}" spans {array.min()} to {array.max()}, '
            f"which the model's {want} input cannot hold. Save values that fit."
        )
    raise InputError(
        f'"{slot.name}" has the type {have}, but the model takes {want}. '
        f"Save the values that the model reads, as {want}."
    )


def _family(dtype: np.dtype[Any]) -> str:
    return "f" if "float" in dtype.name else {"u": "i", "U": "O"}.get(dtype.kind, dtype.kind)
