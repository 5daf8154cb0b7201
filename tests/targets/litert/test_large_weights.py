from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from edgeproof.targets.litert import gpu
from edgeproof.targets.litert.gpu import devices

# name: (body, tensors, the operator that there are three of)
PARTED = {
    "table": ("y = Gather(w, x)", {"x": [[3, 64, -1]], "weights": {"w": (150, 14)}}, "GATHER"),
    "matrix": (
        "t = Gemm<transB=1>(x, w, b) y = Relu(t)",
        {"x": (2, 14), "weights": {"w": (150, 14), "b": (150,)}},
        "FULLY_CONNECTED",
    ),
    "filters": (
        "y = Conv(x, w, b)",
        {"x": (1, 3, 5, 5), "weights": {"w": (150, 3, 2, 2), "b": (150,)}},
        "CONV_2D",
    ),
}


@pytest.mark.parametrize(("precision", "entry_bytes"), [("fp32", 4), ("fp16", 2)])
@pytest.mark.parametrize("name", PARTED)
def test_a_weight_past_the_limit_is_cut_by_result_channel(
    convert, gpu_runner, monkeypatch, name, precision, entry_bytes
):
    monkeypatch.setattr(devices, "GPU", replace(gpu.GPU, buffer_bytes=16 * 64 * entry_bytes))
    body, tensors, operator = PARTED[name]
    assert convert(body, tensors, precision=precision).check(gpu_runner).operators[operator] == 3


def test_filters_that_pass_128_mib_only_once_padded_are_right_on_the_delegate(convert, gpu_runner):
    tensors = {"x": (1, 509, 7, 8), "weights": {"w": (1336, 509, 7, 7)}}
    convert("y = Conv(x, w)", tensors).check(gpu_runner)


STRIPS = {
    "picture": (
        "a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) b = Conv<pads=[2,2,2,2], dilations=[2,2]>(r, v)"
        " s = Add(a, b) p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(s)"
        ' e = Resize<coordinate_transformation_mode="asymmetric",'
        ' nearest_mode="floor">(p, "", twice)'
        " c = Concat<axis=1>(e, r) y = Conv<strides=[3,3]>(c, u)",
        {
            "x": (1, 3, 22, 10),
            "weights": {
                "w": (8, 3, 3, 3),
                "v": (8, 8, 3, 3),
                "u": (2, 16, 2, 2),
                "twice": [1.0, 1.0, 2.0, 2.0],
            },
        },
    ),
    "attention": (
        "t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)",
        {"x": (2, 40, 4)},
    ),
}


@pytest.mark.parametrize(("body", "tensors"), STRIPS.values(), ids=STRIPS)
def test_an_activation_past_the_limit_is_never_made_whole(
    convert, gpu_runner, monkeypatch, body, tensors
):
    monkeypatch.setattr(devices, "GPU", replace(gpu.GPU, buffer_bytes=4 * 1000))
    converted = convert(body, tensors).check(gpu_runner)
    made = Interpreter(str(converted.artifact.path)).get_tensor_details()
    assert max(np.prod(tensor["shape"]) for tensor in made) <= 1000
    assert converted.artifact.cost.after.products == converted.artifact.cost.before.products
