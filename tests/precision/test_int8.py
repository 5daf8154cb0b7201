import numpy as np
import pytest

from edgeproof.checks.metrics import relative_error
from edgeproof.contract import Request
from edgeproof.errors import InputError
from edgeproof.graph.export import save_onnx, to_onnx
from edgeproof.precision.int8.source_scales import take_scales
from edgeproof.profile.device import Device
from edgeproof.profile.model import Deployment, Profile
from edgeproof.targets.tensorrt.dla.rewriting import rewrite_for_dla
from edgeproof.targets.tensorrt.int8.cache import CACHE_NAME, read_cache, write_cache
from edgeproof.targets.tensorrt.int8.convert import in_int8
from edgeproof.targets.tensorrt.int8.qdq import with_qdq
from edgeproof.targets.tensorrt.int8.simulate import Int8Simulation
from edgeproof.targets.tensorrt.int8.steps import plan_layers, scales
from edgeproof.targets.tensorrt.settings import DlaSettings
from edgeproof_runners.base import Job
from edgeproof_runners.nvidia.onnx_runtime import OnnxRuntimeRunner
from tests.support.models import prepared, run_ort, tiny_model

NETWORK = """
    [first] a = Conv<pads=[1,1,1,1]>(x, w1)  r = Relu(a)
    [second] b = Conv(r, w2)  s = Add(b, r)
    p = AveragePool<kernel_shape=[2,2]>(s)  t = Tanh(p)
    c = Concat<axis=1>(p, t)  [last] y = ConvTranspose(c, w3)
"""


@pytest.fixture
def network(tmp_path):
    weights = {"w1": (4, 3, 3, 3), "w2": (4, 4, 1, 1), "w3": (8, 2, 2, 2)}
    model, feeds = tiny_model(NETWORK, x=(1, 3, 9, 8), weights=weights)
    return prepared(model, feeds, tmp_path)[0], feeds, run_ort(model, feeds)["y"]


def settings(samples, **deployment):
    device = Device(targets=("dla",))
    return DlaSettings.of(
        Request(Profile(model="m.onnx"), Deployment(**deployment), device, samples)
    )


def planned(graph, feeds, *, dla=True, **deployment):
    return plan_layers(graph, settings([feeds], **deployment), {}, dla=dla)


def simulated(graph, plan, feeds, folder):
    save_onnx(graph, folder / "model.onnx", 17)
    write_cache(folder / CACHE_NAME, graph, plan, "10.3")
    with Int8Simulation(OnnxRuntimeRunner(timed=False)) as runner:
        return runner.run(Job(folder / "model.onnx", [feeds], folder, "int8")).outputs[0]["y"]


def test_the_dla_shares_scales_where_it_must(network):
    graph, feeds, _ = network
    scale = {value.name: s for value, s in scales(planned(graph, feeds)).items()}
    assert scale["s"] == scale["p"] == scale["t"] == scale["c"] != scale["b"]
    assert scale["b"] == scale["r"] == scale["a"]
    assert scale["x"] == pytest.approx(np.abs(feeds["x"]).max() / 127)


@pytest.mark.parametrize("keep_high", [(), ("second",)])
def test_the_cache_and_the_qdq_graph_describe_one_model(network, tmp_path, keep_high):
    graph, feeds, source = network
    plan = planned(graph, feeds, keep_high=keep_high)
    from_cache = simulated(graph, plan, feeds, tmp_path)
    from_qdq = run_ort(to_onnx(with_qdq(graph, plan, dla=True), 17), feeds)["y"]
    assert 1e-3 < relative_error(source, from_cache) < 0.1
    if not keep_high:  # A kept layer reads its input as the layer before wrote it.
        np.testing.assert_allclose(from_qdq, from_cache, atol=1e-4)
    assert 1e-3 < relative_error(source, from_qdq) < 0.1
    assert ("b" in read_cache(tmp_path / CACHE_NAME)) == (not keep_high)


def test_a_wide_average_on_the_dla_is_not_lost_in_its_inputs_scale(tmp_path):
    sparse = np.float32(np.random.default_rng(0).random((1, 8, 7, 7)) ** 30)
    sparse[0, 0, 0, 0] = 9
    model, feeds = tiny_model("y = AveragePool<kernel_shape=[7,7]>(x)", x=sparse.round(1))
    graph, _ = prepared(model, feeds, tmp_path)
    graph = rewrite_for_dla(graph, settings([feeds], precision="int8")).graph
    rounded = to_onnx(in_int8(graph, settings([feeds]), {}, tmp_path, qdq=True), 17)
    assert relative_error(run_ort(model, feeds)["y"], run_ort(rounded, feeds)["y"]) < 0.05


def test_tensorrt_builds_the_qdq_graph(network):
    import tensorrt_rtx as trt

    graph, feeds, source = network
    model = to_onnx(with_qdq(graph, planned(graph, feeds, dla=False), dla=False), 17)
    assert 1e-3 < relative_error(source, run_ort(model, feeds)["y"]) < 0.05
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    definition = builder.create_network(0)
    parser = trt.OnnxParser(definition, logger)
    assert parser.parse(model.SerializeToString())
    assert builder.build_serialized_network(definition, builder.create_builder_config())


@pytest.mark.parametrize(("version", "number"), [("8.5.2", 8502), ("8.6", 8600), ("10.3", 100300)])
def test_the_cache_is_in_tensorrts_format(tmp_path, version, number):
    model, feeds = tiny_model("y = Abs(x)", x=[-127.0, 1.0])
    graph, _ = prepared(model, feeds, tmp_path)
    write_cache(tmp_path / "cache", graph, planned(graph, feeds), version)
    text = f"TRT-{number}-EntropyCalibration2\nx: 3f800000\ny: 3f800000\n"
    assert (tmp_path / "cache").read_text() == text


def test_int8_is_refused_with_no_samples(network):
    graph, _, _ = network
    with pytest.raises(InputError, match="needs real samples"):
        plan_layers(graph, settings(None), {}, dla=True)


def test_scales_come_from_a_quantized_source_with_its_implied_relu(tmp_path):
    body = """
        q = QuantizeLinear(x, xs, xz)  d = DequantizeLinear(q, xs, xz)
        w = DequantizeLinear<axis=0>(w8, ws)  c = Conv(d, w)
        k = QuantizeLinear(c, ys, yz)  y = DequantizeLinear(k, ys, yz)
    """
    weights = {"xs": 0.03, "xz": np.int8(0), "ys": 0.02, "yz": np.uint8(0), "ws": [0.01, 0.002]}
    weights["w8"] = np.int8([127, -20, 50, -127]).reshape(2, 2, 1, 1)
    model, feeds = tiny_model(body, x=(1, 2, 6, 6), weights=weights)
    graph, known = take_scales(prepared(model, feeds, tmp_path)[0])
    assert [node.op for node in graph.nodes] == ["Conv", "Relu"]
    plan = plan_layers(graph, settings(None), known, dla=True)
    got = simulated(graph, plan, feeds, tmp_path)
    cached = read_cache(tmp_path / CACHE_NAME)
    assert cached == pytest.approx({"x": 0.03, "c": 0.02 * 255 / 127, "y": 0.02 * 255 / 127})
    np.testing.assert_allclose(got, run_ort(model, feeds)["y"], atol=0.031)
