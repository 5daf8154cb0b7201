"""Rank conversion keeps values, and leaves no activation of another rank."""

import numpy as np
import onnx
import pytest
from onnx import helper

import edgeproof
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.prices import Prices
from edgeproof.targets.tensorrt.dla.ranks import to_rank_4
from tests.support.models import assert_same, prepared, run_ort, tiny_model
from tests.support.nvidia.rtx import assert_builds
from tests.targets.dla.converting import checked, convert

END = 2**63 - 1
SHAPES = {0: (), 1: (6,), 2: (4, 6), 3: (2, 4, 6), 4: (3, 2, 4, 6), 5: (2, 3, 2, 4, 6)}
SHAPES[6] = (2, 2, 3, 5, 4, 6)

# name: (body, weights, the least rank). Each runs at every rank from there to 6.
ANY_RANK = {
    "scalar_arithmetic": ("t = Mul(x, x) y = Add(t, k)", {"k": 2.0}, 0),
    "unsqueeze": ("t = Unsqueeze(x, a) y = Tanh(t)", {"a": [0, -1]}, 0),
    "expand": ("t = Unsqueeze(x, a) y = Expand(t, s)", {"a": [-1], "s": [3]}, 0),
    "reshape": ("t = Reshape(x, s) y = Softmax<axis=1>(t)", {"s": [0, -1]}, 1),
    "flatten": ("t = Flatten<axis=-1>(x) y = Relu(t) y1 = Shape(t)", {}, 1),
    "flatten_gemm": ("t = Flatten<axis=-1>(x) y = Gemm<transB=1>(t, w)", {"w": (5, 6)}, 1),
    "transpose": ("y = Transpose(x)", {}, 1),
    "slice_first": ("y = Slice(x, a, b)", {"a": [1], "b": [END]}, 1),
    "slice_steps": ("y = Slice(x, a, b, c, d)", {"a": [1], "b": [6], "c": [-1], "d": [2]}, 1),
    "slice_back": ("y = Slice(x, a, b, c, c)", {"a": [4], "b": [-END], "c": [-1]}, 1),
    "concat_first": ("t = Relu(x) y = Concat<axis=0>(x, t)", {}, 1),
    "concat_last": ("t = Relu(x) y = Concat<axis=-1>(x, t, x)", {}, 1),
    "split": ("y, y1 = Split<axis=-1>(x, s)", {"s": [2, 4]}, 1),
    "pad": ("y = Pad(x, p, v, a)", {"p": [1, 0, 2, 3], "v": 1.5, "a": [0, -1]}, 2),
    "pad_reflect": ('y = Pad<mode="reflect">(x, p, , a)', {"p": [2, 1], "a": [-1]}, 1),
    "mean": ("y = ReduceMean<keepdims=0>(x, a)", {"a": [0, -1]}, 2),
    "sum_of_all": ("y = ReduceSum<keepdims=0>(x)", {}, 1),
    "max": ("y = ReduceMax(x, a) y1 = ReduceMin(x, a) y2 = ReduceProd(x, a)", {"a": [-2]}, 2),
    "l2": ("y = ReduceL2(x, a)", {"a": [0]}, 1),
    "softmax": ("y = Softmax<axis=0>(x) y1 = LogSoftmax(x)", {}, 1),
    "argmax": ("y = ArgMax(x) y1 = ArgMin<axis=-1, keepdims=0>(x)", {}, 1),
    "top_k": ("y, y1 = TopK(x, k) y2 = CumSum(x, a)", {"k": [2], "a": 0}, 1),
    "gather": ("y = Gather<axis=-1>(x, i) y1 = Gather(x, j)", {"i": [[5, 0], [-2, 0]], "j": 1}, 1),
    "lookup": (
        "i = ArgMax<axis=-1>(x) y = Gather(w, i) y1 = Gather<axis=-1>(x, i)",
        {"w": (6, 3)},
        1,
    ),
    "elements": ("i = ArgMax<axis=-1>(x) y = GatherElements<axis=-1>(x, i)", {}, 1),
    "matmul": ("y = MatMul(x, w) y1 = MatMul(x, v)", {"w": (6, 5), "v": (6,)}, 1),
    "left_weights": ("y = MatMul(w, x)", {"w": (5, 4)}, 2),
    "layer_norm": ("y = LayerNormalization(x, s, b)", {"s": (6,), "b": (6,)}, 1),
    "layer_norm_2": ("y = LayerNormalization<axis=-2>(x, s)", {"s": (4, 6)}, 2),
}


@pytest.mark.parametrize("name", ANY_RANK)
def test_every_rank_becomes_4(name, tmp_path):
    body, weights, least = ANY_RANK[name]
    for rank in range(least, 7):
        if name == "lookup" and rank > 4:
            continue  # TensorRT stops at rank 8.
        model, feeds = tiny_model(body, weights=weights, x=SHAPES[rank])
        assert checked(model, feeds, tmp_path).ranks == {4}, rank


NORM = {"s": (4,), "b": (4,), "m": (4,), "v": [0.5, 1.0, 2.0, 3.0]}
FIXED = {  # name: (body, weights, inputs)
    "copied_sizes": ("y = Reshape(x, s)", {"s": [0, 0, -1, 5]}, {"x": (2, 3, 20)}),
    "squeeze": ("y = Squeeze(x) y1 = Squeeze(x, a)", {"a": [-2]}, {"x": (1, 3, 1, 5)}),
    "short_expand": ("y = Expand(x, s)", {"s": [4]}, {"x": (2, 3, 1)}),
    "tile": ("y = Tile(x, r)", {"r": [2, 1, 3, 2, 2]}, {"x": (2, 3, 1, 4, 2)}),
    "transpose_singleton": ("y = Transpose<perm=[0,3,2,4,1]>(x)", {}, {"x": (2, 3, 1, 4, 5)}),
    "transpose_dense": ("y = Transpose<perm=[1,3,0,4,2]>(x)", {}, {"x": (2, 3, 4, 5, 6)}),
    "alternating_broadcast": ("y = Add(x, z)", {}, {"x": (2, 1, 3, 1, 4), "z": (5, 1, 2, 1)}),
    "run_time_bias": ("y = Conv(x, w, b)", {"w": (3, 4, 2)}, {"x": (2, 4, 7), "b": (3,)}),
    "conv1d": ("y = Conv<strides=[2], pads=[3,1]>(x, w)", {"w": (5, 3, 3)}, {"x": (2, 3, 17)}),
    "conv3d": ("y = Conv(x, w)", {"w": (2, 3, 2, 2, 2)}, {"x": (1, 3, 4, 5, 6)}),
    "deconv1d": ("y = ConvTranspose<strides=[2]>(x, w)", {"w": (3, 2, 3)}, {"x": (1, 3, 5)}),
    "pool1d": ("y = MaxPool<kernel_shape=[3], ceil_mode=1, strides=[2]>(x)", {}, {"x": (2, 3, 8)}),
    "resize1d": ('y = Resize<mode="linear">(x, , s)', {"s": [1.0, 1.0, 2.0]}, {"x": (1, 3, 5)}),
    "attention": ("t = Transpose<perm=[0,1,2,4,3]>(x) y = MatMul(x, t)", {}, {"x": SHAPES[5]}),
    **{
        f"{kind}_{len(shape)}": (f"y = {call}", NORM, {"x": shape})
        for shape in ((2, 4, 9), (2, 4, 3, 5), (2, 4, 2, 3, 5))
        for kind, call in {
            "instance_norm": "InstanceNormalization(x, s, b)",
            "group_norm": "GroupNormalization<num_groups=2>(x, s, b)",
            "batch_norm": "BatchNormalization(x, s, b, m, v)",
        }.items()
    },
    "shared_control": (
        "y = Add(z, k) y1 = Reshape(x, k) y2 = Tile(x, k) y3 = Slice(x, a, k)",
        {"k": [2, 6], "a": [0, 1]},
        {"x": (3, 4), "z": [[1, -4], [7, 9]]},
    ),
    "input_is_output": ("y = Identity(x) y1 = Relu(x) y2 = Identity(y1)", {}, {"x": (3, 4)}),
}


@pytest.mark.parametrize(("body", "weights", "inputs"), FIXED.values(), ids=FIXED)
def test_operators_with_ranks_of_their_own(body, weights, inputs, tmp_path):
    assert checked(*tiny_model(body, weights=weights, **inputs), tmp_path).ranks == {4}


@pytest.mark.parametrize("edge", [np.float16, np.float32])
def test_a_float16_source_is_written_as_float32_with_no_cast(edge, tmp_path):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(edge))
    body = f"h = Cast<to=10>(x) p = MatMul(h, w) r = Relu(p) y = Cast<to={to}>(r)"
    weights = {"w": np.linspace(-1, 1, 12, dtype=np.float16).reshape(4, 3)}
    model, feeds = tiny_model(body, weights=weights, x=np.arange(4, dtype=edge)[None])
    converted = convert(model, feeds, tmp_path)
    assert_same(converted.run(feeds), run_ort(model, feeds), 2e-3)
    assert converted.operators == ["Conv", "Relu"]
    assert {tensor.data_type for tensor in converted.model.graph.initializer} == {1}


def test_an_initializer_can_be_an_output_too(tmp_path):
    model, feeds = tiny_model("y = Add(x, b)", weights={"b": (5,)}, outputs=["y", "b"], x=(2, 3, 5))
    assert checked(model, feeds, tmp_path).ranks == {4}


def test_ir_3_lists_its_weights_as_inputs(tmp_path):
    model, feeds = tiny_model("y = Concat<axis=1>(w, x)", opset=8, weights={"w": (3, 2)}, x=(3, 5))
    model.ir_version = 3
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, (3, 2)))
    converted = checked(model, feeds, tmp_path)
    assert [port.name for port in converted.artifact.inputs] == ["x"]


def test_a_local_function_is_not_the_operator_of_its_name(tmp_path):
    model, feeds = tiny_model("y = local.Reshape(x, s)", weights={"s": [3, 4]}, x=(6, 2))
    text = '<domain: "local", opset_import: ["": 21]> Reshape (a, s) => (b)'
    model.functions.append(onnx.parser.parse_function(text + "{ f = Cast<to=1>(s) b = Mul(a, f) }"))
    model.opset_import.add(domain="local", version=1)
    assert checked(model, feeds, tmp_path).operators[-1] == "Mul"


def test_an_unknown_operator_sees_its_original_rank(tmp_path):
    model, feeds = tiny_model("t = Relu(x) u = trt.Mix(t) y = Tanh(u)", x=(2, 3, 5))
    model.opset_import.add(domain="trt", version=1)
    model.graph.value_info.append(helper.make_tensor_value_info("u", 1, (2, 15)))
    converted = convert(model, feeds, tmp_path)
    declared = {i.name: len(i.type.tensor_type.shape.dim) for i in converted.model.graph.value_info}
    (mix,) = converted.nodes("Mix")
    assert (declared[mix.input[0]], declared[mix.output[0]]) == (3, 2)
    assert converted.on_gpu == ["Reshape", "trt::Mix", "Reshape", "Tanh"]


@pytest.mark.parametrize("flag", [True, False])
def test_a_subgraph_sees_what_it_captures_in_its_original_rank(flag, tmp_path):
    body = """t = Transpose(x)  y = If(c) <
        then_branch = a () => (float[3, 2] p) { p = Softmax<axis=0>(t) },
        else_branch = b () => (float[3, 2] q) { q = CumSum(t, one) }>"""
    model, feeds = tiny_model(body, weights={"one": 1}, x=(2, 3), c=np.array(flag))
    assert "If" in checked(model, feeds, tmp_path).on_gpu


DATA_DEPENDENT = {
    "Slice": ("t = Slice(x, i, e) y = Tanh(t)", {"e": [END]}, {"x": (8, 5), "i": [2]}),
    "NonZero": ("t = Greater(x, k) y = NonZero(t)", {"k": 0.0}, {"x": (4, 6)}),
    "Range": ("y = Range(a, n, a)", {"a": 1}, {"n": 5}),
}


@pytest.mark.parametrize("operator", DATA_DEPENDENT)
def test_what_depends_on_the_data_keeps_its_rank_as_gpu_work(operator, tmp_path):
    body, weights, inputs = DATA_DEPENDENT[operator]
    model, feeds = tiny_model(body, weights=weights, **inputs)
    converted = checked(model, feeds, tmp_path)
    assert len(converted.shapes["y"]) == run_ort(model, feeds)["y"].ndim
    (node,) = (n for n in converted.artifact.placement.nodes if n.operator == operator)
    assert not node.accelerated
    assert "only known at run time" in node.reason


HEAD = "t = Conv(x, w) f = Flatten(t) y = Gemm<transB=1>(f, v, b)"
HEAD_WEIGHTS = {"w": (4, 3, 3), "v": (7, 24), "b": (7,)}


def test_ports_have_rank_4_so_that_no_reshape_falls_back(tmp_path):
    converted = checked(*tiny_model(HEAD, weights=HEAD_WEIGHTS, x=(2, 3, 8)), tmp_path)
    assert converted.operators == ["Conv", "Conv"]
    (x,), (y,) = converted.artifact.inputs, converted.artifact.outputs
    assert (x.source_shape, x.shape) == ((2, 3, 8), (2, 3, 1, 8))
    assert (y.source_shape, y.shape) == ((2, 7), (2, 7, 1, 1))


def test_keep_io_shapes_restores_them_inside_the_graph(tmp_path):
    model, feeds = tiny_model(HEAD, weights=HEAD_WEIGHTS, x=(2, 3, 8))
    converted = convert(model, feeds, tmp_path, keep_io_shapes=True)
    assert_same(run_ort(converted.model, feeds), run_ort(model, feeds))
    assert converted.operators == ["Reshape", "Conv", "Conv", "Reshape"]
    assert converted.on_gpu == ["Reshape", "Reshape"]
    assert_builds(converted.artifact.path)


def test_no_weight_is_copied(tmp_path):
    model, feeds = tiny_model("y = MatMul(x, w)", weights={"w": (64, 48)}, x=(5, 64))
    graph, _ = prepared(model, feeds, tmp_path)
    prices = Prices.of(graph, Dla(), 1)
    (conv,) = (node for node in to_rank_4(graph, Dla(), prices).nodes if node.op == "Conv")
    assert np.shares_memory(conv.operands[1].data, graph.nodes[0].operands[1].data)


def test_a_refusal_names_each_node_and_leaves_the_source_as_it_was(tmp_path):
    body = "t = Reshape(x, s) [first] u = Unique(t) [second] y1 = Unique(x) y = Relu(u)"
    model, _ = tiny_model(body, weights={"s": [-1]}, x=(3, 4))
    path = tmp_path / "source.onnx"
    onnx.save(model, path)
    before = path.read_bytes()
    with pytest.raises(edgeproof.InputError, match=r'(?s)Unique "first".*Unique "second"'):
        edgeproof.run(path, "dla", out=tmp_path / "out", convert_only=True)
    assert path.read_bytes() == before
    assert not (tmp_path / "out" / "model.onnx").exists()
