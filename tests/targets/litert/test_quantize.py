import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edgeproof.checks.metrics import relative_error
from edgeproof.contract import Request
from edgeproof.errors import InputError
from edgeproof.profile.device import Device
from edgeproof.profile.model import Deployment
from edgeproof.targets.litert.android import convert
from edgeproof_runners.base import Job
from tests.support.models import prepared, run_ort, tiny_model

CODES = {number: name for name, number in vars(schema.BuiltinOperator).items()}
PICTURE = (1, 8, 10, 12)
WEIGHTS = {"u": (8, 8, 3, 3), "b": (8,), "v": (6, 8, 1, 1)}
FIRST = "[first] c = Conv<pads=[1,1,1,1]>(x, u, b)"


@pytest.fixture(scope="module")
def converted(tmp_path_factory, gpu_runner):
    """Run a model wholly on the delegate. Each output's error is the worse of GPU and CPU."""

    def run(body, weights=(), inputs=(("x", PICTURE),), **settings):
        folder = tmp_path_factory.mktemp("int8")
        model, feeds = tiny_model(body, weights=WEIGHTS | dict(weights), **dict(inputs))
        graph, profile = prepared(model, feeds, folder)
        deployment = Deployment(**{"precision": "int8"} | settings)
        request = Request(profile, deployment, Device(targets=("android",)), [feeds])
        artifact = convert(graph, request, folder)
        fed = {port.name: port.encode(feeds[port.name]) for port in artifact.inputs}
        result = gpu_runner.run(Job(artifact.path, [fed], folder, deployment.precision))
        assert result.delegation.accelerated == result.delegation.total, result.delegation
        assert artifact.placement.fallback_nodes == 0
        want, sides = run_ort(model, feeds), (result.outputs[0], result.host_outputs[0])
        errors = {
            port.name: max(
                relative_error(want[port.name], port.decode(y[port.name])) for y in sides
            )
            for port in artifact.outputs
        }
        return in_int8(artifact), errors, artifact

    return run


def in_int8(artifact):
    """The source node and the code of each operator that reads int8."""
    model = schema.ModelT.InitFromPackedBuf(artifact.path.read_bytes())
    graph = model.subgraphs[0]
    return [
        (
            graph.tensors[op.outputs[0]].name.decode().partition(";")[0],
            CODES[model.operatorCodes[op.opcodeIndex].builtinCode],
        )
        for op in graph.operators
        if any(graph.tensors[i].type == schema.TensorType.INT8 for i in op.inputs)
    ]


BETWEEN = {  # name: (from c to m, an operator that must then run in int8, more weights)
    "residual": ("r = Relu(c) d = Conv<pads=[1,1,1,1]>(r, u) m = Add(d, c)", "ADD", {}),
    "difference": ("d = Conv<pads=[1,1,1,1]>(x, u) m = Sub(d, c)", "SUB", {}),
    "depthwise": ("m = Conv<group=8>(c, k)", "DEPTHWISE_CONV_2D", {"k": (8, 1, 3, 3)}),
    "grouped": ("m = Conv<group=2>(c, k)", "CONV_2D", {"k": (8, 4, 3, 3)}),
    "strided": ("m = Conv<strides=[2,2],pads=[1,1,1,1]>(c, u)", "CONV_2D", {}),
    "dilated": ("m = Conv<dilations=[2,2]>(c, u)", "CONV_2D", {}),
    "strided_1x1": ("m = Conv<strides=[2,3]>(c, k)", "STRIDED_SLICE", {"k": (8, 8, 1, 1)}),
    "padded_1x1": ("m = Conv<pads=[1,0,2,1]>(c, k)", "PAD", {"k": (8, 8, 1, 1)}),
    "depthwise_1x1": (
        "m = Conv<group=8,strides=[2,2]>(c, k)",
        "DEPTHWISE_CONV_2D",
        {"k": (8, 1, 1, 1)},
    ),
    "transposed_1x1": (
        "m = ConvTranspose<strides=[2,2]>(c, k)",
        "TRANSPOSE_CONV",
        {"k": (8, 8, 1, 1)},
    ),
    "transposed": ("m = ConvTranspose<strides=[2,2]>(c, u, b)", "TRANSPOSE_CONV", {}),
    "max_pool": ("m = MaxPool<kernel_shape=[3,3],strides=[2,2],pads=[1,1,1,1]>(c)", "PADV2", {}),
    "average": ("m = AveragePool<kernel_shape=[2,2]>(c)", "AVERAGE_POOL_2D", {}),
    "mean": ("r = Relu(c) m = GlobalAveragePool(r)", "MEAN", {}),
    "swish": ("s = Sigmoid(c) m = Mul(c, s)", "LOGISTIC", {}),
    "hard_swish": ("m = HardSwish(c)", "HARD_SWISH", {}),
    "leaky": ("m = LeakyRelu<alpha=0.2>(c)", "LEAKY_RELU", {}),
    "prelu": ("m = PRelu(c, k)", "PRELU", {"k": (8, 1, 1)}),
    "constant_factor": ("r = Relu(c) m = Mul(r, k)", "MUL", {"k": (8, 10, 1)}),
    "joined_ranges": ("t = Tanh(c) m = Concat<axis=2>(t, c)", "CONCATENATION", {}),
    "joined_constant": ("m = Concat<axis=2>(c, k)", "CONCATENATION", {"k": PICTURE}),
    "nearest": ("m = Resize(c, , k)", "RESIZE_NEAREST_NEIGHBOR", {"k": [1.0, 1, 2, 2]}),
    "linear": ('m = Resize<mode="linear">(c, , k)', "RESIZE_BILINEAR", {"k": [1.0, 1, 2, 2]}),
    "reflect": ('m = Pad<mode="reflect">(c, k)', "MIRROR_PAD", {"k": [0, 0, 1, 2] * 2}),
    "fill": ("m = Pad(c, k, f)", "PADV2", {"k": [0, 0, 1, 2] * 2, "f": 60.0}),
    "slice": ("m = Slice(c, k, e, k, k)", "STRIDED_SLICE", {"k": [2], "e": [9]}),
    "tile": ("m = Tile(c, k)", "TILE", {"k": [1, 1, 2, 1]}),
    "transpose": ("m = Transpose<perm=[0,1,3,2]>(c)", "TRANSPOSE", {}),
    "shuffle": (
        "d = Conv(c, k) m = DepthToSpace<blocksize=2>(d)",
        "DEPTH_TO_SPACE",
        {"k": (32, 8, 1, 1)},
    ),
}


@pytest.fixture(scope="module")
def side_by_side(converted):
    """Every case as a branch of one model, with its number behind each name."""
    body, weights = "", {}
    for number, (middle, _, own) in enumerate(BETWEEN.values()):
        branch = f"c = Conv<pads=[1,1,1,1]>(x, u, b) {middle} y = Conv(m, v)"
        body += re.sub(r"\b[a-wy]\b", rf"\g<0>{number}", branch) + "\n"
        u = np.float32(np.random.default_rng(number).normal(size=WEIGHTS["u"]) / 4)
        weights |= {f"{name}{number}": w for name, w in (WEIGHTS | own | {"u": u}).items()}
    return converted(body, weights)


@pytest.mark.parametrize(("number", "name"), list(enumerate(BETWEEN)), ids=list(BETWEEN))
def test_int8_carries_from_layer_to_layer_on_the_delegate(side_by_side, number, name):
    operators, errors, _ = side_by_side
    codes = [code for node, code in operators if node[1:] == str(number)]
    assert BETWEEN[name][1] in codes and codes.count("DEQUANTIZE") == 1
    assert 1e-3 < errors[f"y{number}"] < 0.06


def test_products_run_in_int8_and_what_has_no_gain_stays_in_float(converted):
    body = """
        p = MatMul(x, k) q = Add(p, b) n = LayerNormalization(q, b) s = Softmax(n)
        r = MatMul(s, k) y = Sigmoid(r)
    """
    operators, errors, _ = converted(body, {"k": (8, 8)}, {"x": (2, 5, 8)})
    assert [code for _, code in operators] == ["FULLY_CONNECTED", "DEQUANTIZE"] * 2
    assert errors["y"] < 0.05


def test_each_filter_has_its_own_scale_and_a_dead_one_keeps_its_bias(converted):
    sizes = np.float32([1e-12, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1]).reshape(8, 1, 1, 1)
    u = np.float32(np.random.default_rng(0).normal(size=WEIGHTS["u"])) * sizes
    silent = {"u": u, "b": np.float32([0.02] + [0] * 6 + [-500])}
    assert converted(f"{FIRST} y = Relu(c)", silent)[1]["y"] < 0.03


def test_a_layer_that_is_kept_high_is_the_only_one_in_float(converted):
    body = f"{FIRST} [second] d = Conv(c, u) r = Relu(d) y = Conv(r, v)"
    operators = converted(body, keep_high=("second",))[0]
    assert [node for node, code in operators if code == "CONV_2D"] == ["first", "y"]


def test_a_grouped_1x1_convolution_which_the_delegate_gets_wrong_stays_in_float(converted):
    body = f"{FIRST} m = Conv<group=2>(c, k) y = Conv(m, v)"
    operators, errors, _ = converted(body, {"k": (8, 4, 1, 1)})
    assert ("m", "CONV_2D") not in operators and errors["y"] < 0.05


def test_a_layer_with_no_range_stays_in_float_and_is_named(converted):
    body = f"{FIRST} [dead] d = Conv(x, k) r = Relu(d) m = Concat<axis=2>(c, r) y = Conv(m, v)"
    _, errors, artifact = converted(body, {"k": np.zeros((8, 8, 1, 1), np.float32)})
    assert "dead" in [note.node for note in artifact.notes] and errors["y"] < 0.05


STORED = {  # name: (body, weights, input)
    "conv": ("y = Conv(x, k, b)", {"k": (8, 256, 3, 3)}, (1, 256, 5, 4)),
    "grouped": ("y = Conv<group=2>(x, k, b)", {"k": (8, 256, 3, 3)}, (1, 512, 5, 4)),
    "depthwise": ("y = Conv<group=256>(x, k)", {"k": (256, 1, 9, 9)}, (1, 256, 10, 11)),
    "transposed": ("y = ConvTranspose(x, k)", {"k": (256, 8, 3, 3)}, (1, 256, 5, 4)),
    "strided_1x1": ("y = Conv<strides=[2,2]>(x, k)", {"k": (72, 256, 1, 1)}, (2, 256, 5, 4)),
    "product": ("y = MatMul(x, k)", {"k": (256, 72)}, (2, 3, 256)),
    "lookup": ("y = Gather(k, x)", {"k": (72, 256)}, np.int32([[3, 71, -2]])),
}


@pytest.mark.parametrize(("body", "weights", "x"), STORED.values(), ids=STORED)
def test_int8_weights_with_float_compute_make_a_small_file(converted, body, weights, x):
    _, errors, artifact = converted(body, weights, {"x": x}, precision="fp32", int8_weights=True)
    assert artifact.path.stat().st_size < 0.4 * 4 * np.prod(weights["k"])
    assert 1e-3 < errors["y"] < 0.02


def test_keep_high_spares_a_layer_from_int8_weights_and_is_refused_with_floats_alone(converted):
    body, weights = "[only] y = MatMul(x, k)", {"k": (64, 256)}
    settings = {"precision": "fp32", "keep_high": ("only",)}
    errors = converted(body, weights, {"x": (4, 64)}, int8_weights=True, **settings)[1]
    assert errors["y"] < 1e-5
    with pytest.raises(InputError, match="one floating-point precision"):
        converted(body, weights, {"x": (4, 64)}, **settings)


def test_int8_is_refused_with_no_samples(tmp_path):
    model, feeds = tiny_model(f"{FIRST} y = Relu(c)", weights=WEIGHTS, x=PICTURE)
    graph, profile = prepared(model, feeds, tmp_path)
    request = Request(profile, Deployment(precision="int8"), Device(targets=("android",)))
    with pytest.raises(InputError, match="needs real samples"):
        convert(graph, request, tmp_path)
