"""A model profile: what to deploy, and what must hold."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt, model_validator

from edgeproof.profile.base import (
    CalibrationMethod,
    OneOrMore,
    Precision,
    ProfilePath,
    Section,
    TargetName,
    Weights,
)
from edgeproof.profile.gates import Gates
from edgeproof.profile.generation import GenerateOrFlag
from edgeproof.profile.naming import ModelPath
from edgeproof.profile.nvidia import Engine
from edgeproof.profile.ports import Input, Output

Pin = int | float | bool
MOST_SIZES = 16
Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=MOST_SIZES)]
Runs = Annotated[int, Field(gt=0, le=1_000_000)]


class Deployment(Section):
    """One entry under `targets`."""

    device: str | None = None
    """A built-in device's name, or the path of a device profile. The checks then run on it."""
    precision: Precision = "fp16"
    converted: ProfilePath | None = None
    """Another tool's .tflite file or engine, to check in place of our conversion."""
    gates: Gates = Gates()
    calibration_method: CalibrationMethod = "percentile"
    keep_high: OneOrMore[str] = ()
    """Source nodes that stay at the next higher precision."""
    weights: Weights | None = None
    """android: what weights are stored as, while the model computes in floating point."""
    int8_weights: bool = False
    """android: the same as `weights: int8`."""
    accumulate: Literal["fp16", "fp32"] = "fp16"
    """android: what the GPU adds products up in, while its values are in half precision."""
    guards: Literal["needed", "always"] = "needed"
    """android: guard against half precision where bounds and samples call for it, or always."""
    activations: Literal["int8", "int16"] = "int8"
    """android, on an NPU: what `precision: int8` rounds the values between layers to."""
    padded_nms: bool = False
    """Give NonMaxSuppression a fixed number of rows, and fill the unused ones with -1."""
    keep_io_shapes: bool = False
    """dla: restore the source's input and output shapes inside the graph."""
    approximate: OneOrMore[Literal["gelu", "elu", "softplus", "mish", "layer_norm"]] = ()
    """dla: the approximations that are allowed."""
    engine: Engine = Engine()
    warmup: Runs = 10
    """Untimed runs before the timed ones."""
    runs: Runs = 100
    """Timed runs, on the first sample."""
    sustain_s: Annotated[float, Field(gt=0, le=1800)] | None = None
    """After those, run for this many seconds with no pause, to see what heat does."""

    @property
    def weight_type(self) -> Weights | None:
        return self.weights or ("int8" if self.int8_weights else None)

    @model_validator(mode="after")
    def _one_weight_type(self) -> "Deployment":
        if self.int8_weights and self.weight_type != "int8":
            raise ValueError(f"int8_weights contradicts weights: {self.weights}. Keep one")
        return self

    @model_validator(mode="after")
    def _sustained_if_gated(self) -> "Deployment":
        if self.gates.sustained_p50_ms and not self.sustain_s:
            raise ValueError("the gate sustained_p50_ms needs sustain_s, such as sustain_s: 300")
        return self


class Cut(Section):
    """Keep only what lies between these tensors."""

    inputs: OneOrMore[str] = ()
    outputs: OneOrMore[str] = ()


class Profile(Section):
    """What to deploy, and what must hold."""

    model: ModelPath
    """net.onnx, net.pt2, net.py:build, hf:NAME, hf:NAME@REVISION or hf:FOLDER."""
    trust_remote_code: bool = False
    """Run the Python code that a Hugging Face repository brings for its model."""
    cut: Cut = Cut()
    generate: GenerateOrFlag | None = None
    """android: make tokens one at a time. The default for a Hugging Face model that can."""
    samples: ProfilePath | None = None
    """An .npz keyed by input name, or a folder of samples. The default is seeded random ones."""
    calibration: ProfilePath | None = None
    """Samples for int8 calibration, where they are to be kept apart from `samples`."""
    labels: ProfilePath | None = None
    """A CSV file of each sample's name and class, COCO's JSON, or a folder of YOLO's text files."""
    expected: ProfilePath | None = None
    """The source's outputs, where it cannot run here: an .npz, or a folder with one a sample."""
    pins: dict[str, Pin | Sizes] = {}
    """Inputs to turn into constants, and named dimensions to fix. A list gives a signature each."""
    inputs: dict[str, Input] = {}
    outputs: dict[str, Output] = {}
    targets: dict[TargetName, Deployment] = {}
