"""A first profile for a model, which runs as it is and shows what else can be said."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.profile.model import Profile
from edgeproof.profile.reader import is_profile
from edgeproof.report.schemas import schema_text
from edgeproof.report.text import printable
from edgeproof.samples import open_samples
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.source import Declared, Source

SCHEMA = "edgeproof.schema.json"

_HEAD = """\
# yaml-language-server: $schema={schema}
# Paths are relative to this file. `edgeproof run` takes it, or the folder that holds it.
model: {model}
"""
_NO_SAMPLES = """\
# Until you name samples, the checks use seeded random ones, which prove less.
# samples: samples/   # pictures or .npz files; or one .npz keyed by input name"""
_PICTURE = """\
    # scale: 255   # the model reads (pixel / scale - mean) / std
    # mean: [0, 0, 0]
    # std: [1, 1, 1]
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
_PICTURE_SIDE, _OTHER_SIZE = 224, 32


def write_starter(model: Path, path: Path, samples: Path | None) -> None:
    if not is_profile(path):
        raise InputError(f"{path}: a profile's name ends in .yaml")
    if path.exists():
        raise InputError(f"{path} is already there\n  Give another name with --out.")
    source = load_source(model)
    shapes = open_samples(source, Profile(model=model, samples=samples)).shapes
    parts = (
        _HEAD.format(schema=SCHEMA, model=_relative(model, path)),
        f"samples: {_relative(samples, path)}" if samples else _NO_SAMPLES,
        "",
        *_inputs(source, shapes),
        "",
        _TARGETS,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(SCHEMA).write_text(schema_text("profile"), encoding="utf-8")
    path.write_text("\n".join(parts), encoding="utf-8")


def _relative(file: Path, profile: Path) -> str:
    return _quoted(os.path.relpath(file.parent.resolve() / file.name, profile.parent.resolve()))


def _inputs(source: Source, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[str]:
    scalars = [name for name, declared in source.inputs.items() if declared.dims == ()]
    if scalars:
        yield "# An input that never changes, such as a sample rate, is best made a constant."
        yield f"# pins: {{{', '.join(f'{_quoted(name)}: 1' for name in scalars)}}}\n"
    yield "inputs:"
    guessed: dict[str, int] = {}
    for name, declared in source.inputs.items():
        if name in shapes:
            declared = replace(declared, dims=shapes[name])
        if declared.sequence or declared.dims is None:
            yield f"  # {_quoted(name)} takes its rank or length from the samples."
        elif declared.dims:
            yield f"  {_quoted(name)}:"
            yield from _options(declared, guessed)


def _options(declared: Declared, guessed: dict[str, int]) -> Iterator[str]:
    dims = declared.dims or ()
    picture = (
        len(dims) == 4 and "float" in declared.dtype.name and bool({1, 3} & {dims[1], dims[3]})
    )
    shape = []
    for axis, dim in enumerate(dims):
        guess = 1 if axis == 0 else _PICTURE_SIDE if picture else _OTHER_SIZE
        if isinstance(dim, str) and dim.isidentifier():
            guess = guessed.setdefault(dim, guess)
        shape.append(dim if isinstance(dim, int) else guess)
    told = ", ".join("?" if dim is None else printable(dim) for dim in dims)
    remark = "" if tuple(shape) == dims else f"   # a guess at [{told}]: set what you deploy with"
    yield f"    shape: {shape}{remark}"
    if picture and dims[1] == 3:
        yield _PICTURE


def _quoted(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_./][\w./-]*", text) and text.lower() not in ("null", "true", "false"):
        return text
    return printable(json.dumps(text, ensure_ascii=False))
