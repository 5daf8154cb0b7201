"""The operators of CNNs: right on the CPU and on the real delegate, in few operators."""

import numpy as np
import pytest

from tests.support.models import assert_same, run_ort

LARGEST = np.iinfo(np.int64).max
PICTURE = (1, 6, 9, 10)
LAST = {"inputs": {"x": {"channels_last": True}}, "outputs": {"y": {"channels_last": True}}}


def tensors(x=PICTURE, **weights):
    return {"x": x, "weights": weights}


def resize(attributes, *scales, x=PICTURE):
    return f"y = Resize<{attributes}>(x, , s)", tensors(x, s=[1.0, 1.0, *scales])


# name: (body, tensors, the operators between channels-last ports)
EXACT = {
    "conv_same": ("y = Conv<pads=[1,1,1,1]>(x, w)", tensors(w=(5, 6, 3, 3)), "CONV_2D"),
    "conv_uneven_pads": (
        "y = Conv<pads=[2,0,1,1], strides=[2,1]>(x, w, b)",
        tensors(w=(5, 6, 3, 2), b=(5,)),
        "PAD CONV_2D",
    ),
    "conv_after_pad": (
        "t = Pad(x, p) y = Conv<strides=[2,2]>(t, w)",
        tensors((1, 3, 8, 6), p=[0, 0, 0, 0, 0, 0, 1, 1], w=(4, 3, 3, 3)),
        "CONV_2D",
    ),
    "conv_grouped": (
        "y = Conv<group=2, dilations=[2,1]>(x, w)",
        tensors(w=(4, 3, 3, 3)),
        "CONV_2D",
    ),
    "depthwise": ("y = Conv<group=6>(x, w)", tensors(w=(12, 1, 3, 3)), "DEPTHWISE_CONV_2D"),
    "conv_norm_relu": (
        "c = Conv(x, w) n = BatchNormalization(c, s, b, m, v) y = Relu(n)",
        tensors(w=(2, 6, 1, 1), s=(2,), b=(2,), m=(2,), v=[0.5, 2.0]),
        "CONV_2D",
    ),
    "residual_relu6": (
        "c = Conv(x, w) t = Add(c, x) y = Clip(t, low, high)",
        tensors(w=(6, 6, 1, 1), low=0.0, high=6.0),
        "CONV_2D ADD",
    ),
    "transposed": (
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w, b)",
        tensors((1, 6, 4, 6), w=(6, 3, 4, 4), b=(3,)),
        "TRANSPOSE_CONV",
    ),
    "max_pool_ceil": (
        "y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)",
        tensors(),
        "MAX_POOL_2D",
    ),
    "average_pool": (
        "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
        tensors(),
        "AVERAGE_POOL_2D",
    ),
    "average_pool_far_larger_than_the_picture": (
        "y = AveragePool<kernel_shape=[640,640], strides=[640,640], ceil_mode=1,"
        " count_include_pad=1>(x)",
        tensors(),
        "AVERAGE_POOL_2D",
    ),
    "max_pool_overhanging_one_axis": (
        "y = MaxPool<kernel_shape=[50,2], strides=[50,2], ceil_mode=1>(x)",
        tensors((1, 6, 9, 10)),
        "MAX_POOL_2D",
    ),
    "nearest": (*resize('mode="nearest"', 2.0, 3.0), "RESIZE_NEAREST_NEIGHBOR"),
    "bilinear": (*resize('mode="linear"', 2.0, 0.5), "RESIZE_BILINEAR"),
    "prelu": ("y = PRelu(x, s)", tensors(s=(6, 1, 1)), "PRELU"),
    "prelu_as_where": (
        "c = Greater(x, zero) n = Mul(s, x) y = Where(c, x, n)",
        tensors(s=(1, 6, 1, 1), zero=0.0),
        "PRELU",
    ),
    "scalar_prelu": ("y = PRelu(x, s)", tensors(s=[0.25]), "LEAKY_RELU"),
    "shuffle_dcr": ("y = DepthToSpace<blocksize=3>(x)", tensors((2, 18, 2, 3)), "DEPTH_TO_SPACE"),
    "shuffle_crd_after_conv": (
        'c = Conv(x, w, b) r = Tanh(c) y = DepthToSpace<blocksize=2, mode="CRD">(r)',
        tensors(w=(12, 6, 1, 1), b=(12,)),
        "CONV_2D TANH DEPTH_TO_SPACE",
    ),
    "shuffle_at_rank_6": (
        "c = Conv(x, w) r = Reshape(c, a) t = Transpose<perm=[0,1,4,2,5,3]>(r) y = Reshape(t, z)",
        tensors(w=(12, 6, 1, 1), a=[1, 3, 2, 2, 9, 10], z=[1, 3, 18, 20]),
        "CONV_2D DEPTH_TO_SPACE",
    ),
    "unshuffle_before_conv": (
        "r = Reshape(x, a) t = Transpose<perm=[0,1,3,5,2,4]>(r) u = Reshape(t, z) y = Conv(u, w)",
        tensors((1, 3, 4, 6), a=[1, 3, 2, 2, 3, 2], z=[1, 12, 2, 3], w=(5, 12, 1, 1)),
        "SPACE_TO_DEPTH CONV_2D",
    ),
    "windows": (
        "r = Reshape(x, a) t = Transpose<perm=[0,2,4,3,5,1]>(r) u = Reshape(t, z)"
        " y = Transpose<perm=[0,3,1,2]>(u)",
        tensors((1, 5, 6, 9), a=[1, 5, 2, 3, 3, 3], z=[1, 6, 9, 5]),
        "RESHAPE DEPTH_TO_SPACE",
    ),
    "channel_shuffle": (
        "r = Reshape(x, a) t = Transpose<perm=[0,2,1,3,4]>(r) u = Reshape(t, z) y = Conv(u, w)",
        tensors(a=[1, 2, 3, 9, 10], z=list(PICTURE), w=(5, 6, 1, 1)),
        "CONV_2D",
    ),
    "stepped_slices": (
        "t = Slice(x, start, end, rows, step) y = Slice(t, back, end, columns, step)",
        tensors(start=[1], back=[-7], end=[LARGEST], rows=[2], columns=[-1], step=[2]),
        "STRIDED_SLICE",
    ),
    "focus_by_gather": (
        "t = Gather<axis=2>(x, rows) y = Gather<axis=3>(t, columns)",
        tensors(rows=[0, 2, 4, 6, 8], columns=[1, 3, 5, 7, 9]),
        "STRIDED_SLICE",
    ),
}


@pytest.mark.parametrize(("body", "given", "operators"), EXACT.values(), ids=EXACT)
def test_a_layer_takes_only_the_operators_that_it_needs(
    convert, gpu_runner, body, given, operators
):
    converted = convert(body, given, **LAST).check(gpu_runner)
    assert [node.operator for node in converted.artifact.placement.nodes] == operators.split()


COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
ON_THE_GPU = {
    "conv_1d": ("y = Conv<strides=[2], pads=[1,2]>(x, w)", tensors((2, 3, 9), w=(4, 3, 3))),
    "conv_same_lower": ('y = Conv<auto_pad="SAME_LOWER">(x, w)', tensors(w=(2, 6, 2, 2))),
    "transposed_output_padding": (
        "y = ConvTranspose<strides=[3,2], pads=[0,1,0,0], output_padding=[2,1]>(x, w, b)",
        tensors(w=(6, 3, 2, 3), b=(3,)),
    ),
    "transposed_grouped_dilated": (
        "y = ConvTranspose<strides=[2,2], group=3, dilations=[2,1]>(x, w)",
        tensors(w=(6, 2, 2, 3)),
    ),
    "max_pool_uneven": ("y = MaxPool<kernel_shape=[3,2], pads=[2,0,0,1]>(x)", tensors()),
    "max_pool_dilated": ("y = MaxPool<kernel_shape=[2,2], dilations=[2,3]>(x)", tensors()),
    **{
        f"average_pool_counting_pads_{counted}": (
            "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,0,1,2], ceil_mode=1,"
            f" count_include_pad={counted}>(x)",
            tensors(),
        )
        for counted in (0, 1)
    },
    **{
        f"{mode}_{coordinates}": resize(
            f'mode="{mode}", coordinate_transformation_mode="{coordinates}"', 1.7, 0.6
        )
        for mode in ("nearest", "linear")
        for coordinates in COORDINATES
    },
    "reflect_pad": ('y = Pad<mode="reflect">(x, p)', tensors(p=[0, 0, 2, 1, 0, 0, 0, 3])),
    "shuffle_crd": ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', tensors((2, 12, 2, 3))),
    "shuffle_unbatched": (
        "r = Reshape(x, a) t = Transpose<perm=[0,3,1,4,2]>(r) y = Reshape(t, z)",
        tensors((18, 2, 4), a=[2, 3, 3, 2, 4], z=[2, 6, 12]),
    ),
    "classifier": (
        "g = GlobalAveragePool(x) f = Flatten(g) l = Gemm<transB=1>(f, w, b) y = Softmax(l)",
        tensors(w=(7, 6), b=(7,)),
    ),
}


@pytest.mark.parametrize(("body", "given"), ON_THE_GPU.values(), ids=ON_THE_GPU)
def test_a_layer_stays_on_the_gpu(convert, gpu_runner, body, given):
    operators = convert(body, given).check(gpu_runner).operators
    assert not {"GATHER_ND", "GREATER", "SELECT_V2"} & set(operators)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("slope", [[0.25], [-0.5], [[0.1], [-2.0], [3.0]]])
def test_prelu_keeps_a_nan_on_the_cpu(convert, cpu_runner, slope, native):
    x = np.float32([[[-1, np.nan], [2, -3], [np.nan, 4]]])
    converted = convert("y = PRelu(x, s)", tensors(x, s=slope), litert={"native_prelu": native})
    assert_same(converted.run(cpu_runner)[0], run_ort(converted.model, converted.feeds))
    assert ("PRELU" in converted.operators) == (native and len(slope) > 1)


def test_a_uint8_picture_is_normalized_inside_the_model(convert, gpu_runner):
    pixels = np.random.default_rng(0).integers(256, size=(1, 3, 4, 5))
    mean, std = np.reshape([0.4, 0.5, 0.6], (3, 1, 1)), np.reshape([0.2, 0.3, 0.1], (3, 1, 1))
    options = {"scale": 255, "mean": mean.ravel().tolist(), "std": std.ravel().tolist()}
    converted = convert(
        "y = Conv<pads=[1,1,1,1]>(x, w)",
        tensors(np.float32((pixels / 255 - mean) / std), w=(2, 3, 3, 3)),
        inputs={"x": {"dtype": "uint8", "channels_last": True, **options}},
    ).check(gpu_runner)
    (port,) = converted.artifact.inputs
    assert (port.dtype, port.shape) == ("uint8", (1, 4, 5, 3))


def test_half_precision_halves_the_weights(convert, gpu_runner):
    body = "e = Gather(table, x) h = MatMul(e, w) y = Add(h, b)"
    given = tensors([[3, -1, 70]], table=(100, 64), w=(64, 64), b=(64,))
    single, half = (convert(body, given, precision=p).check(gpu_runner) for p in ("fp32", "fp16"))
    assert half.artifact.path.stat().st_size < 0.55 * single.artifact.path.stat().st_size
