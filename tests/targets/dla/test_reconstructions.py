"""What the DLA lacks is rebuilt exactly, and wholly on the DLA."""

import numpy as np
import pytest

from edgeproof.profile.dla import Dla
from tests.support.models import run_ort, tiny_model
from tests.support.nvidia.rtx import assert_builds
from tests.targets.dla.converting import ORIN, checked, convert

END = 2**63 - 1
PICTURE = (2, 3, 10, 14)
DLA_OPERATORS = {
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "Softmax"),
    *("Add", "Sub", "Mul", "Max", "Relu", "PRelu", "Clip", "Sigmoid", "Tanh"),
    *("Slice", "Concat", "Reshape", "Transpose", "BatchNormalization"),
}


def pool(name, shape=PICTURE, **attrs):
    return f"y = {name}<{', '.join(f'{k}={v}' for k, v in attrs.items())}>(x)", {}, shape


def resize(attrs, scales=None, sizes=None):
    if scales:
        return f"y = Resize<{attrs}>(x, , s)", {"s": [1.0, 1.0, *scales]}, PICTURE
    return f"y = Resize<{attrs}>(x, , , s)", {"s": [2, 3, *sizes]}, PICTURE


def sliced(starts, ends, axes, steps, shape=PICTURE):
    return "y = Slice(x, a, b, c, d)", {"a": starts, "b": ends, "c": axes, "d": steps}, shape


CASES = {  # name: (body, weights, the shape of x)
    "gemm": ("f = Flatten(x) y = Gemm<alpha=2.0>(f, w, b)", {"w": (420, 5), "b": (5,)}, PICTURE),
    "matmul_on_width": ("y = MatMul(x, w)", {"w": (14, 5)}, PICTURE),
    "global_average": ("y = GlobalAveragePool(x)", {}, (2, 3, 56, 20)),
    "global_average_prime": ("y = GlobalAveragePool(x)", {}, (1, 3, 13, 67)),
    "global_max": ("y = GlobalMaxPool(x)", {}, (2, 3, 67, 12)),
    "over_channels": (
        "y = ReduceSum(x, a) y1 = ReduceMax(x, a) y2 = ReduceMin(x, a)",
        {"a": [1, 3]},
        PICTURE,
    ),
    "max_13": pool("MaxPool", kernel_shape=[13, 13], pads=[6] * 4),
    "max_wide_stride": pool("MaxPool", (1, 2, 50, 40), kernel_shape=[20, 11], strides=[10, 3]),
    "max_ceil": pool("MaxPool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "max_dilated": pool("MaxPool", kernel_shape=[2, 3], dilations=[2, 2]),
    "average_12": pool("AveragePool", (1, 2, 48, 36), kernel_shape=[12, 18], strides=[12, 18]),
    "average_11": pool("AveragePool", kernel_shape=[11, 3], pads=[5, 1, 5, 1]),
    "average_without_padding": pool("AveragePool", kernel_shape=[3, 3], pads=[1] * 4),
    "average_ceil": pool("AveragePool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "gates": ("y = HardSwish(x) y1 = HardSigmoid(x) s = Sigmoid(x) y2 = Mul(x, s)", {}, PICTURE),
    "gelu_tanh": ('y = Gelu<approximate="tanh">(x)', {}, PICTURE),
    "clips": (
        "y = Clip(x, a, b) y1 = Clip(x, a) y2 = Clip(x, , b)",
        {"a": -0.5, "b": 0.25},
        PICTURE,
    ),
    "arithmetic": ("n = Neg(x) m = Min(n, x) d = Div(m, k) y = Pow(d, k)", {"k": 3.0}, PICTURE),
    "sum_of_three": ("t = Relu(x) y = Sum(x, t, x) y1 = Mean(x, t)", {}, PICTURE),
    "prelu": ("y = PRelu(x, s) y1 = PRelu(x, t)", {"s": (3, 1, 1), "t": (14,)}, PICTURE),
    "deconv_padded": (
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,0], output_padding=[1,1]>(x, w, b)",
        {"w": (3, 4, 3, 3), "b": (4,)},
        PICTURE,
    ),
    "deconv_grouped": (
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], group=3>(x, w, b)",
        {"w": (3, 2, 4, 4), "b": (6,)},
        PICTURE,
    ),
    "deconv_dilated": ("y = ConvTranspose<dilations=[2,1]>(x, w)", {"w": (3, 2, 3, 2)}, PICTURE),
    "conv_dilated": (
        "y = Conv<dilations=[6,18], pads=[6,18,6,18]>(x, w)",
        {"w": (2, 3, 3, 3)},
        PICTURE,
    ),
    "patches": (
        "y = Conv<strides=[14,16]>(x, w, b)",
        {"w": (5, 3, 14, 16), "b": (5,)},
        (2, 3, 28, 48),
    ),
    "prime_stride": ("y = Conv<strides=[11], pads=[3,2]>(x, w)", {"w": (4, 2, 13)}, (1, 2, 60)),
    "long_kernel": (
        "y = Conv<pads=[20,20], group=2>(x, w, b)",
        {"w": (4, 1, 41), "b": (4,)},
        (1, 2, 51),
    ),
    "pad_zeros": ("y = Pad(x, p)", {"p": [0, 2, 1, 0, 0, 1, 3, 40]}, PICTURE),
    "pad_ones": ("y = Pad(x, p, v)", {"p": [0, 0, 1, 0, 0, 0, 3, -2], "v": 1.0}, PICTURE),
    "pad_edge": ('y = Pad<mode="edge">(x, p)', {"p": [0, 0, 2, 1, 0, 0, 0, 3]}, PICTURE),
    "shuffle_dcr": ("y = DepthToSpace<blocksize=2>(x)", {}, (2, 12, 100, 90)),
    "shuffle_crd": ('y = DepthToSpace<blocksize=3, mode="CRD">(x)', {}, (1, 18, 4, 5)),
    "shuffle_deep": ("y = DepthToSpace<blocksize=2>(x)", {}, (1, 1024, 3, 5)),
    "unshuffle": ("y = SpaceToDepth<blocksize=2>(x)", {}, PICTURE),
    "channel_shuffle": (
        "r = Reshape(x, s) t = Transpose<perm=[0,2,1,3,4]>(r) y = Reshape(t, u)",
        {"s": [1, 2, 3, 100, 90], "u": [1, 6, 100, 90]},
        (1, 6, 100, 90),
    ),
    "steps": sliced([0, 1, 2], [END] * 3, [1, 2, 3], [2, 3, 4]),
    "long_step": sliced([1], [END], [3], [17], (1, 2, 3, 60)),
    "reversed": sliced([-1], [-END], [3], [-1], (1, 2, 3, 60)),
    "concat_on_width": ("t = Relu(x) y = Concat<axis=3>(x, t)", {}, PICTURE),
    "broadcast_map": ("m = ReduceMean(x, a) y = Mul(x, m)", {"a": [1]}, PICTURE),
    "broadcast_rows": ("m = ReduceMean(x, a) y = Sub(m, x)", {"a": [3]}, (2, 3, 4, 70)),
    "broadcast_constant": ("y = Add(x, k)", {"k": (10, 1)}, PICTURE),
    "tile": ("y = Tile(x, r)", {"r": [1, 2, 3, 1]}, PICTURE),
    "resize_sizes": resize('mode="nearest"', sizes=[20, 42]),
    "resize_pytorch": resize(
        'mode="linear", coordinate_transformation_mode="pytorch_half_pixel"', [2.0, 4.0]
    ),
    "resize_corners": resize(
        'mode="linear", coordinate_transformation_mode="align_corners"', sizes=[20, 9]
    ),
    "resize_fraction": resize('mode="nearest"', [1.5, 0.5]),
    "resize_cubic": resize('mode="cubic"', [2.0, 1.0]),
    "long_vector": ("t = Relu(x) y = Mul(t, k)", {"k": (20000,)}, (20000,)),
    "long_sum": ("f = Flatten(x) y = MatMul(f, w)", {"w": (9800, 3)}, (1, 2, 70, 70)),
    "many_results": ("t = MatMul(x, w) y = Add(t, b)", {"w": (4, 30522), "b": (30522,)}, (1, 3, 4)),
    "many_rows": ("y = MatMul(x, w)", {"w": (4, 3)}, (1, 9000, 4)),
    "long_audio": (
        "t = Conv<pads=[2,2]>(x, w) y = Conv<strides=[2]>(t, v)",
        {"w": (3, 1, 5), "v": (2, 3, 2)},
        (1, 1, 16000),
    ),
    "long_slices": (
        "a, b = Split<axis=1>(x, s) y = Concat<axis=1>(b, a)",
        {"s": [6400, 2000]},
        (1, 8400, 3),
    ),
    "long_steps": sliced([1], [END], [0], [2], (20000,)),
    "long_pad": ("y = Pad(x, p)", {"p": [0, 200, 0, 400]}, (1, 16000)),
    "long_mean": ("y = ReduceMean(x, a)", {"a": [1]}, (1, 9000, 4)),
    "detector": (
        """a = Conv(x, w) r = Reshape(a, s) p = Transpose<perm=[0,1,3,4,2]>(r) q = Sigmoid(p)
        c, o = Split<axis=4>(q, n) g = Add(c, k) j = Concat<axis=4>(g, o) f = Reshape(j, u)
        y = Concat<axis=1>(f, f)""",
        {
            "w": (18, 2, 1, 1),
            "s": [1, 3, 6, 96, 96],
            "n": [2, 4],
            "k": (96, 96, 2),
            "u": [1, -1, 6],
        },
        (1, 2, 96, 96),
    ),
}


@pytest.mark.parametrize(("body", "weights", "shape"), CASES.values(), ids=CASES)
def test_it_is_exact_and_wholly_on_the_dla(body, weights, shape, tmp_path):
    converted = checked(*tiny_model(body, weights=weights, x=shape), tmp_path)
    assert converted.on_gpu == []
    assert converted.artifact.placement.partitions == 1
    assert set(converted.operators) <= DLA_OPERATORS
    assert all(len(s) == 4 and max(s) <= 8192 for s in converted.shapes.values())


FORMS = {
    "gemm": ["Conv"],
    "global_average": ["AveragePool", "AveragePool"],
    "max_13": ["MaxPool", "MaxPool"],
    "deconv_padded": ["ConvTranspose", "Slice"],
    "shuffle_dcr": ["ConvTranspose"],
    "unshuffle": ["Conv"],
    "patches": ["Conv", "Conv"],
    "resize_sizes": ["Resize"],
    "resize_pytorch": ["Resize"],
}


@pytest.mark.parametrize("name", FORMS)
def test_the_common_ones_take_few_layers(name, tmp_path):
    body, weights, shape = CASES[name]
    assert convert(*tiny_model(body, weights=weights, x=shape), tmp_path).operators == FORMS[name]


@pytest.mark.parametrize("name", ["pad_zeros", "many_results", "average_11", "detector"])
def test_tensorrt_builds_them(name, tmp_path):
    body, weights, shape = CASES[name]
    assert_builds(convert(*tiny_model(body, weights=weights, x=shape), tmp_path).artifact.path)


def test_a_node_with_no_form_on_the_dla_stays_whole(tmp_path):
    body = "y = ReduceMean(x, a) t = Relu(x) y1 = Div(x, t)"
    converted = checked(*tiny_model(body, weights={"a": [0, 2]}, x=PICTURE), tmp_path)
    assert converted.on_gpu == ["ReduceMean", "Div"]


SPELLED_GELU = "d = Div(x, r) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"


@pytest.mark.parametrize("body", ["y = Gelu(x)", SPELLED_GELU])
def test_gelu_is_approximated_only_on_request_and_says_so(body, tmp_path):
    weights = {"r": 2**0.5, "one": 1.0, "half": 0.5}
    model, feeds = tiny_model(body, weights=weights, x=np.linspace(-12, 12, 999, dtype=np.float32))
    exact = checked(model, feeds, tmp_path)
    assert "Erf" in exact.on_gpu
    assert exact.artifact.notes == ()
    near = convert(model, feeds, tmp_path, approximate=("gelu",))
    assert near.on_gpu == []
    (note,) = near.artifact.notes
    assert "approximated" in note.reason
    assert 0 < np.abs(near.run(feeds)["y"] - run_ort(model, feeds)["y"]).max() < 5e-4


def test_the_device_profile_sets_the_limits(tmp_path):
    model, feeds = tiny_model("t = GlobalAveragePool(x) y = Min(t, x)", x=(1, 2, 8, 8))
    device = ORIN.model_copy(update={"dla": Dla(pool_kernel=4, confirmed=("Min",))})
    converted = checked(model, feeds, tmp_path, device=device)
    assert converted.operators == ["AveragePool", "AveragePool", "Min"]
    assert converted.on_gpu == []
