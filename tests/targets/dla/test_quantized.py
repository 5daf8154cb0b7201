"""Q/DQ nodes, and int8 for the DLA."""

import numpy as np
import onnx
import pytest

import edgeproof
from edgeproof.profile.nvidia import TensorRt
from edgeproof.targets.tensorrt.int8.cache import CACHE_NAME, read_cache
from tests.support.models import run_ort, tiny_model
from tests.support.nvidia.rtx import assert_builds
from tests.targets.dla.converting import ORIN, checked, convert

SCALES = [0.01, 0.1, 0.5]
FORMS = {  # name: (attributes, domain, scale, shape, the axis that is meant)
    "first_axis": ("<axis=0>", "", SCALES, (3, 3), 0),
    "negative_axis": ("<axis=-1>", "", SCALES, (3, 3, 3), 2),
    "rank_1": ("<axis=0>", "", SCALES, (3,), 0),
    "rank_5": ("<axis=3>", "", SCALES, (3, 3, 3, 3, 3), 3),
    "default_axis": ("", "", SCALES, (3, 3, 3), 1),
    "contrib_default_axis": ("", "com.microsoft.", SCALES, (3, 3, 3), 1),
    "contrib_axis": ("<axis=0>", "com.microsoft.", SCALES, (3, 3), 0),
    "one_element": ("<axis=1>", "", [0.02], (4, 1, 6), 1),
    "scalar": ("<axis=0>", "", 0.02, (4, 6), None),
}


def round_trip(name, zero):
    attrs, domain, scale, shape, _ = FORMS[name]
    body = (
        f"q = {domain}QuantizeLinear{attrs}(x, s, z) y = {domain}DequantizeLinear{attrs}(q, s, z)"
    )
    model, feeds = tiny_model(
        body, weights={"s": scale, "z": np.full(np.shape(scale), zero)}, x=shape
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, feeds


@pytest.mark.parametrize("name", FORMS)
def test_symmetric_int8_stays_and_its_axis_moves(name, tmp_path):
    model, feeds = round_trip(name, np.int8(0))
    converted = checked(model, feeds, tmp_path)
    *_, scale, shape, axis = FORMS[name]
    assert converted.operators == ["QuantizeLinear", "DequantizeLinear"]
    assert converted.ranks == {4}
    for node in converted.model.graph.node:
        assert node.domain == ""
        assert converted.constant(node.input[1]).shape == np.shape(scale)
        if axis is not None:
            moved, stored = onnx.helper.get_node_attr_value(node, "axis"), converted.shapes["x"]
            assert stored[moved] == shape[axis]
            assert np.prod(stored[:moved]) == np.prod(shape[:axis])
    assert_builds(converted.artifact.path)


@pytest.mark.parametrize("zero", [np.int8(-7), np.uint8(0), np.uint8(128)], ids=repr)
@pytest.mark.parametrize("name", ["contrib_default_axis", "one_element", "scalar"])
def test_any_other_becomes_its_arithmetic_on_the_gpu(name, zero, tmp_path):
    model, feeds = round_trip(name, zero)
    converted = convert(model, feeds, tmp_path)
    np.testing.assert_array_equal(converted.run(feeds)["y"], run_ort(model, feeds)["y"])
    assert {"Div", "Round", "Clip", "Mul"} <= set(converted.on_gpu) == set(converted.operators)


CODES = np.random.default_rng(0).integers(-127, 128, (3, 3, 2), dtype=np.int8)
GRID = {"c": CODES, "s": SCALES, "z": np.zeros(3, np.int8), "k": 0.05, "o": np.int8(0)}


def test_quantized_weights_keep_their_axis_beside_quantized_activations(tmp_path):
    body = """q = QuantizeLinear(x, k, o) d = DequantizeLinear(q, k, o)
        w = DequantizeLinear<axis=0>(c, s, z) y = Conv(d, w)"""
    converted = checked(*tiny_model(body, weights=GRID, x=(1, 3, 8)), tmp_path)
    assert converted.operators == ["QuantizeLinear", "DequantizeLinear", "DequantizeLinear", "Conv"]
    assert "--precision int8" in converted.artifact.placement.nodes[0].remedy
    assert_builds(converted.artifact.path)


def test_weights_that_are_only_stored_quantized_go_to_the_dla(tmp_path):
    body = "w = DequantizeLinear<axis=0>(c, s, z) y = Conv(x, w)"
    converted = checked(*tiny_model(body, weights=GRID, x=(1, 3, 8)), tmp_path)
    assert (converted.operators, converted.on_gpu) == (["Conv"], [])


def classifier():
    body = """[conv] a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) j = Concat<axis=1>(r, x)
        p = GlobalMaxPool(j) f = Flatten(p) [head] y = Gemm(f, v, b)"""
    weights = {"w": (4, 3, 3, 3), "v": (7, 5), "b": (5,)}
    return tiny_model(body, weights=weights, x=(1, 3, 16, 16))


@pytest.mark.parametrize(("device", "header"), [("orin-jp5", "8502"), ("orin-jp6", "100300")])
def test_int8_is_calibrated_and_simulated_without_a_board(device, header, tmp_path):
    model, feeds = classifier()
    onnx.save(model, tmp_path / "net.onnx")
    np.savez(tmp_path / "samples.npz", **feeds)
    options = {"inputs": tmp_path / "samples.npz", "device": device, "on": "host"}
    report = edgeproof.run(
        tmp_path / "net.onnx", "dla", precision="int8", out=tmp_path / "out", **options
    )
    assert report.verdict == "passed"
    assert (report.placement.evidence, report.placement.fallback_nodes) == ("predicted", 0)
    cache = tmp_path / "out" / CACHE_NAME
    assert cache.read_text().startswith(f"TRT-{header}-EntropyCalibration2\n")
    graph, scales = onnx.load(tmp_path / "out" / "model.onnx").graph, read_cache(cache)
    assert set(scales) == {"x", *(node.output[0] for node in graph.node)}
    for node in graph.node:
        if node.op_type in ("Concat", "MaxPool"):
            assert len({scales[name] for name in (*node.input, *node.output)}) == 1


def test_int8_without_samples_is_refused(tmp_path):
    with pytest.raises(edgeproof.InputError, match="int8 needs real samples"):
        convert(*classifier(), tmp_path, precision="int8")


def test_a_quantized_source_gives_its_scales_even_behind_a_reshape(tmp_path):
    body = """q = QuantizeLinear(x, k, o) d = DequantizeLinear(q, k, o) a = Conv(d, w)
        f = Flatten(a) p = QuantizeLinear(f, m, o) e = DequantizeLinear(p, m, o) g = MatMul(e, v)
        r = QuantizeLinear(g, n, o) y = DequantizeLinear(r, n, o)"""
    weights = {"w": (2, 3, 3), "v": (12, 4), "k": 0.03125, "m": 0.125, "n": 0.5, "o": np.int8(0)}
    converted = convert(*tiny_model(body, weights=weights, x=(1, 3, 8)), tmp_path, precision="int8")
    assert (converted.operators, converted.artifact.notes) == (["Conv", "Conv"], ())
    assert list(read_cache(tmp_path / CACHE_NAME).values()) == [0.03125, 0.5, 0.125]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_tensorrt_11_takes_its_precision_from_the_graph(precision, tmp_path):
    model, feeds = classifier()
    device = ORIN.model_copy(update={"tensorrt": TensorRt(version="11.4.1", opset=21)})
    converted = convert(model, feeds, tmp_path, device=device, samples=[feeds], precision=precision)
    assert not (tmp_path / CACHE_NAME).exists()
    assert ("QuantizeLinear" in converted.operators) == (precision == "int8")
    assert set(converted.on_gpu) <= {"Cast"}
    expected = run_ort(model, feeds)["y"]
    assert np.abs(converted.run(feeds)["y"] - expected).max() < 0.05 * np.abs(expected).max()
    assert_builds(converted.artifact.path)


BESIDE_A_LAYER = {
    "a_node_with_no_inputs": "r = RandomNormal<shape=[1,2,4,4], scale=0.001>() y = Add(c, r)",
    "regions": "y = RoiAlign<output_height=2, output_width=2>(c, boxes, pictures)",
}


@pytest.mark.parametrize("tail", BESIDE_A_LAYER.values(), ids=BESIDE_A_LAYER)
def test_a_layer_is_calibrated_beside(tail, tmp_path):
    weights = {"w": (2, 3, 1, 1), "boxes": [[0.0, 0, 3, 3]], "pictures": [0]}
    model, feeds = tiny_model(f"c = Conv(x, w) {tail}", weights=weights, x=(1, 3, 4, 4))
    convert(model, feeds, tmp_path, samples=[feeds], precision="int8")
    assert read_cache(tmp_path / CACHE_NAME)["x"] == pytest.approx(abs(feeds["x"]).max() / 127)
