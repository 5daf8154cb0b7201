"""A first profile for a model, which runs as it is and shows what else can be said."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.lab.guessing import guess, pictures
from edgeproof.profile.model import Pin, Profile
from edgeproof.profile.naming import ModelName
from edgeproof.profile.reader import is_profile
from edgeproof.report.schemas import schema_text
from edgeproof.report.text import printable
from edgeproof.samples import open_samples
from edgeproof.samples.media import processors_of
from edgeproof.sources.dimensions import terms, worked_out
from edgeproof.sources.opening import open_source
from edgeproof.sources.source import Declared, Source

SCHEMA = "edgeproof.schema.json"

_HEAD = """\
# yaml-language-server: $schema={schema}
# Paths are relative to this file. `edgeproof run` takes it, or the folder that holds it.
model: {model}
"""
_NO_SAMPLES = """\
# Until you name samples, the checks use seeded random ones, which prove less.
# samples: {}"""
_SAMPLES = {
    None: "samples/   # pictures or .npz files; or one .npz keyed by input name",
    "picture": "pictures/   # the model's own processor prepares them",
    "text": "sentences.txt   # one sample a line",
    "sound": "clips/   # WAV files",
}
_NORMALIZATION = """\
    # scale: 255   # the model reads (pixel / scale - mean) / std
    # mean: [0, 0, 0]
    # std: [1, 1, 1]"""
_PICTURE = """\
    # channels_last: true   # the converted model takes NHWC
    # dtype: uint8   # and raw pixels, which it normalizes itself"""
_TARGETS = """\
# Accuracy is always gated, by a default for each precision. A gate here adds to that.
targets:
  android:
    # device: pixel-8a   # with no device, the checks run on this machine
    precision: fp16
    gates:
      # fallback_nodes: 0   # nothing may leave the accelerator
      # p50_ms: 30
      # psnr: 40
  # dla:
  #   device: orin-jp6
  #   precision: int8   # calibrated on the samples
  # cuda:
  #   device: cuda
"""
_MOST_LISTED = 8


def write_starter(model: Path, path: Path, samples: Path | None) -> str:
    """Returns what goes wrong with the guessed sizes, if none were found with which it runs."""
    if not is_profile(path):
        raise InputError(f"{path}: a profile's name ends in .yaml")
    if path.exists():
        raise InputError(f"{path} is already there\n  Give another name with --out.")
    profile = Profile(model=model, samples=samples)
    source, problem = open_source(profile), ""
    if samples or source.original:
        shapes = open_samples(source, profile).shapes
        inputs = _inputs(source, shapes if samples else {}, {})
    else:
        guessed, problem = guess(source)
        pins = _shared(source, guessed.sizes) | dict(guessed.switches)
        inputs = _inputs(source, guessed.shapes, pins, is_guess=True)
    parts = (
        _HEAD.format(schema=SCHEMA, model=_model(ModelName.of(model), path)),
        f"samples: {_quoted(_relative(samples, path))}" if samples else _no_samples(source),
        "",
        *inputs,
        "",
        _TARGETS,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(SCHEMA).write_text(schema_text("profile"), encoding="utf-8")
    path.write_text("\n".join(parts), encoding="utf-8")
    return problem


def _model(name: ModelName, profile: Path) -> str:
    if name.kind != "hub":
        name = replace(name, path=Path(_relative(name.path, profile)))
    return _quoted(str(name))


def _relative(file: Path, profile: Path) -> str:
    return os.path.relpath(file.parent.resolve() / file.name, profile.parent.resolve())


def _no_samples(source: Source) -> str:
    media = list(processors_of(source))
    return _NO_SAMPLES.format(_SAMPLES[media[0] if media else None])


def _shared(source: Source, sizes: Mapping[str, int]) -> dict[str, Pin]:
    """The dimensions of several inputs, which are best said once."""
    counts = Counter(term for declared in source.inputs.values() for term in _terms(declared))
    return {term: sizes[term] for term, n in counts.items() if n > 1 and term not in source.inputs}


def _terms(declared: Declared) -> list[str]:
    return list(dict.fromkeys(term for dim in declared.dims or () for term in terms(dim)))


def _inputs(
    source: Source,
    shapes: Mapping[str, tuple[int, ...]],
    pins: Mapping[str, Pin],
    *,
    is_guess: bool = False,
) -> Iterator[str]:
    yield from _pins(source, pins)
    yield "inputs:"
    seen, left_out = pictures(source), 0
    for position, (name, declared) in enumerate(source.inputs.items()):
        dims = declared.dims or ()
        told = f"[{', '.join('?' if dim is None else printable(dim) for dim in dims)}]"
        is_settled = all(isinstance(worked_out(dim, pins), int) for dim in dims)
        must_say = is_guess and name in shapes and not is_settled
        if position >= _MOST_LISTED and not must_say:
            left_out += 1
        elif declared.sequence or declared.dims is None:
            yield f"  # {_quoted(name)} takes its rank or length from the samples."
        elif dims and name not in pins:
            shape = shapes.get(name, ())
            if must_say:
                options = [f"    shape: {list(shape)}   # a guess at {told}: set your own"]
            elif shape and all(shape) and (shape == dims or not is_guess):
                options = [f"    shape: {list(shape)}"]
            else:
                options = []
            if name in seen and (shape or dims)[1] == 3:
                options += [] if processors_of(source) else [_NORMALIZATION]
                options.append(_PICTURE)
            remark = "" if shape == dims or must_say else f"   # {declared.dtype} {told}"
            yield from (f"  {_quoted(name)}:{remark}", *options)
    if left_out:
        yield f"  # and {left_out} more: `edgeproof inspect` lists them."


def _pins(source: Source, pins: Mapping[str, Pin]) -> Iterator[str]:
    scalars = {name: 1 for name, x in source.inputs.items() if x.dims == () and name not in pins}
    if pins:
        yield "pins:   # guesses: set what you deploy with"
        yield from (f"  {_quoted(name)}: {json.dumps(value)}" for name, value in pins.items())
    if scalars:
        yield "# An input that never changes, such as a sample rate, is best made a constant."
        listed = [f"{_quoted(name)}: 1" for name in scalars]
        yield from (f"  # {x}" for x in listed) if pins else [f"# pins: {{{', '.join(listed)}}}"]
    if pins or scalars:
        yield ""


def _quoted(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_./][\w./-]*(:[\w./@-]+)?", text) and text.lower() not in (
        "null",
        "true",
        "false",
    ):
        return text
    return printable(json.dumps(text, ensure_ascii=False))
