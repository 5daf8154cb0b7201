"""What a device profile says about its DLA. The defaults are Orin's on JetPack 6."""

from typing import Literal, get_args

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from edgeproof.profile.base import Section

Unconfirmed = Literal["Div", "Pow", "Min", "ReduceMax", "GlobalMaxPool"]


class Dla(Section):
    """The limits of the device's DLA. Each is the largest value that it takes."""

    batch: PositiveInt = 4096
    size: PositiveInt = 8192
    """Channels, height and width."""
    subgraphs: PositiveInt = 16
    memory_mib: PositiveInt = 1024
    """For the tensors inside a subgraph."""
    weights_mib: PositiveInt = 512
    """For the weights of a subgraph."""
    buffer_banks: PositiveInt = 16
    """Of 32 KiB each. They hold one kernel of a convolution, and the rows that it spans."""
    conv_kernel: PositiveInt = 32
    conv_stride: PositiveInt = 8
    conv_dilation: PositiveInt = 32
    conv_pad: NonNegativeInt = 31
    deconv_kernel: PositiveInt = 22
    """Also its stride."""
    pool_kernel: PositiveInt = 8
    pool_stride: PositiveInt = 16
    pool_pad: NonNegativeInt = 7
    clip_bound: PositiveInt = 127
    nearest_scale: PositiveInt = 32
    linear_scale: PositiveInt = 4
    softmax_length: PositiveInt = 1024
    """Where the tensor has more than one such vector for each sample."""
    lrn_sizes: tuple[PositiveInt, ...] = (3, 5, 7, 9)
    lone_reshapes: bool = False
    """Whether a Reshape is refused beside a Slice or a Concat. It always is on TensorRT 8."""
    overhead: NonNegativeFloat = 0.12
    """The share of a model's products, and of its weights, that rewrites for the DLA may add."""
    reformat_products: NonNegativeInt = 64
    """What it costs the GPU to pass an element to or from the DLA. 0 keeps every small subgraph."""
    unconfirmed: tuple[Unconfirmed, ...] = get_args(Unconfirmed)
    """Operators that only some of NVIDIA's documents list for it. They count as GPU work."""
    confirmed: tuple[Unconfirmed, ...] = ()
    """Those that you have seen on your board's DLA. They count as DLA work, and stay whole."""
    avoid: tuple[str, ...] = ()
    """ONNX operators that your board's DLA turns down or gets wrong."""
