"""Everything that decides an engine, whether the Python API builds it or trtexec does."""

from __future__ import annotations

import hashlib
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof_runners.base import Arrays, DeviceError, EnginePort, Job
from edgeproof_runners.nvidia.binding import Binding
from edgeproof_runners.nvidia.model import Model, ShapeRange, Tensor

Release = tuple[int, ...]
"""A TensorRT version, such as (10, 3, 0)."""

CALIBRATION = "calibration.cache"
ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
_TYPES = {"fp32": np.float32, "fp16": np.float16, "int8": np.int8}


@dataclass(frozen=True)
class Options:
    typed: bool = False
    """Whether the graph's own types give the precision, and not the builder's flags."""
    dla_core: int | None = None
    gpu_fallback: bool = True
    workspace_mib: int | None = None
    input_format: str | None = None
    output_format: str | None = None
    gpu: str = ""
    """Part of the name that the GPU must have."""
    plugins: tuple[Path, ...] = ()
    # The rest change no engine, so they stay out of its key.
    version: Release = field(default=(), repr=False)
    """The TensorRT that the model was converted for."""
    power_mode: str | None = field(default=None, repr=False)
    cuda_graph: bool = field(default=False, repr=False)
    both_dla_cores: bool = field(default=False, repr=False)

    def version_warnings(self, found: Release) -> tuple[str, ...]:
        wanted = self.version[:2]
        if found[: len(wanted)] == wanted:
            return ()
        profile, device = (".".join(map(str, release[:2])) for release in (wanted, found))
        return (
            f"The device has TensorRT {device}, but the model was converted for {profile}, whose "
            f'parser and limits differ. Set `tensorrt: {{version: "{device}"}}` in its profile.',
        )

    def check_gpu(self, name: str) -> None:
        if self.gpu.casefold() not in name.casefold():
            raise DeviceError(
                f'the device profile asks for a GPU named "{self.gpu}", but found "{name}". '
                "To reach a board from another machine, give the profile an `ssh` section."
            )


@dataclass(frozen=True)
class Recipe:
    model: Model = field(repr=False)
    release: Release
    options: Options
    flags: tuple[str, ...]
    """Those of FP16 and INT8 that the builder is to have."""
    calibration: str | None
    fp32_nodes: Sequence[str]
    shapes: Mapping[str, ShapeRange]
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]

    @classmethod
    def of(cls, job: Job, sample: Arrays, options: Options, release: Release) -> Recipe:
        """A dynamic input that has no range is built for the sample's shape."""
        _check_release(job, options, release)
        model = Model.read(job.model)
        calibration = None if options.typed else _calibration(job, model, release)
        flags = () if options.typed else _flags(job, model, options)
        if options.dla_core is not None and not options.gpu_fallback and not options.typed:
            # Converting at the edges is work for the GPU.
            native = "int8:chw32" if calibration else "fp16:chw16"
            options = replace(
                options,
                input_format=options.input_format or native,
                output_format=options.output_format or native,
            )
        shapes = {
            tensor.name: model.hints.shapes.get(tensor.name) or [sample[tensor.name].shape] * 3
            for tensor in model.inputs
            if not tensor.is_static
        }
        scales = _scales(calibration or "")
        return cls(
            model,
            release,
            options,
            flags,
            calibration,
            model.hints.fp32_nodes if "FP16" in flags else (),
            shapes,
            tuple(_binding(t, options.input_format, scales, release) for t in model.inputs),
            tuple(_binding(t, options.output_format, scales, release) for t in model.outputs),
        )

    @property
    def gpu_nodes(self) -> Sequence[str]:
        """Those that are kept off the DLA on purpose."""
        has_both = self.options.dla_core is not None and self.options.gpu_fallback
        return self.model.hints.gpu_nodes if has_both else ()

    @property
    def ports(self) -> tuple[EnginePort, ...]:
        return tuple(binding.described() for binding in (*self.inputs, *self.outputs))

    @property
    def profiles(self) -> list[Mapping[str, ShapeRange]]:
        """One for each signature, or else one for the whole range."""
        sized = self.model.hints.profiles.values()
        exact = [{name: [own[name]] * 3 for name in self.shapes} for own in sized]
        return [*exact] or [self.shapes] * bool(self.shapes)

    def profile_of(self, signature: str | None) -> int:
        names = list(self.model.hints.profiles)
        return names.index(signature) if signature in names else 0

    @property
    def strongly_typed(self) -> bool:
        """Whether the builder must be told to keep the graph's types. From 11 it always does."""
        return self.options.typed and self.release < (11,)

    def delivered(self, engine: Path) -> tuple[Path, ...]:
        """The engine, and the cache as it was built with: under this TensorRT's number."""
        if not self.calibration:
            return (engine,)
        cache = engine.with_name(CALIBRATION)
        cache.write_bytes(self.calibration.encode())
        return engine, cache

    def key(self, device: str) -> str:
        """Equal only for the same model, options, device and TensorRT version."""
        return hashlib.sha256(
            ascii((self.model.digest(*self.options.plugins), self, device)).encode()
        ).hexdigest()


def planned(model: Path, precision: Any, options: Options) -> Recipe:
    """For the TensorRT that the model was converted for."""
    sample = defaultdict[str, Any](lambda: np.empty(()))
    return Recipe.of(Job(model, (), model.parent, precision), sample, options, options.version)


def planned_ports(model: Path, precision: Any, options: Options) -> tuple[EnginePort, ...]:
    try:
        return planned(model, precision, options).ports
    except DeviceError:  # The build says why, on the device.
        return ()


def _check_release(job: Job, options: Options, release: Release) -> None:
    if options.typed:
        fits = release >= ((10,) if options.dla_core is None else (11,))
    else:
        fits = release < (11,) or (job.precision == "fp32" and options.dla_core is None)
    if not fits:
        version = ".".join(map(str, release[:2]))
        opset = 17 if release < (11,) else 20
        raise DeviceError(
            f"the device has TensorRT {version}, but the model was converted for "
            f"{'11, which takes' if options.typed else 'an earlier one, which does not take'} "
            "its precision from types in the graph. Put this in the device profile:\n"
            f'    tensorrt: {{version: "{version}", opset: {opset}}}'
        )


def _flags(job: Job, model: Model, options: Options) -> tuple[str, ...]:
    fp16 = job.precision != "fp32" or options.dla_core is not None
    int8 = job.precision == "int8" or model.is_quantized
    return ("FP16",) * fp16 + ("INT8",) * int8


def _calibration(job: Job, model: Model, release: Release) -> str | None:
    if job.precision != "int8" or model.is_quantized:
        return None
    path = job.model.with_name(CALIBRATION)
    if not path.exists():
        raise DeviceError(f"int8 needs {path}: without it, TensorRT would invent its scales")
    # The builder ignores a cache that bears another version's number.
    major, minor, patch = (*release, 0, 0)[:3]
    number = major * (10000 if major >= 10 else 1000) + minor * 100 + patch
    scales = path.read_text(encoding="utf-8").partition("\n")[2]
    return f"TRT-{number}-EntropyCalibration2\n{scales}"


def _scales(calibration: str) -> dict[str, float]:
    rows = (line.rpartition(": ") for line in calibration.split("\n")[1:] if line)
    return {name: struct.unpack(">f", bytes.fromhex(digits))[0] for name, _, digits in rows}


def _binding(
    tensor: Tensor, io_format: str | None, scales: Mapping[str, float], release: Release
) -> Binding:
    if io_format is None or tensor.dtype.kind != "f":
        narrowed = tensor.dtype == np.int64 and release < (10,)
        return Binding(tensor.name, np.dtype(np.int32) if narrowed else tensor.dtype, tensor.dims)
    kind, layout = io_format.split(":")
    if kind == "int8" and tensor.name not in scales:
        raise DeviceError(f'"{tensor.name}" cannot be {io_format}: it has no int8 scale')
    scale = scales[tensor.name] if kind == "int8" else None
    layout = layout if len(tensor.dims) == 4 else "chw"
    return Binding(tensor.name, np.dtype(_TYPES[kind]), tensor.dims, layout, scale)
