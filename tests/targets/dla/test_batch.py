"""With --keep-io-shapes and no samples, one file serves every batch size."""

import numpy as np
import onnx
import pytest

import edgeproof
from tests.support.models import assert_same, run_ort, tiny_model
from tests.support.nvidia.rtx import assert_builds
from tests.targets.dla.converting import convert

BATCH = "h = Shape(x) n = Slice(h, zero, one)"
INDICES = {"zero": [0], "one": [1]}
REGULAR = {  # name: (body, weights, the shape of one sample)
    "classifier": (
        "c = Conv(x, w) p = GlobalAveragePool(c) f = Flatten(p) g = Gemm(f, v, b) y = Softmax(g)",
        {"w": (4, 3, 3, 3), "v": (4, 5), "b": (5,)},
        (3, 13, 24),
    ),
    "conv1d": (
        "c = Conv(x, w) t = Transpose<perm=[0,2,1]>(c) y = MatMul(t, v)",
        {"w": (4, 3, 2), "v": (4, 2)},
        (3, 9),
    ),
    "computed_shape": (
        f"""{BATCH} s = Concat<axis=0>(n, k) r = Reshape(x, s)
        t = Transpose<perm=[0,1,4,2,5,3]>(r) y = Tanh(t)""",
        {**INDICES, "k": [2, 2, 2, 3, 5]},
        (8, 3, 5),
    ),
    "rows_merged": ("r = Reshape(x, s) y = Gemm(r, w)", {"s": [-1, 6], "w": (6, 2)}, (4, 6)),
    "class_token": (
        f"""{BATCH} s = Concat<axis=0>(n, one, one) e = Expand(c, s)
        j = Concat<axis=1>(e, x) y = Add(j, p)""",
        {**INDICES, "c": (1, 1, 6), "p": (5, 6)},
        (4, 6),
    ),
    "padded_channels": ("y = Pad(x, p)", {"p": [0, 1, 1, 0, 2, 0]}, (4, 6)),
    "vector": ("y = Relu(x)", {}, ()),
    "attention": (
        "t = Transpose<perm=[0,2,1]>(x) a = MatMul(x, t) y = LayerNormalization(a, s)",
        {"s": (4,)},
        (4, 6),
    ),
    "mean_of_the_batch": ("m = ReduceMean(x, zero) y = Sub(x, m)", INDICES, (4, 6)),
}
IRREGULAR = {
    "divided_by_the_batch": (f"{BATCH} f = Cast<to=1>(n) y = Div(x, f)", INDICES, (4, 6)),
    "first_twenty": ("t = Relu(x) y = Slice(t, zero, e)", {**INDICES, "e": [20]}, (4,)),
    "one_is_special": (f"{BATCH} e = Equal(n, one) f = Cast<to=1>(e) y = Add(x, f)", INDICES, (4,)),
}


def symbolic(body, weights, shape):
    model, _ = tiny_model(body, weights=weights, x=(1, *shape))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def assert_serves_any_batch(converted, model, shape):
    for batch in (1, 2, 3, 22):
        feeds = {"x": np.random.default_rng(batch).normal(size=(batch, *shape)).astype(np.float32)}
        assert_same(run_ort(converted, feeds), run_ort(model, feeds))


@pytest.mark.parametrize(("body", "weights", "shape"), REGULAR.values(), ids=REGULAR)
def test_one_file_runs_at_every_batch_size(body, weights, shape, tmp_path):
    model = symbolic(body, weights, shape)
    converted = convert(model, {}, tmp_path, keep_io_shapes=True)
    assert_serves_any_batch(converted.model, model, shape)
    assert converted.artifact.inputs[0].shape == ("batch", *shape)
    inner = (info.type.tensor_type for info in converted.model.graph.value_info)
    assert {len(t.shape.dim) for t in inner if t.elem_type == onnx.TensorProto.FLOAT} == {4}


@pytest.mark.parametrize(("body", "weights", "shape"), IRREGULAR.values(), ids=IRREGULAR)
def test_a_model_that_depends_on_the_batch_size_stays_right(body, weights, shape, tmp_path):
    model = symbolic(body, weights, shape)
    converted = convert(model, {}, tmp_path, keep_io_shapes=True)
    assert_serves_any_batch(converted.model, model, shape)
    assert "--pin batch=" in converted.artifact.notes[0].remedy


@pytest.mark.parametrize("name", ["classifier", "class_token"])
def test_the_command_keeps_the_symbol_until_the_engine_is_built(name, tmp_path):
    body, weights, shape = REGULAR[name]
    model, path, out = symbolic(body, weights, shape), tmp_path / "net.onnx", tmp_path / "out"
    onnx.save(model, path)
    report = edgeproof.run(path, "dla", keep_io_shapes=True, out=out)
    assert report.verdict == "passed"
    assert report.placement.partitions == 1
    assert_serves_any_batch(onnx.load(out / "model.onnx"), model, shape)
    assert_builds(out / "model.onnx")


def test_only_the_batch_can_stay_symbolic(tmp_path):
    model = symbolic("y = Relu(x)", {}, (4,))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "width"
    with pytest.raises(edgeproof.InputError, match="--pin width="):
        convert(model, {}, tmp_path, keep_io_shapes=True)
