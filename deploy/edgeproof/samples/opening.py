"""Find the samples that a path holds, and check each against the model as it is read."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgeproof.errors import InputError
from edgeproof.profile.model import Profile
from edgeproof.samples import media
from edgeproof.samples.arrays import read_numpy, read_test_data
from edgeproof.samples.examples import example_samples
from edgeproof.samples.labels import labels_from_csv, labels_from_folders
from edgeproof.samples.media import SUFFIXES, Entry
from edgeproof.samples.objects import are_objects, read_objects
from edgeproof.samples.random import random_samples
from edgeproof.samples.slots import Slot, conform, settle, slots_of
from edgeproof.samples.stream import Samples, Scene
from edgeproof.samples.text import read_lines
from edgeproof.sources.dimensions import terms
from edgeproof_runners.base import Arrays

if TYPE_CHECKING:
    from edgeproof.sources.source import Source

_ARRAYS = (".npz", ".npy")


def open_samples(source: Source, profile: Profile, resized: Collection[str] = ()) -> Samples:
    """The samples to check with. Only the first is read here.

    Arrays are cut or repeated to fit the dimensions that are `resized`.
    """
    if profile.samples is None:
        if profile.labels:
            raise InputError("the profile has `labels` but no `samples`. Name the samples too.")
        slots = slots_of(source, profile)
        return example_samples(source, slots) if source.original else random_samples(slots)
    samples = _open(profile.samples, source, profile, resized)
    if profile.labels is None:
        return replace(samples, labels=labels_from_folders(samples.names))
    if are_objects(profile.labels):
        scenes = _scenes(samples, slots_of(source, profile))
        with reading(profile.labels):
            return replace(samples, objects=read_objects(profile.labels, samples.names, scenes))
    with reading(profile.labels):
        labels = labels_from_csv(profile.labels, samples.names)
    return replace(samples, labels=labels, files=(*samples.files, profile.labels))


def _scenes(samples: Samples, slots: Mapping[str, Slot]) -> list[Scene]:
    from edgeproof.samples.pictures import scene_of

    if any(Entry(file).medium != "picture" for file in samples.files):
        raise InputError("labels of objects need pictures as the samples, to place their boxes in")
    name, shape = max(samples.shapes.items(), key=lambda port: len(port[1]))
    height, width = shape[-3:-1] if slots[name].channel_axis == len(shape) - 1 else shape[-2:]
    return [scene_of(file, (width, height), slots[name].options) for file in samples.files]


def open_calibration(
    source: Source, profile: Profile, resized: Collection[str] = ()
) -> Samples | None:
    """The samples to calibrate int8 with. Random ones would give meaningless ranges."""
    path = profile.calibration or profile.samples
    return _open(path, source, profile, resized) if path else None


def _open(path: Path, source: Source, profile: Profile, resized: Collection[str]) -> Samples:
    slots = slots_of(source, profile)
    with reading(path):
        entries = entries_of(path, media.processors_of(source))
    processor = media.processor_for(entries[0], source)
    if processor and entries[0].medium != "picture":
        slots, remarks = _fitting_all(entries, source, slots)
    else:
        remarks = []
    with reading(entries[0]):
        first = _resized(_read(entries[0], source, slots), source, slots, resized)
        settled = settle(slots, first, profile.pins)

    def read(index: int) -> Arrays:
        with reading(entries[index]):
            sample = _resized(_read(entries[index], source, settled), source, slots, resized)
            return conform(settled, sample, profile.pins)

    remarks += (
        f'{entries[0]}: "{name}" is no input of the model, and is not read.'
        for name in first
        if name not in settled and name not in profile.pins
    )
    remarks += (
        f'{path} has nothing for "{name}", so every sample takes the model\'s example for it.'
        for name in settled
        if processor and name not in processor.inputs
    )
    return Samples(
        description=f"{len(entries)} sample{'s' * (len(entries) > 1)} from {path}",
        names=[entry.name_within(path) for entry in entries],
        read=read,
        shapes={name: first[name].shape for name in settled},
        files=tuple(dict.fromkeys(entry.path for entry in entries)),
        warnings=tuple(remarks),
    )


def _resized(
    sample: Arrays, source: Source, slots: Mapping[str, Slot], dimensions: Collection[str]
) -> Arrays:
    fitted = dict(sample)
    for name in sample.keys() & slots.keys() if dimensions else ():
        pairs = zip(source.inputs[name].dims or (), slots[name].dims or (), sample[name].shape)
        for axis, (dim, size, own) in enumerate(pairs):
            if own and isinstance(size, int) and any(term in dimensions for term in terms(dim)):
                fitted[name] = fitted[name].take(range(size), axis, mode="wrap")
    return fitted


def _fitting_all(
    entries: list[Entry], source: Source, slots: dict[str, Slot]
) -> tuple[dict[str, Slot], list[str]]:
    """Texts and clips differ in length, so the longest settles the shape, and not the first."""
    processor = media.processor_for(entries[0], source)
    slot = slots.get(processor.inputs[0]) if processor else None
    if not processor or not slot:
        return slots, []
    shapes: list[tuple[int, ...]] = []
    for entry in entries:
        with reading(entry):
            is_alike = entry.medium == entries[0].medium
            shapes.append(media.natural_shape(entry, processor) if is_alike else shapes[0])
    shape = slot.options.max_shape or media.common_shape(slot, shapes, processor)
    cut = [entry for entry, own in zip(entries, shapes) if any(map(operator.gt, own, shape))]
    remarks = [
        f'"{slot.name}" has the shape {list(shape)}, which cuts {len(cut)} of the samples short, '
        f"such as {entry}."
        for entry in cut[:1]
    ]
    return slots if slot.has_range else slots | {slot.name: replace(slot, dims=shape)}, remarks


@contextmanager
def reading(path: Path | Entry) -> Iterator[None]:
    """Put the file's name before whatever is wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the path.") from error


def entries_of(path: Path, processors: Collection[str]) -> list[Entry]:
    """`processors` are the media that the model has its own preprocessing for."""
    path.stat()
    is_one = not path.is_dir() or (path / "input_0.pb").exists()
    entries = []
    for file in [path] if is_one else sorted(_contents(path, processors), key=_natural_order):
        entry = Entry(file)
        if entry.medium not in (None, "picture", *processors):
            raise media.no_processor(entry)
        if entry.medium != "text":
            entries.append(entry)
            continue
        with nullcontext() if is_one else reading(file.relative_to(path)):
            entries += (Entry(file, number, line) for number, line in read_lines(file).items())
    return entries


def _contents(folder: Path, processors: Collection[str]) -> list[Path]:
    """Text counts only on its own, since beside other samples it is their labels or a notice."""
    if sets := list(folder.glob("test_data_set_*/")):
        return sets
    files = list(_files(folder))
    kinds = [_ARRAYS + SUFFIXES["picture"]]
    kinds += (SUFFIXES[medium] for medium in ("sound", "text") if medium in processors)
    if processors and "picture" not in processors:
        kinds[0] = _ARRAYS
    for suffixes in kinds:
        if found := [file for file in files if file.suffix.lower() in suffixes]:
            return found
    raise InputError(
        f"the folder holds no samples. Put files that end in {', '.join(sum(kinds, ()))}, "
        "or test_data_set_* folders, in it."
    )


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, as subsets of a data set are often made of them. Skips hidden files."""
    if (real := folder.resolve()) not in above:
        for entry in folder.iterdir():
            if not entry.name.startswith((".", "__MACOSX")):
                yield from _files(entry, (*above, real)) if entry.is_dir() else [entry]


def _natural_order(path: Path) -> tuple[str, Path]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()), path


def _read(entry: Entry, source: Source, slots: Mapping[str, Slot]) -> Arrays:
    if media.processor_for(entry, source):
        return media.read_processed(entry, source, slots)
    path = entry.path
    if path.is_dir():
        return read_test_data(path, source.inputs)
    sole = next(iter(slots)) if len(slots) == 1 else None
    if entry.medium != "picture":
        return read_numpy(path, sole)
    if sole is None:
        raise InputError(
            f"a picture fills one input, but the model has {len(slots)}. "
            "Pin the others, or give all inputs in .npz files."
        )
    from edgeproof.samples.pictures import read_picture

    return {sole: read_picture(path, slots[sole])}
