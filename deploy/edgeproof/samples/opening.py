"""Find the samples that a path holds, and check each against the model as it is read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgeproof.errors import InputError
from edgeproof.profile.model import Profile
from edgeproof.samples.arrays import read_numpy, read_test_data
from edgeproof.samples.labels import labels_from_csv, labels_from_folders
from edgeproof.samples.random import random_samples
from edgeproof.samples.slots import Slot, conform, settle, slots_of
from edgeproof.samples.stream import Samples
from edgeproof_runners.base import Arrays

if TYPE_CHECKING:
    from edgeproof.sources.source import Source

_ARRAYS = (".npz", ".npy")
_JPEGS = (".jpg", ".jpeg", ".jfif", ".jpe")
_PICTURES = (*_JPEGS, ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")


def open_samples(source: Source, profile: Profile) -> Samples:
    """The samples to check with. Only the first is read here."""
    if profile.samples is None:
        if profile.labels:
            raise InputError("the profile has `labels` but no `samples`. Name the samples too.")
        return random_samples(slots_of(source, profile))
    samples = _open(profile.samples, source, profile)
    if profile.labels is None:
        return replace(samples, labels=labels_from_folders(samples.names))
    with _reading(profile.labels):
        labels = labels_from_csv(profile.labels, samples.names)
    return replace(samples, labels=labels, files=(*samples.files, profile.labels))


def open_calibration(source: Source, profile: Profile) -> Samples | None:
    """The samples to calibrate int8 with. Random ones would give meaningless ranges."""
    path = profile.calibration or profile.samples
    return _open(path, source, profile) if path else None


def _open(path: Path, source: Source, profile: Profile) -> Samples:
    slots = slots_of(source, profile)
    with _reading(path):
        paths = _find(path)
    with _reading(paths[0]):
        first = _read(paths[0], source, slots)
        settled = settle(slots, first, profile.pins)

    def read(index: int) -> Arrays:
        with _reading(paths[index]):
            return conform(settled, _read(paths[index], source, settled), profile.pins)

    return Samples(
        description=f"{len(paths)} sample{'s' * (len(paths) > 1)} from {path}",
        names=[p.name if p == path else p.relative_to(path).as_posix() for p in paths],
        read=read,
        shapes={name: first[name].shape for name in settled},
        files=tuple(paths),
        warnings=tuple(
            f'{paths[0]}: "{name}" is no input of the model, and is not read.'
            for name in first
            if name not in settled and name not in profile.pins
        ),
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Put the file's name before whatever is wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the path.") from error


def _find(path: Path) -> list[Path]:
    path.stat()
    if not path.is_dir() or (path / "input_0.pb").exists():
        return [path]
    found = list(path.glob("test_data_set_*/")) or [
        file for file in _files(path) if file.suffix.lower() in _ARRAYS + _PICTURES
    ]
    if not found:
        raise InputError(
            "the folder holds no samples. Put .npz or .npy files, pictures "
            f"({', '.join(_PICTURES)}) or test_data_set_* folders in it."
        )
    return sorted(found, key=_natural_order)


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, as subsets of a data set are often made of them. Skips hidden files."""
    if (real := folder.resolve()) not in above:
        for entry in folder.iterdir():
            if not entry.name.startswith((".", "__MACOSX")):
                yield from _files(entry, (*above, real)) if entry.is_dir() else [entry]


def _natural_order(path: Path) -> tuple[str, Path]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()), path


def _read(path: Path, source: Source, slots: Mapping[str, Slot]) -> Arrays:
    if path.is_dir():
        return read_test_data(path, source.inputs)
    sole = next(iter(slots)) if len(slots) == 1 else None
    if path.suffix.lower() not in _PICTURES:
        return read_numpy(path, sole)
    if sole is None:
        raise InputError(
            f"a picture fills one input, but the model has {len(slots)}. "
            "Pin the others, or give all inputs in .npz files."
        )
    from edgeproof.samples.pictures import read_picture

    return {sole: read_picture(path, slots[sole])}
