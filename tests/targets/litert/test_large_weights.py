from dataclasses import replace

import pytest

from edgeproof.targets.litert import gpu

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
    monkeypatch.setattr(gpu, "GPU", replace(gpu.GPU, buffer_bytes=16 * 64 * entry_bytes))
    body, tensors, operator = PARTED[name]
    assert convert(body, tensors, precision=precision).check(gpu_runner).operators[operator] == 3


def test_filters_that_pass_128_mib_only_once_padded_are_right_on_the_delegate(convert, gpu_runner):
    tensors = {"x": (1, 509, 7, 8), "weights": {"w": (1336, 509, 7, 7)}}
    convert("y = Conv(x, w)", tensors).check(gpu_runner)
