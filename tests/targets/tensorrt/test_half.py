import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from edgeproof.errors import InputError
from tests.support.models import assert_same, run_ort, tiny_model
from tests.support.nvidia.rtx import assert_builds

RNG = np.random.default_rng(0)
EYE = np.eye(8, dtype=np.float32)


def normal(deviation, *shape):
    return RNG.normal(0, deviation, shape).astype(np.float32)


def in_true_half(converted, feeds):
    """ONNX Runtime's CPU would compute float16 in float32, and hide an overflow."""
    evaluator = ReferenceEvaluator(converted.proto)
    return dict(zip(evaluator.output_names, evaluator.run(None, feeds)))


def product_types(converted):
    graph = converted.proto.graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    products = [node for node in graph.node if node.op_type in ("MatMul", "Conv")]
    return [onnx.TensorProto.DataType.Name(types[node.output[0]]) for node in products]


# Each lies between two products, and goes wrong if it is simply cast to float16.
HAZARDS = {
    "squares": ("s = Mul(a, a) m = ReduceMean(s) r = Sqrt(m) b = Div(a, r)", 400, {}),
    "sum": ("s = Abs(a) t = ReduceSum(s) b = Div(a, t) ", 4000, {}),
    "exponent": ("e = Exp(a) t = ReduceSum(e, last) b = Div(e, t)", 12, {"last": [-1]}),
    "mask": (
        "r = Relu(a) k = Sign(r) m = Mul(k, low) s = Add(a, m) b = Softmax(s)",
        1,
        {"low": np.finfo(np.float32).min},
    ),
    "epsilon": ("r = Relu(a) d = Add(r, tiny) b = Div(r, d)", 1, {"tiny": 1e-12}),
    "angle": ("t = Add(a, far) b = Sin(t)", 1, {"far": 3000.0}),
}


@pytest.mark.parametrize(("body", "deviation", "weights"), HAZARDS.values(), ids=HAZARDS)
def test_hazards_are_guarded_with_no_samples(body, deviation, weights, convert):
    x = normal(deviation, 4, 8).astype(np.float16).astype(np.float32)
    body = f"a = MatMul(x, eye) {body} y = MatMul(b, w)"
    model, feeds = tiny_model(body, x=x, weights=weights | {"eye": EYE[::-1].copy(), "w": (8, 3)})
    converted = convert(model, None, "fp16")
    assert_same(in_true_half(converted, feeds), run_ort(model, feeds), 1e-2)
    assert product_types(converted) == ["FLOAT16"] * 2
    assert_builds(converted.path)


OVERFLOWING = "[grow] a = MatMul(x, big) [shrink] b = MatMul(a, small) t = Tanh(b) y = MatMul(t, w)"
WEIGHTS = {"big": normal(300, 8, 8), "small": normal(1e-3, 8, 8) / 10, "w": (8, 3)}


def test_what_overflows_on_the_samples_stays_in_fp32_and_is_reported(convert):
    model, feeds = tiny_model(OVERFLOWING, x=normal(300, 4, 8), weights=WEIGHTS)
    converted = convert(model, feeds, "fp16")
    assert_same(in_true_half(converted, feeds), run_ort(model, feeds), 1e-2)
    assert product_types(converted) == ["FLOAT", "FLOAT", "FLOAT16"]
    assert [note.node for note in converted.report.notes] == ["grow"]


def test_a_builder_with_a_flag_gets_a_float_graph_and_the_layers_to_spare(convert):
    source = tiny_model(OVERFLOWING, x=normal(300, 4, 8), weights=WEIGHTS)
    converted = convert(*source, "fp16", "orin-jp6")
    assert product_types(converted) == ["FLOAT"] * 3
    assert converted.hints.fp32_nodes == ["grow", "shrink"]


def test_keep_high_keeps_a_node_in_fp32(convert):
    source = tiny_model(OVERFLOWING, x=normal(0.01, 4, 8), weights=WEIGHTS)
    converted = convert(*source, "fp16", target={"keep_high": ["shrink"]})
    assert product_types(converted) == ["FLOAT16", "FLOAT", "FLOAT16"]
    with pytest.raises(InputError, match="shrink"):
        convert(*source, "fp16", target={"keep_high": ["shrunk"]})


def test_integer_products_stay_exact(convert):
    a, b = RNG.integers(200, 256, (2, 4, 300), np.uint8)
    model, feeds = tiny_model("y = MatMulInteger(a, b)", a=a, weights={"b": b.T.copy()})
    outputs = in_true_half(convert(model, None, "fp16"), feeds)
    np.testing.assert_array_equal(outputs["y"], a.astype(int) @ b.T.astype(int))


def test_the_interface_and_steering_inputs_keep_their_types(convert):
    body = 'c = Conv(x, w) y = Resize(c, "", scales) y1 = Relu(c) y2 = Identity(x) y3 = ArgMax(c)'
    weights = {"w": (2, 2, 1, 1), "scales": [1.0, 1, 2, 2]}
    model, feeds = tiny_model(body, x=(1, 2, 3, 4), weights=weights)
    converted = convert(model, feeds, "fp16", check=True)
    onnx.checker.check_model(converted.proto, full_check=True)
    expected, outputs = run_ort(model, feeds), converted.run(feeds)
    assert [y.dtype for y in outputs.values()] == [y.dtype for y in expected.values()]
    assert (converted.report.verdict, product_types(converted)) == ("passed", ["FLOAT16"])
    assert_builds(converted.path)


def test_a_branch_that_depends_on_the_data_is_in_half_too(convert):
    body = """y = If(flag) <
        then_branch = yes () => (float[4, 3] p) { p = MatMul(x, w) },
        else_branch = no () => (float[4, 3] q) { n = Tanh(x) q = MatMul(n, w) }>"""
    model, feeds = tiny_model(body, x=(4, 8), flag=np.array(False), weights={"w": (8, 3)})
    converted = convert(model, feeds, "fp16")
    assert_same(converted.run(feeds), run_ort(model, feeds), 1e-2)
    weights = [tensor for tensor in converted.proto.graph.initializer if tensor.dims == [8, 3]]
    assert {tensor.data_type for tensor in weights} == {onnx.TensorProto.FLOAT16}
    assert_builds(converted.path)


def test_a_recurrence_with_sequence_lengths_builds(convert):
    weights = {"w": (1, 12, 3), "r": (1, 12, 4)}
    body = 'y = GRU<hidden_size=4>(x, w, r, "", lengths)'
    source = tiny_model(body, x=(5, 2, 3), lengths=np.int32([5, 3]), weights=weights)
    assert_builds(convert(*source, "fp16").path)


def test_onnx_runtime_has_no_flag_so_it_gets_types_at_any_version(convert, tmp_path):
    (device := tmp_path / "device.yaml").write_text(
        "extends: orin-nano\ntensorrt: {runtime: onnxruntime-cuda}"
    )
    source = tiny_model("y = MatMul(x, w) y1 = IsInf(y)", x=(4, 8), weights={"w": (8, 3)})
    converted = convert(*source, "fp16", device)
    onnx.checker.check_model(converted.proto, full_check=True)
    assert product_types(converted) == ["FLOAT16"]
