"""The checker, on graphs that were not rewritten."""

import numpy as np
import pytest

from edgeproof.errors import InputError
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.placement import predict, verdicts
from tests.support.models import prepared, tiny_model
from tests.targets.dla.converting import checked, convert

PICTURE = (2, 4, 40, 40)
ORIN = Dla()


def placed(body, weights, shape, folder, dla=ORIN):
    graph, _ = prepared(*tiny_model(body, weights=weights, x=shape), folder)
    return predict(graph, dla)


def conv(attrs="group=1", kernel=3, name="Conv"):
    return f"y = {name}<{attrs}>(x, w)", {"w": (4, 4, kernel, kernel)}, PICTURE


def resize(mode, scale):
    return f'y = Resize<mode="{mode}">(x, , s)', {"s": [1.0, 1.0, 1.0, scale]}, PICTURE


def plain(call, shape=PICTURE, **weights):
    return f"y = {call}", weights, shape


LIMITS = {  # what the reason says: (the last that the DLA takes, the first that it does not)
    "kernel is 33": (conv(kernel=32), conv(kernel=33)),
    "stride is 9": (conv("strides=[8,8]"), conv("strides=[1,9]")),
    "dilation is 33": (conv("dilations=[32,1]", 2), conv("dilations=[33,1]", 2)),
    "padding is 3": (conv("pads=[2,2,2,2]"), conv("pads=[3,3,3,3], dilations=[3,3]")),
    "17 banks": (
        ("y = Conv(x, w)", {"w": (1, 64, 3, 1)}, (1, 64, 3, 1280)),
        ("y = Conv(x, w)", {"w": (1, 64, 3, 1)}, (1, 64, 3, 1281)),
    ),
    "kernel is 23": (conv(kernel=22, name="ConvTranspose"), conv(kernel=23, name="ConvTranspose")),
    "padding is 1": (conv(name="ConvTranspose"), conv("pads=[0,0,0,1]", name="ConvTranspose")),
    "window is 9": (
        plain("MaxPool<kernel_shape=[8,8]>(x)"),
        plain("MaxPool<kernel_shape=[8,9]>(x)"),
    ),
    "leaves out the padding": (
        plain("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"),
        plain("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    ),
    "clips to": (plain("Clip(x, a, b)", a=0.0, b=127.0), plain("Clip(x, a, b)", a=0.0, b=128.0)),
    "broadcasts": (plain("Max(x, k)", k=(4, 1, 1)), plain("Max(x, k)", k=(40,))),
    "past 65504": (plain("Add(x, k)", k=-1e4), plain("Add(x, k)", k=-1e9)),
    "lower rank": (plain("PRelu(x, k)", k=(1, 4, 1, 1)), plain("PRelu(x, k)", k=(4, 1, 1))),
    "by channel": (plain("Concat<axis=-3>(x, x)"), plain("Concat<axis=2>(x, x)")),
    "scale is 33": (resize("nearest", 32.0), resize("nearest", 33.0)),
    "scale is 5": (resize("linear", 4.0), resize("linear", 5.0)),
    "whole scales": (resize("linear", 2.0), resize("linear", 1.5)),
    "length is 1025": (plain("Softmax(x)", (1, 1, 1, 8192)), plain("Softmax(x)", (1, 2, 1, 1025))),
    "batch axis": (plain("Transpose<perm=[0,3,1,2]>(x)"), plain("Transpose<perm=[1,0,2,3]>(x)")),
    "steps by 2": (
        plain("Slice(x, a, b, a)", a=[2], b=[9]),
        plain("Slice(x, a, b, a, a)", a=[2], b=[9]),
    ),
    "size is 11": (plain("LRN<size=9>(x)"), plain("LRN<size=11>(x)")),
    "axis is 8193": (plain("Relu(x)", (1, 1, 1, 8192)), plain("Relu(x)", (1, 1, 1, 8193))),
    "batch is 4097": (plain("Relu(x)", (4096, 1, 1, 1)), plain("Relu(x)", (4097, 1, 1, 1))),
    "rank 3": (plain("Relu(x)"), plain("Relu(x)", (1, 4, 5))),
    "int64": (plain("Abs(x)"), plain("Abs(x)", np.ones((1, 2, 3, 4), np.int64))),
    "no Exp": (plain("Tanh(x)"), plain("Exp(x)")),
}


@pytest.mark.parametrize("reason", LIMITS)
def test_each_limit_lies_where_the_documents_put_it(reason, tmp_path):
    (taken,), (refused,) = (placed(*case, tmp_path).nodes for case in LIMITS[reason])
    assert taken.accelerated
    assert not refused.accelerated
    assert reason in refused.reason
    assert refused.remedy


ON_ORIN = {  # Each kind of verdict that an AGX Orin with TensorRT 10.3 gave for ResNet and DETR.
    "conv": (conv("pads=[1,1,1,1]"), "dla"),
    "pool": (plain("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"), "dla"),
    "residual": (plain("Add(x, x)"), "dla"),
    "scaled_queries": (plain("Mul(x, k)", (1, 8, 32, 50), k=0.4), "dla"),
    "attention_softmax": (plain("Softmax(x)", (1, 2, 10, 850)), "dla"),
    "gemm": (plain("Gemm<transB=1>(x, w, b)", (10, 16), w=(4, 16), b=(4,)), "between reshapes"),
    "add_of_tokens": (plain("Add(x, x)", (1, 10, 16)), "between reshapes"),
    "relu_of_rows": (plain("Relu(x)", (10, 16)), "between reshapes"),
    "sigmoid_of_boxes": (plain("Sigmoid(x)", (1, 10, 4)), "between reshapes"),
    "flatten": (plain("Flatten(x)", (1, 8, 1, 1)), "gpu"),
    "global_average": (plain("GlobalAveragePool(x)"), "gpu"),
    "is_nan": (plain("IsNaN(x)"), "gpu"),
    "where": (("n = IsNaN(x) y = Where(n, k, x)", {"k": 0.0}, PICTURE), "gpu"),
    "layer_norm": (plain("LayerNormalization(x, g, g)", (1, 10, 16), g=(16,)), "gpu"),
    "two_activations": (plain("MatMul(x, x)"), "gpu"),
    "reshape_to_heads": (plain("Reshape(x, s)", (10, 16), s=[1, 10, 2, 8]), "gpu"),
    "transpose_of_tokens": (plain("Transpose<perm=[0,2,1]>(x)", (1, 16, 10)), "gpu"),
    "transpose_after_reshape": (
        ("r = Reshape(x, s) y = Transpose<perm=[0,2,1,3]>(r)", {"s": [1, 10, 2, 8]}, (10, 16)),
        "gpu",
    ),
}


@pytest.mark.parametrize(("case", "recorded"), ON_ORIN.values(), ids=ON_ORIN)
def test_the_verdicts_are_those_of_a_real_orin(case, recorded, tmp_path):
    graph, _ = prepared(*tiny_model(case[0], weights=case[1], x=case[2]), tmp_path)
    why = verdicts(graph, ORIN)[graph.nodes[-1]]
    assert ("dla" if not why else "between reshapes" if why.wrapped else "gpu") == recorded


def test_a_profile_can_confirm_what_only_some_documents_list(tmp_path):
    case = plain("Div(x, x)")
    (doubted,) = placed(*case, tmp_path, Dla(unconfirmed=("Div",))).nodes
    assert not doubted.accelerated
    assert "confirmed: [Div]" in doubted.remedy
    assert placed(*case, tmp_path, Dla(confirmed=("Div",))).fallback_nodes == 0


def test_a_transpose_goes_to_the_gpu_with_the_reshape_beside_it(tmp_path):
    body = "t = Transpose<perm=[0,2,1,3]>(x) y = Reshape(t, s)"
    assert placed(body, {"s": [2, 40, -1]}, PICTURE, tmp_path).fallback_nodes == 2


SPLITS = {
    "e = Exp(x) a = Relu(e) y = Tanh(a)": 1,
    "a = Relu(x) e = Exp(a) y = Tanh(e)": 2,
    "a = Relu(x) e = Exp(a) y = Add(a, e)": 2,
    "e = Exp(x) y = Relu(e) y1 = Tanh(x)": 1,
    "y = Exp(x)": 0,
}


@pytest.mark.parametrize("body", SPLITS)
def test_subgraphs_end_where_data_leaves_the_dla_and_returns(body, tmp_path):
    assert placed(body, {}, PICTURE, tmp_path).partitions == SPLITS[body]


@pytest.mark.parametrize(("count", "on_dla"), [(16, 17), (17, 2)])
def test_past_16_subgraphs_only_large_ones_are_sure_of_the_dla(count, on_dla, tmp_path):
    steps = (f"a{i} = Tanh(v{i}) v{i + 1} = Sin(a{i})" for i in range(1, count))
    body = f"v1 = Sin(x) {' '.join(steps)} t = Relu(v{count}) y = Sigmoid(t)"
    placement = placed(body, {}, PICTURE, tmp_path)
    assert placement.partitions == count
    assert sum(node.accelerated for node in placement.nodes) == on_dla
    assert ("17 DLA subgraphs, a core loads 16" in placement.nodes[1].reason) == (count == 17)


def test_a_square_goes_to_float32_with_its_root_and_stays_on_the_dla_without_one(tmp_path):
    body = "a = Relu(x) s = Mul(a, a) m = ReduceMean(s, k) r = Sqrt(m) y = Div(x, r)"
    norm = checked(*tiny_model(body, weights={"k": [1, 2]}, x=(1, 4, 5, 6)), tmp_path)
    assert norm.on_gpu == ["Mul", "ReduceMean", "Sqrt", "Div"]
    assert checked(*tiny_model("y = Mul(x, x)", x=PICTURE), tmp_path).on_gpu == []


def test_what_overflows_on_the_samples_or_is_kept_high_is_gpu_work(tmp_path):
    model, feeds = tiny_model(
        "[gain] a = Mul(x, k) t = Tanh(a) [last] y = Relu(t)", weights={"k": 6e4}, x=PICTURE
    )
    measured = checked(model, feeds, tmp_path, samples=[feeds])
    assert measured.on_gpu == ["Mul", "Tanh"]
    assert [note.node for note in measured.artifact.notes] == ["gain"]
    assert checked(model, feeds, tmp_path, keep_high=("last",)).on_gpu == ["Relu"]


@pytest.mark.parametrize("is_constant", [True, False])
def test_an_infinite_mask_is_not_put_through_a_one_hot_convolution(is_constant, tmp_path):
    body = "a = Add(x, m) s = DepthToSpace<blocksize=2>(a) t = Sigmoid(s) y = Relu(t)"
    mask = {"m": np.where(np.arange(8) % 3, 0, -np.inf).astype(np.float32).reshape(8, 1, 1)}
    weights, inputs = (mask, {}) if is_constant else ({}, mask)
    model, feeds = tiny_model(body, weights=weights, x=(1, 8, 3, 5), **inputs)
    converted = checked(model, feeds, tmp_path, samples=[feeds])
    assert converted.on_gpu[0] == "Add"
    assert "Relu" not in converted.on_gpu


def test_the_dlas_approximate_softmax_is_reported(tmp_path):
    many = convert(*tiny_model("[scores] y = Softmax(x)", x=(3, 5)), tmp_path)
    assert [note.node for note in many.artifact.notes] == ["scores"]
    assert convert(*tiny_model("y = Softmax(x)", x=(1, 5)), tmp_path).artifact.notes == ()


def test_fp32_is_refused(tmp_path):
    with pytest.raises(InputError, match="the DLA has no fp32"):
        convert(*tiny_model("y = Relu(x)", x=PICTURE), tmp_path, precision="fp32")
