import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from edgeproof.checks.reference import Reference
from edgeproof.errors import InputError
from edgeproof.graph import session
from edgeproof.sources.onnx.reader import load_source
from tests.support.models import assert_same, run_ort, tiny_model


@pytest.fixture
def reference(tmp_path):
    def make(model, pins=(), **saving):
        onnx.save(model, tmp_path / "source.onnx", **saving)
        return Reference(load_source(tmp_path / "source.onnx"), dict(pins))

    return make


def noise(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(sum(shape)).integers(limits.min, limits.max + 1, shape, dtype)


@pytest.mark.parametrize("first", [np.uint8, np.int8])
@pytest.mark.parametrize("second", [np.uint8, np.int8])
@pytest.mark.parametrize(("rows", "columns"), [((), ()), ((4,), (5,)), ((2, 4, 1), (2, 1, 5))])
def test_integer_products_are_exact(reference, first, second, rows, columns):
    a, b = noise((2, 4, 2048), first), noise((2, 2048, 5), second)
    a[0], b[0] = np.iinfo(first).max, np.iinfo(second).max
    az, bz = noise(rows, first), noise(columns, second)
    model, feeds = tiny_model("y = MatMulInteger(a, b, az, bz)", a=a, b=b, az=az, bz=bz, opset=10)
    source = reference(model)
    want = (a.astype(int) - (az[:, None] if az.ndim == 1 else az)) @ (b.astype(int) - bz)
    np.testing.assert_array_equal(source(feeds)["y"], want)
    assert source.description.endswith("MatMulInteger in exact arithmetic")


def test_integer_convolution_is_exact_past_float32(reference):
    x, w = np.full((1, 999, 3, 3), 255, np.uint8), np.full((2, 999, 3, 3), 127, np.int8)
    zeros = {"xz": np.uint8(0), "wz": np.int8([0, -128])}
    model, feeds = tiny_model("y = ConvInteger(x, w, xz, wz)", x=x, weights={"w": w, **zeros})
    assert reference(model)(feeds)["y"].ravel().tolist() == [8991 * 255 * 127, 8991 * 255 * 255]


@pytest.mark.parametrize(
    ("node", "x", "w"),
    [
        (
            "QLinearConv<pads=[1,0,1,0]>(x, xs, xz, w, ws, wz, ys, yz, b)",
            (2, 3, 5, 6),
            (4, 3, 3, 2),
        ),
        ("QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)", (2, 3, 18), (18, 4)),
    ],
)
def test_requantized_products_match_the_kernels_that_do_not_saturate(reference, node, x, w):
    weights = {"w": noise(w, np.uint8), "ws": [0.01, 0.02, 0.03, 0.015], "wz": np.uint8([120] * 4)}
    weights |= {"xs": 0.05, "xz": np.uint8(100), "ys": 0.7, "yz": np.uint8(90)}
    weights["b"] = np.int32([500, -900, 0, 4000])
    model, feeds = tiny_model(f"y = {node}", x=noise(x, np.uint8), weights=weights)
    assert_same(reference(model)(feeds), run_ort(model, feeds))


@pytest.mark.parametrize(
    "node",
    [
        "QGemm(a, s, z, b, s, bz)",
        "MatMulIntegerToFloat(a, b, s, s)",
        "DynamicQuantizeMatMul(f, b, s)",
    ],
)
def test_onnx_runtimes_own_products_do_not_saturate(reference, node):
    a, b = np.full((2, 64), 255, np.uint8), np.full((64, 4), 127, np.int8)
    weights = {"b": b, "s": 1.0, "z": np.uint8(0), "bz": np.int8(0)}
    model, feeds = tiny_model(f"y = com.microsoft.{node}", a=a, f=np.float32(a), weights=weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert (reference(model)(feeds)["y"] == 64 * 255 * 127).all()


def test_only_the_refused_node_leaves_onnx_runtime(reference):
    # ONNX's own evaluator would get this Softmax wrong.
    body = "s = Softmax<axis=1>(x) d = Cast<to=11>(s) y = Conv(d, w)"
    model, feeds = tiny_model(body, x=(1, 2, 3), weights={"w": np.ones((1, 2, 1))}, opset=11)
    source = reference(model)
    powers = np.exp(feeds["x"].astype(float))
    assert_same(source(feeds), {"y": powers.sum(1, keepdims=True) / powers.sum()})
    assert source.description.endswith("Conv in ONNX's own evaluator")


def test_a_model_newer_than_the_runtime_runs(reference, monkeypatch):
    monkeypatch.setattr(session, "newest_opset", lambda: 23)
    model, feeds = tiny_model("y = Transpose(x)", x=(2, 3), opset=onnx.defs.onnx_opset_version())
    model.ir_version = onnx.IR_VERSION
    source = reference(model)
    assert_same(source(feeds), {"y": feeds["x"].T})
    assert source.description.endswith("on the CPU")


def test_pins_and_external_data(reference):
    w = np.arange(600, dtype=np.float32)
    model, feeds = tiny_model("t = Mul(x, w) y = Add(t, k)", x=(600,), k=(), weights={"w": w})
    source = reference(model, {"k": 2}, save_as_external_data=True, size_threshold=0)
    assert_same(source({"x": feeds["x"]}), {"y": feeds["x"] * w + 2})
    assert source.description.endswith("on the CPU")


def test_sequences_are_numbered_tensors(reference):
    model, feeds = tiny_model("y = SequenceInsert(s, x)", x=(2,))
    model.graph.input.append(helper.make_tensor_sequence_value_info("s", TensorProto.FLOAT, None))
    first = np.float32([1, 2, 3])
    assert_same(reference(model)(feeds | {"s_0": first}), {"y_0": first, "y_1": feeds["x"]})


def test_a_sample_that_the_source_rejects_is_bad_input(reference):
    model, feeds = tiny_model("[lookup] y = Gather(w, i)", i=[7], weights={"w": (3,)})
    with pytest.raises(InputError, match='fails at Gather "lookup"'):
        reference(model)(feeds)
