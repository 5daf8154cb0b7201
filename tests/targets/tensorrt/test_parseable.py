"""Each graph is one that TensorRT rejects or misreads. It must stay right, and really build."""

import numpy as np
import onnx
import pytest

from edgeproof.errors import Refusal
from tests.support.models import assert_same, run_ort, tiny_model
from tests.support.nvidia.rtx import assert_builds


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, True)


def case(body, gone=None, *, opset=21, weights=None, **inputs):
    return tiny_model(body, opset=opset, weights=weights, **inputs), gone


def contrib(body):
    model, feeds = tiny_model(body, x=(2, 3))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, feeds


U8, I8 = integers(np.uint8, 4, 6), integers(np.int8, 4, 6)
ROUND_TRIP = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
CASES = {
    "integer product": case(
        "y = MatMulInteger(a, b, z)",
        "MatMulInteger",
        a=U8,
        weights={"b": integers(np.uint8, 6, 5), "z": np.uint8(7)},
    ),
    "integer product past 2**24": case(
        "y = MatMulInteger(a, b)",
        "MatMulInteger",
        a=integers(np.uint8, 3, 2048) | 0xC1,
        b=integers(np.uint8, 2048, 5) | 0xC1,
    ),
    "dynamic quantization": case(
        "y, y1, y2 = DynamicQuantizeLinear(x)", "DynamicQuantizeLinear", x=(3, 7)
    ),
    "asymmetric int8": case(
        ROUND_TRIP, "QuantizeLinear", x=(3, 7), weights={"s": 0.01, "z": np.int8(-20)}
    ),
    "uint8 codes": case(
        ROUND_TRIP, "QuantizeLinear", x=(3, 7), weights={"s": 0.01, "z": np.uint8(0)}
    ),
    "uint8 wraps": case("s = Add(a, b) y = Max(s, a) y1 = Sub(a, b)", a=U8, b=U8[::-1].copy()),
    "int8 wraps": case("y = Mul(a, b) y1 = Neg(a)", a=I8, b=I8[::-1].copy()),
    "narrowing cast": case("n = Cast<to=3>(x) y = Cast<to=1>(n)", x=np.int32([-129, 5, 300])),
    "pixels moved": case("t = Transpose(x) y = Cast<to=1>(t)", x=U8),
    "pixels made": case("a = Abs(x) y = Cast<to=2>(a)", x=(3, 7)),
    "rectified integers": case("y = Relu(x)", "Relu", x=integers(np.int32, 9)),
    "cubic sampling": case(
        'y = GridSample<mode="cubic">(x, g)', "GridSample", x=(1, 2, 4, 5), g=(1, 3, 3, 2)
    ),
    "int16": case("y = Add(a, a)", a=integers(np.int16, 9)),
    "uint32": case("y = Add(a, a)", a=integers(np.uint32, 9)),
    "float64": case("y = Sqrt(x) y1 = Identity(x)", x=np.float64([1, 2, 3])),
    "int32 product": case("y = MatMul(a, b)", "MatMul", a=I8.astype("i4"), b=I8.T.astype("i4")),
    "integer power": case("y = Pow(x, n)", "Pow", x=I8.astype("i8"), weights={"n": 3}),
    "integer exponent": case("y = Pow(x, n)", x=(3,), n=np.int64([1, 2, 3])),
    "any": case("y = ReduceMax(x, axes)", x=I8 > 100, weights={"axes": [1]}),
    "slice of the first axes": case("y = Slice(x, a, b)", x=(4, 5), weights={"a": [1], "b": [3]}),
    "nothing reduced": case("y = ReduceSum<noop_with_empty_axes=1>(x)", "ReduceSum", x=(2, 3)),
    "ONNX Runtime's own operator": (contrib("y = com.microsoft.QuickGelu(x)"), "QuickGelu"),
    "vector times batch": case("y = MatMul(a, b)", a=(4,), b=(2, 4, 3)),
    "dilated pool": case(
        "y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", "MaxPool", x=(1, 2, 6, 7)
    ),
    "antialias": case(
        'y = Resize<mode="linear", antialias=1>(x, "", s)',
        "Resize",
        x=(1, 2, 8, 6),
        weights={"s": [1, 1, 0.5, 0.5]},
    ),
    "group norm": case(
        "y = GroupNormalization<num_groups=2>(x, s, b)",
        "GroupNormalization",
        x=(1, 4, 3, 5),
        weights={"s": (4,), "b": (4,)},
    ),
    "attention": case(
        "y = Attention(q, k, v)",
        "Attention",
        opset=23,
        q=(1, 2, 3, 4),
        k=(1, 2, 5, 4),
        v=(1, 2, 5, 4),
    ),
    "sequence": case(
        "s = SplitToSequence<axis=1>(x) y = ConcatFromSequence<axis=0>(s)",
        "SplitToSequence",
        x=(2, 3),
    ),
}


@pytest.mark.parametrize(("source", "gone"), CASES.values(), ids=CASES)
def test_it_stays_right_and_builds(source, gone, convert):
    model, feeds = source
    converted = convert(model, feeds)
    assert_same(converted.run(feeds), run_ort(model, feeds))
    assert gone not in converted.operators
    assert_builds(converted.path)


def test_a_mask_selects_through_nonzero(convert):
    model, feeds = tiny_model("y = Compress<axis=1>(x, mask)", x=(2, 3), mask=[True, False, True])
    assert_same(convert(model, feeds).run(feeds), run_ort(model, feeds))


def test_a_floored_remainder_of_floats_has_the_divisors_sign(convert):
    a, b = np.float32([[5.5, -5.5, 5.5, -5.5, 4], [2, 2, -2, -2, -2]])
    converted = convert(*tiny_model("y = Mod(a, b)", opset=28, a=a, b=b))
    assert_same(converted.run({"a": a, "b": b}), {"y": a % b})
    assert_builds(converted.path)


def test_padded_nms_has_a_fixed_number_of_rows(convert):
    boxes, scores = np.float32([[[0, 0, 1, 1]] * 3]), np.float32([[[0.1, 0.9, 0.5]]])
    weights = {"most": [2], "overlap": [0.5]}
    source = tiny_model(
        "y = NonMaxSuppression(b, s, most, overlap)", b=boxes, s=scores, weights=weights
    )
    outputs = convert(*source, target={"padded_nms": True}).run(source[1])
    assert outputs["y"].tolist() == [[0, 0, 1], [-1, -1, -1]]


def test_what_tensorrt_takes_is_left_as_it_is(convert):
    body = f"n = LayerNormalization(u, g) x = Gelu(n) {ROUND_TRIP}"
    source = tiny_model(body, u=(2, 6), weights={"g": (6,), "s": 0.1, "z": np.int8(0)})
    whole = ["LayerNormalization", "Gelu", "QuantizeLinear", "DequantizeLinear"]
    assert convert(*source).operators == whole


@pytest.mark.parametrize(("device", "has_norm"), [("orin-jp5", False), ("orin-jp6", True)])
def test_an_older_tensorrt_gets_only_its_own_operators(device, has_norm, convert):
    model, feeds = tiny_model("n = LayerNormalization(x, g) y = Gelu(n)", x=(2, 6), g=(6,))
    converted = convert(model, feeds, device=device)
    assert_same(converted.run(feeds), run_ort(model, feeds))
    assert converted.proto.opset_import[0].version == 17
    assert ("LayerNormalization" in converted.operators) == has_norm
    assert "Gelu" not in converted.operators


def test_defaults_that_the_parser_has_wrong_are_written_out(convert):
    weights = {"s": [0.1, 0.2, 0.3], "z": np.zeros(3, np.int8)}
    converted = convert(*tiny_model(f"x = Trilu(u) {ROUND_TRIP}", u=(3, 3), weights=weights))
    written = [{a.name: a.i for a in node.attribute} for node in converted.proto.graph.node]
    assert written == [{"upper": 1}, {"axis": 1}, {"axis": 1}]


@pytest.mark.parametrize("device", ["cuda", "orin-jp6"])
def test_defaults_that_the_parser_misreads_go_unsaid(device, convert):
    body = 'y = GridSample<mode="linear">(x, g) y1 = ScatterND<reduction="none">(x, i, u)'
    model, feeds = tiny_model(body, x=(1, 2, 4, 5), g=(1, 3, 3, 2), i=[[0, 1]], u=(1, 4, 5))
    converted = convert(model, feeds, device=device)
    assert_same(converted.run(feeds), run_ort(model, feeds))
    assert converted.operators == ["GridSample", "ScatterND"]
    assert not any(node.attribute for node in converted.proto.graph.node)


@pytest.mark.parametrize(("device", "takes_integers"), [("orin-jp5", False), ("orin-jp6", True)])
def test_tensorrt_8_5_ranks_no_integers(device, takes_integers, convert):
    body = """y = ArgMax<axis=1>(x) y1 = ArgMin<axis=1, select_last_index=1>(x) y2 = Sign(x)
        y3, y4 = TopK(x, k) y5, y6 = TopK<largest=0, axis=0>(x, k)"""
    x = np.int32([[2**24, 2**24 + 1, -5, 0], [7, -(2**30), 1 - 2**30, 7], [1, 2, 3, 4]])
    model, feeds = tiny_model(body, x=x, weights={"k": [2]})
    converted = convert(model, feeds, device=device)
    assert_same(converted.run(feeds), run_ort(model, feeds))
    graph = converted.proto.graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
    read = {types[n.input[0]] for n in graph.node if n.op_type in ("ArgMax", "Sign", "TopK")}
    assert read == {onnx.TensorProto.INT32 if takes_integers else onnx.TensorProto.FLOAT}
    assert_builds(converted.path)


def test_every_node_that_nothing_mends_is_refused_at_once(convert):
    body = "[a] y = Unique(x) [b] y1 = Unique(x2)"
    with pytest.raises(Refusal) as caught:
        convert(*tiny_model(body, x=(5,), x2=(6,)))
    assert [finding.node for finding in caught.value.findings] == ["a", "b"]
    assert "TensorRT has no Unique" in str(caught.value)


@pytest.mark.parametrize("largest", [0, 1])
def test_more_results_than_top_k_takes_come_in_rounds(convert, largest):
    x = np.random.default_rng(0).permutation(10000).reshape(2, 5000).astype(np.float32)
    model, feeds = tiny_model(f"y, y1 = TopK<largest={largest}>(x, k)", x=x, weights={"k": [4000]})
    converted = convert(model, feeds)
    assert converted.operators.count("TopK") == 2
    assert_same(converted.run(feeds), run_ort(model, feeds))
    assert_builds(converted.path)


def test_onnx_runtime_is_given_what_tensorrt_lacks(convert):
    source = tiny_model("y = Unique(x)", x=(5,))
    assert convert(*source, device="cuda-onnxruntime").operators == ["Unique"]


def test_tensorrt_for_rtx_has_fewer_operators(convert):
    source = tiny_model("y = NonZero(x)", x=(5,))
    assert convert(*source).operators == ["NonZero"]
    with pytest.raises(Refusal, match="TensorRT for RTX has no NonZero"):
        convert(*source, device="cuda-rtx")


def test_a_plugins_operator_passes_through_with_a_note(convert):
    model, feeds = tiny_model("r = Relu(x) [mine] y = acme.Blur_TRT(r)", x=(2, 3))
    model.opset_import.add(domain="acme", version=1)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [2, 3]))
    converted = convert(model, feeds, "fp16")
    assert "Blur_TRT" in converted.operators
    assert any(n.node == "mine" and "plugin" in n.reason for n in converted.report.notes)
