"""Pictures, text and sound as a model's inputs, through the model's own processor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof.errors import InputError
from edgeproof.samples.examples import fitted_examples
from edgeproof.samples.slots import Slot
from edgeproof.samples.sound import read_sound
from edgeproof.sources.original import Medium, Processor
from edgeproof.sources.source import Source
from edgeproof_runners.base import Arrays

_JPEGS = (".jpg", ".jpeg", ".jfif", ".jpe")
SUFFIXES: Mapping[Medium, tuple[str, ...]] = {
    "picture": (*_JPEGS, ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"),
    "text": (".txt", ".tsv"),
    "sound": (".wav", ".flac", ".ogg", ".mp3"),
}
_GEOMETRY = {"resize", "shorter_side", "interpolation", "fill"}
_TOKEN_STEP = 16


@dataclass(frozen=True)
class Entry:
    """One sample: a file, or a line of one."""

    path: Path
    line: int = 0
    text: str = ""

    @property
    def medium(self) -> Medium | None:
        suffix = self.path.suffix.lower()
        return next((medium for medium in SUFFIXES if suffix in SUFFIXES[medium]), None)

    def name_within(self, given: Path) -> str:
        name = self.path.name if self.path == given else self.path.relative_to(given).as_posix()
        return f"{name}:{self.line}" if self.line else name

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else str(self.path)


def processors_of(source: Source) -> Mapping[Medium, Processor]:
    return source.original.processors if source.original else {}


def processor_for(entry: Entry, source: Source) -> Processor | None:
    return processors_of(source).get(entry.medium) if entry.medium else None


def no_processor(entry: Entry) -> InputError:
    medium = entry.medium
    return InputError(
        f"it holds {medium}, but the model has no processor for {medium}. Name a model that has "
        "one with hf:, or save the model's inputs as .npz files."
    )


def natural_shape(entry: Entry, processor: Processor) -> tuple[int, ...]:
    """What the processor makes of a sample that nothing pads or cuts."""
    return processor.process(_content(entry, processor), ())[processor.inputs[0]].shape


def common_shape(
    slot: Slot, shapes: Sequence[tuple[int, ...]], processor: Processor
) -> tuple[int, ...]:
    """Where the profile leaves the length open, the longest sample sets it."""
    longest = [max(sizes) for sizes in zip(*shapes)]
    if processor.longest:
        longest[1] = min(-(-longest[1] // _TOKEN_STEP) * _TOKEN_STEP, processor.longest)
    return tuple(d if isinstance(d, int) else n for d, n in zip(slot.dims or longest, longest))


def read_processed(entry: Entry, source: Source, slots: Mapping[str, Slot]) -> Arrays:
    """A fixed batch is filled with the one sample. Other inputs take the model's examples."""
    assert entry.medium
    processor = processors_of(source)[entry.medium]
    name = processor.inputs[0]
    if name not in slots:
        raise InputError(f'it is for the input "{name}", which is pinned. Remove the pin.')
    slot = slots[name]
    if entry.medium == "picture" and _overrules(slot, processor):
        from edgeproof.samples.pictures import read_picture

        made = {name: read_picture(entry.path, slot)}
    else:
        shape, low, high = slot.dims or (), slot.options.min_shape, slot.options.max_shape
        if low and high:
            shape = tuple(np.clip(natural_shape(entry, processor), low, high).tolist())
        batch = shape[0] if isinstance(shape[0], int) else 1
        arrays = processor.process(_content(entry, processor), shape)
        made = {k: x.repeat(batch, axis=0) for k, x in arrays.items() if k in slots}
    return made | fitted_examples(source, slots, made)


def _overrules(slot: Slot, processor: Processor) -> bool:
    """Whether the profile prepares pictures in another way than the processor."""
    said = slot.options.model_fields_set
    own = (key for key in said if key in processor.options)
    return bool(said & _GEOMETRY) or any(
        getattr(slot.options, key) != processor.options[key] for key in own
    )


def _content(entry: Entry, processor: Processor) -> Any:
    if entry.medium == "text":
        return [part.strip() for part in entry.text.split("\t", 1)]
    if entry.medium == "sound":
        return read_sound(entry.path, processor.sampling_rate)
    from edgeproof.samples.pictures import decode

    return np.asarray(decode(entry.path, "RGB", 0))
