"""Forms that the delegate accepts but miscomputes when they are written plainly."""

import numpy as np
import pytest

RNG = np.random.default_rng(0)


def positive(*shape):
    return np.float32(RNG.uniform(0.5, 2, shape))


def tensors(weights=None, **inputs):
    return {"weights": weights or {}, **inputs}


HAZARDS = {
    "normalized_rgb_into_conv": (
        "s = Sub(x, mean) d = Div(s, std) y = Conv(d, w)",
        tensors({"mean": (3, 1, 1), "std": positive(3, 1, 1), "w": (4, 3, 1, 1)}, x=(1, 3, 4, 5)),
    ),
    "log_into_product": (
        "l = Log(x) t = Tanh(l) m = Mul(t, l) y = MatMul(m, w)",
        tensors({"w": (5, 4)}, x=positive(2, 5)),
    ),
    "quotient_into_sum": (
        "d = Div(x, z) y = ReduceSum(d, axes)",
        tensors({"axes": [-1]}, x=(3, 6), z=positive(3, 6)),
    ),
    "inverse_root_into_batched_product": (
        "s = Sqrt(x) r = Reciprocal(s) y = MatMul(r, z)",
        tensors(x=positive(2, 3, 5), z=(2, 5, 3)),
    ),
    "remainder_into_mean": (
        "r = Mod<fmod=1>(x, z) y = ReduceMean(r, axes)",
        tensors({"axes": [1]}, x=positive(2, 7), z=positive(2, 7)),
    ),
    "arg_max_of_negatives": ("y = ArgMax<axis=-1>(x)", tensors(x=-positive(3, 5))),
    "top_k_in_the_last_group": (
        "y, y1 = TopK(x, k)",
        tensors({"k": [2]}, x=np.float32([[1, 2, 3, 4, 5, 6]])),
    ),
    "constant_of_the_same_low_rank": ("y = Mul(x, c)", tensors({"c": (6, 7)}, x=(6, 7))),
    "constant_of_a_larger_batch": ("y = Add(x, c)", tensors({"c": (2, 1, 4, 1)}, x=(3, 1, 5))),
    "integer_constant_of_a_lower_rank": (
        "y = Add(x, c)",
        tensors({"c": np.int32([1, 2, 3])}, x=np.int32([[1, 2, 3], [4, 5, 6]])),
    ),
    "integer_constant_that_comes_first": (
        "y = Sub(c, x) y1 = Less(c, x) y2 = Div(c, x) y3 = Mod(c, x)",
        tensors({"c": np.int32([9, 2, 30])}, x=np.int32([[1, 2, 3], [4, 5, 6]])),
    ),
    "power_of_a_constant": ("y = Pow(c, x)", tensors({"c": 3.0}, x=(2, 5))),
    "integer_that_float32_cannot_hold": (
        "y = Add(x, c) y1 = Equal(c, x)",
        tensors({"c": np.int32(2**24 + 1)}, x=np.int32([-4, 2**24, 2**24 + 1])),
    ),
    "transposed_same_on_an_odd_size": (
        "t = ConvTranspose<strides=[2,2], pads=[0,0,1,1]>(x, w) y = Relu(t)",
        tensors({"w": (2, 3, 3, 3)}, x=(1, 2, 5, 5)),
    ),
    "zero_pad_into_max_pool": (
        "c = Conv(x, w) p = Pad(c, pads) y = MaxPool<kernel_shape=[2,2]>(p)",
        tensors({"w": -positive(2, 2, 1, 1), "pads": [0, 0, 1, 1] * 2}, x=positive(1, 2, 3, 3)),
    ),
    "pad_into_average_pool": (
        "y = AveragePool<kernel_shape=[3,3], pads=[2,0,0,1], count_include_pad=1>(x)",
        tensors(x=(1, 2, 4, 5)),
    ),
    "filled_pad_into_conv": (
        "c = Conv(x, w) p = Pad(c, pads, fill) y = Conv(p, w)",
        tensors({"w": (2, 2, 2, 2), "pads": [0, 0, 1, 1] * 2, "fill": 3.0}, x=(1, 2, 4, 5)),
    ),
    "sum_into_extremes": (
        "a = Add(z, x) y = ReduceMax(a, axes) b = Add(x, z) y1 = ReduceMin(b, axes)",
        tensors({"axes": [3]}, x=positive(1, 2, 3, 4), z=-3 * positive(1, 2, 3, 4)),
    ),
    "pad_of_the_batch_and_the_width": (
        "y = Pad(x, pads, fill)",
        tensors({"pads": [1, 0, 1, 0, 0, 0, 2, 0], "fill": 1.5}, x=(2, 3, 3, 2)),
    ),
    "pad_of_a_batch_of_one": (
        "y = Pad(x, pads, fill) y1 = Pad(x, batch)",
        tensors(
            {"pads": [1, 0, 1, 0, 2, 0, 0, 1], "batch": [0, 0, 0, 0, 1, 0, 0, 0], "fill": -2.0},
            x=(1, 2, 4, 3),
        ),
    ),
    "pad_at_rank_3": ("y = Pad(x, pads)", tensors({"pads": [0, 1, 0, 0, 0, 2]}, x=(2, 3, 4))),
    "output_that_is_read": (
        "y = MatMul(x, w) y1 = Add(y, c)",
        tensors({"w": (4, 8), "c": (8,)}, x=(1, 1, 2, 4)),
    ),
    "input_that_is_an_output": ("y = Identity(x) y1 = Relu(x)", tensors(x=(1, 2, 3, 4))),
    "reversed_exclusive_sum": (
        "y = CumSum<exclusive=1, reverse=1>(x, axis)",
        tensors({"axis": -1}, x=(3, 5)),
    ),
    "whole_powers_of_negatives": (
        "y = Pow(x, five) y1 = Pow(x, minus_one) y2 = Pow(x, e)",
        tensors({"five": 5.0, "minus_one": -1.0}, x=-positive(4), e=[0.0, 2.0, 3.0, -3.0]),
    ),
    "product_with_run_time_weights": (
        "y = Gemm(x, w, b)",
        tensors({"b": (3,)}, x=(2, 4), w=(4, 3)),
    ),
    "padded_integers": ("y = Pad(x, pads)", tensors({"pads": [1, 0, 0, 2]}, x=[[1, 2], [3, 4]])),
    "infinite_pad": (
        "y = Pad(x, pads, fill)",
        tensors({"pads": [1, 0, 0, 2], "fill": -np.inf}, x=(2, 3)),
    ),
    "reversed_last_axis": (
        "y = Slice(x, last, before, last, last)",
        tensors({"last": [-1], "before": [-9]}, x=(2, 6)),
    ),
    "slopes_outside_zero_to_one": (
        "y = LeakyRelu<alpha=1.5>(x) y1 = LeakyRelu<alpha=-0.5>(x)",
        tensors(x=(2, 6)),
    ),
    "softmax_that_starts_with_infinities": (
        "s = Add(x, mask) y = Softmax(s)",
        tensors(x=(2, 7), mask=[-np.inf] * 5 + [0.0] * 2),
    ),
    "one_tensor_on_both_sides": ("y = MatMul(x, x) y1 = Sub(x, x)", tensors(x=(1, 2, 4, 4))),
    "logic_with_a_constant": (
        "a = And(true, x) y = Or(a, false)",
        tensors({"true": True, "false": False}, x=[True, False]),
    ),
    "one_channel_widened_after_a_product": (
        "p = MatMul(x, w) y = Mul(p, c) q = MatMul(x, v) y1 = Add(q, c)",
        tensors({"w": (4, 1), "v": (4, 1), "c": (3,)}, x=(1, 1, 2, 4)),
    ),
    "one_channel_widened_before_a_product": (
        "m = Mul(x, c) y = MatMul(m, w)",
        tensors({"c": (2,), "w": (2, 2)}, x=(1, 2, 3, 1)),
    ),
    "pad_of_channels_into_a_broadcast_sum": (
        "p = Pad(x, pads) y = Add(p, z)",
        tensors({"pads": [0] * 7 + [1]}, x=(1, 2, 3, 4), z=(1,)),
    ),
    "quotient_of_one_row_into_a_product": (
        "r = Reciprocal(x) y = MatMul(r, w) y1 = Softmax(r)",
        tensors({"w": (5, 3)}, x=positive(1, 5)),
    ),
    "scalar_result": ("y = ReduceSum<keepdims=0>(x)", tensors(x=(2, 3))),
    "depthwise_multiplier_of_one_tap": (
        "y = Conv<group=6>(x, w)",
        tensors({"w": (18, 1, 1, 1)}, x=(1, 6, 3, 3)),
    ),
    "run_time_bias": ("y = Conv(x, w, b)", tensors({"w": (3, 2, 1, 1)}, x=(1, 2, 3, 3), b=(3,))),
    "run_time_groups": ("y = Conv<group=2>(x, w)", tensors(x=(1, 8, 4, 4), w=(8, 4, 3, 3))),
    "run_time_depthwise": ("y = Conv<group=6>(x, w)", tensors(x=(1, 6, 4, 4), w=(6, 1, 3, 3))),
}


@pytest.mark.parametrize(("body", "given"), HAZARDS.values(), ids=HAZARDS)
def test_the_delegate_computes_it_rightly(convert, gpu_runner, body, given):
    convert(body, given).check(gpu_runner)
