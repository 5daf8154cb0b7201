"""The prediction, held against the layers that TensorRT's own parser makes of the written file."""

import numpy as np
import pytest

from edgeproof.profile.dla import Dla
from edgeproof.profile.nvidia import Engine, TensorRt
from edgeproof.targets.tensorrt.dla.placement import predict
from edgeproof_runners.nvidia.model import Model
from tests.support.models import prepared, tiny_model
from tests.support.nvidia.rtx import library
from tests.targets.dla.converting import ORIN, checked, convert
from tests.targets.dla.test_prices import CHEAP, with_limits
from tests.targets.dla.test_reconstructions import CASES, PICTURE

DLA_LAYERS = {
    *("CONVOLUTION", "DECONVOLUTION", "POOLING", "ACTIVATION", "SCALE", "ELEMENTWISE", "UNARY"),
    *("CONCATENATION", "SLICE", "SHUFFLE", "RESIZE", "SOFTMAX", "PARAMETRIC_RELU", "LRN"),
}
ONE_INPUT = {"SLICE", "SHUFFLE", "RESIZE", "CONVOLUTION", "DECONVOLUTION"}
EVERY = CASES | {name: CHEAP[name] for name in ("dilation_strided", "bilinear_8")}


def layers_of(path):
    """Each layer's type and number of inputs."""
    trt = library().trt
    builder = trt.Builder(library().logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, library().logger)
    assert parser.parse_from_file(str(path))
    layers = map(network.get_layer, range(network.num_layers))
    return [(layer.type.name, layer.num_inputs) for layer in layers]


@pytest.mark.parametrize(("body", "weights", "shape"), EVERY.values(), ids=EVERY)
def test_wholly_on_the_dla_means_that_the_parser_makes_only_its_layers(
    body, weights, shape, tmp_path
):
    converted = convert(*tiny_model(body, weights=weights, x=shape), tmp_path)
    layers = layers_of(converted.artifact.path)
    assert converted.on_gpu == []
    others = [kind for kind, _ in layers if kind not in DLA_LAYERS]
    assert others == ["CONSTANT"] * len(converted.nodes("PRelu"))  # The DLA takes those slopes.
    assert all(inputs == 1 for kind, inputs in layers if kind in ONE_INPUT)


def test_constants_for_each_channel_join_a_convolution_or_one_scale_layer(tmp_path):
    body = "m = MatMul(x, w) a = Add(m, b) r = Relu(a) s = Sub(k, r) y = Mul(s, b)"
    model, feeds = tiny_model(body, weights={"w": (6, 4), "b": (4,), "k": 3.0}, x=(1, 6))
    assert checked(model, feeds, tmp_path).operators == ["Conv", "Relu", "BatchNormalization"]


def test_a_constant_that_stays_a_layer_is_not_called_wholly_on_the_dla(tmp_path):
    converted = checked(*tiny_model("y = Add(x, k)", weights={"k": PICTURE}, x=PICTURE), tmp_path)
    assert converted.on_gpu == ["Constant"]
    assert ("CONSTANT", 0) in layers_of(converted.artifact.path)


def test_tensorrt_8_gets_no_reshape_beside_a_slice_or_a_concat(tmp_path):
    body = "r = Reshape(x, s) a, b = Split<axis=1, num_outputs=2>(r) y = Concat<axis=1>(b, a)"
    model, feeds = tiny_model(body, weights={"s": [2, 6, 10, 7]}, x=PICTURE)
    exported = predict(prepared(model, feeds, tmp_path)[0], Dla(lone_reshapes=True))
    assert [node.operator for node in exported.nodes if not node.accelerated] == ["Reshape"]
    early = ORIN.model_copy(update={"tensorrt": TensorRt(version="8.6.2")})
    converted = checked(model, feeds, tmp_path, device=early)
    makers = {node.output[0]: node.op_type for node in converted.model.graph.node}
    assert converted.on_gpu == []
    assert {makers[node.input[0]] for node in converted.nodes("Slice")} == {"BatchNormalization"}
    assert "BatchNormalization" not in convert(model, feeds, tmp_path).operators


@pytest.mark.parametrize(
    ("limit", "reason"), [("memory_mib", "inner tensors of its"), ("weights_mib", "weights of its")]
)
def test_layers_that_each_fit_can_overfill_their_loadable(limit, reason, tmp_path):
    body = " ".join(f"v{i + 1} = Conv(v{i}, w{i})" for i in range(9))
    weights = {f"w{i}": (256, 256, 1, 1) for i in range(9)}
    source = tiny_model(body, weights=weights, outputs=["v9"], v0=(1, 256, 16, 17))
    nodes = convert(*source, tmp_path, device=with_limits(**{limit: 1})).artifact.placement.nodes
    assert all(reason in node.reason for node in nodes)
    assert convert(*source, tmp_path, device=with_limits(**{limit: 2})).on_gpu == []


def test_an_island_too_small_for_its_reformats_is_left_to_the_gpu(tmp_path):
    body = """a = Conv(x, w) e = Erf(a) [island] m = MaxPool<kernel_shape=[9,9]>(e) f = Erf(m)
    y = Conv(f, w)"""
    source = tiny_model(body, weights={"w": (16, 16, 3, 3)}, x=(1, 16, 40, 40))
    converted = checked(*source, tmp_path)
    assert converted.on_gpu == ["Erf", "MaxPool", "Erf"]  # One pool: it is not rebuilt as two.
    source = tiny_model(
        body.replace("9,9", "3,3"), weights={"w": (16, 16, 3, 3)}, x=(1, 16, 40, 40)
    )
    converted = checked(*source, tmp_path)
    assert converted.artifact.placement.partitions == 2
    assert Model.read(converted.artifact.path).hints.gpu_nodes == ["island"]
    for options in (
        {"device": with_limits(reformat_products=0)},
        {"engine": Engine(gpu_fallback=False)},
    ):
        assert convert(*source, tmp_path, **options).artifact.placement.partitions == 3


NEAR = {  # name: (body, the key that allows it, the error that its note states)
    "elu": ("y = Elu(x)", "elu", 2e-3),
    "selu": ("y = Selu(x)", "elu", 2e-3 * 1.76),
    "celu": ("y = Celu<alpha=0.5>(x)", "elu", 2e-3 * 0.5),
    "softplus": ("y = Softplus(x)", "softplus", 7e-5),
    "mish": ("y = Mish(x)", "mish", 3e-4),
    "spelled_mish": ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "mish", 3e-4),
}


@pytest.mark.parametrize(("body", "key", "error"), NEAR.values(), ids=NEAR)
def test_an_approximation_is_opt_in_and_within_its_stated_error(body, key, error, tmp_path):
    model, feeds = tiny_model(body, x=np.linspace(-30, 30, 6001, dtype=np.float32))
    exact, near = (
        checked(model, feeds, tmp_path),
        convert(model, feeds, tmp_path, approximate=(key,)),
    )
    assert exact.on_gpu
    assert near.on_gpu == []
    assert "approximated" in near.artifact.notes[0].reason
    assert 0 < np.abs(near.run(feeds)["y"] - exact.run(feeds)["y"]).max() < error


def test_layer_norm_is_within_its_stated_error_over_its_stated_range(tmp_path):
    rows = np.random.default_rng(0).normal(size=(1, 400, 24))
    rows = (rows - rows.mean(-1, keepdims=True)) / rows.std(-1, keepdims=True)
    x = ((rows + 0.5) * np.geomspace(0.016, 90, 400)[:, None]).astype(np.float32)
    model, feeds = tiny_model("y = LayerNormalization(x, g)", weights={"g": (24,)}, x=x)
    near = convert(model, feeds, tmp_path, approximate=("layer_norm",))
    assert near.on_gpu == []
    exact = checked(model, feeds, tmp_path).run(feeds)["y"]
    np.testing.assert_allclose(near.run(feeds)["y"], exact, rtol=2e-3, atol=1e-5)
