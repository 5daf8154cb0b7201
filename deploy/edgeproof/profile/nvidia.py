"""What profiles say about NVIDIA devices and engine builds."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from edgeproof.profile.base import OneOrMore, ProfilePath, Section

IoFormat = Annotated[
    str, Field(pattern=r"^(fp32|fp16|int8):(chw(2|4|16|32)?|hwc8?|dla_linear|dla_hwc4)$")
]


class TensorRt(Section):
    """The device's TensorRT."""

    version: str = Field(default="10.3", pattern=r"^\d+(\.\d+)*$")
    """The version to convert for."""
    opset: int = Field(default=17, ge=17)
    """The ONNX opset to write for it."""
    dla_cores: NonNegativeInt = 0
    gpu: str = ""
    """Part of the name that the GPU must have, so that no other is measured in its place."""
    runtime: Literal["tensorrt", "tensorrt-rtx", "onnxruntime-cuda", "onnxruntime-tensorrt"] = (
        "tensorrt"
    )
    """What runs the model on a local GPU."""

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")))

    @property
    def typed_graph(self) -> bool:
        """Whether precision comes from types in the graph, and not from builder flags."""
        return self.release >= (11,) or self.runtime != "tensorrt"


class Ssh(Section):
    """How to reach a Jetson. What is left out comes from your ssh configuration."""

    host: str = Field(pattern=r"^[^-\s]\S*$")
    """A name, an alias or `user@name`."""
    port: int | None = Field(default=None, ge=1, le=65535)
    config: ProfilePath | None = None
    """An ssh configuration file to use in place of `~/.ssh/config`."""
    trtexec: str | None = None
    """By default, the one in /usr/src/tensorrt/bin, or else on the board's PATH."""
    folder: str = "/tmp"
    """Where on the board each run makes, and then removes, a folder of its own."""
    timeout_s: PositiveFloat = 3600
    """The longest that one build or run may take."""


class Engine(Section):
    """How to build the engine."""

    dla_core: NonNegativeInt = 0
    gpu_fallback: bool = True
    """dla: let the GPU run what the DLA cannot. Without it, such a model fails to build."""
    workspace_mib: PositiveInt | None = None
    """The scratch memory that a layer may use. By default, all of the device's."""
    input_format: IoFormat | None = None
    """The type and layout of the engine's floating-point inputs, such as `int8:dla_hwc4`."""
    output_format: IoFormat | None = None
    """The same for its outputs, such as `fp16:chw16`."""
    plugins: OneOrMore[ProfilePath] = ()
    """The libraries, on this machine, that hold the model's plugins. A board is sent copies."""
    cuda_graph: bool = False
    """Time the engine as a CUDA graph, for an app that launches it so."""
    both_dla_cores: bool = False
    """dla: also time it while the other core runs it too."""
