"""Opsets, functions, pins and folding: the prepared graph must give the source's results."""

import numpy as np
import onnx
import pytest
from onnx import helper

from edgeproof.errors import InputError, Refusal
from edgeproof.graph import export
from edgeproof.graph.export import save_onnx, to_onnx
from edgeproof.profile.model import Profile
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.prepare import prepare
from tests.support.decomposition import case, each
from tests.support.flows import branches
from tests.support.models import assert_same, prepared, run_ort, tiny_model

PICTURE = (1, 4, 5, 6)
FAR = np.iinfo(np.int64).max


def check(model, feeds, folder, opset=21, **profile):
    graph, _ = prepared(model, feeds, folder, **profile)
    written = to_onnx(graph, opset)
    onnx.checker.check_model(written, full_check=True)
    assert_same(
        run_ort(written, {name: feeds[name] for name in graph.inputs}), run_ort(model, feeds)
    )
    return graph


OLD_OPSETS = {
    "softmax": case(
        "y = Softmax(x) y1 = LogSoftmax<axis=2>(x) y2 = Hardmax(x)", opset=11, x=PICTURE
    ),
    "attributes_of_7": case(
        """y = Slice<starts=[1], ends=[99], axes=[2]>(x) y1 = Clip<max=0.5>(x)
           y2 = Pad<pads=[0,0,1,2,0,0,3,0], value=2.0>(x) y3, y4 = TopK<k=2>(x)""",
        opset=7,
        x=PICTURE,
    ),
    "axes_of_11": case(
        """y = Squeeze<axes=[0]>(x) y1 = Unsqueeze<axes=[-1]>(x) y2 = ReduceSum<axes=[1]>(x)
           y3, y4 = Split<axis=1, split=[1,3]>(x) y5, y6 = Split<axis=3>(x) y7 = ReduceMean(x)""",
        opset=11,
        x=PICTURE,
    ),
    "upsample": case("y = Upsample<scales=[1.0,1.0,2.0,1.5]>(x)", opset=7, x=PICTURE),
    "first_resize": case(
        'y = Resize(x, s) y1 = Resize<mode="linear">(x, s)',
        opset=10,
        weights={"s": [1, 1, 0.6, 1.5]},
        x=PICTURE,
    ),
    "resize_with_empty_inputs": case(
        "y = Resize(x, e, e, n)", opset=11, weights={"e": (0,), "n": [1, 4, 7, 3]}, x=PICTURE
    ),
    "scatter": case("y = Scatter<axis=1>(x, i, u)", opset=9, x=(2, 3), i=[[2], [0]], u=(2, 1)),
    "roi_align": case(
        "y = RoiAlign(x, r, i)", opset=10, weights={"r": [[0.5, 1, 4, 3]], "i": [0]}, x=PICTURE
    ),
    "grid_sample": case(
        'y = GridSample<mode="bicubic">(x, g)', opset=16, x=PICTURE, g=(1, 2, 3, 2)
    ),
    "group_norm": case(
        "y = GroupNormalization<num_groups=2>(x, s, b)",
        opset=18,
        weights={"s": (2,), "b": (2,)},
        x=PICTURE,
    ),
    "dft": case("y = DFT(x)", opset=17, x=(1, 4, 3, 1)),
}


@each(OLD_OPSETS)
def test_operators_keep_the_meaning_of_their_opset(build, tmp_path):
    check(*build(), tmp_path)


def test_an_operator_that_never_changed_is_read_in_any_opset(tmp_path):
    for opset in (1, onnx.defs.onnx_opset_version()):
        model, feeds = tiny_model("y = Not(x)", x=[True, False])
        model.opset_import[0].version = opset
        assert [node.op for node in prepared(model, feeds, tmp_path)[0].nodes] == ["Not"]


FOLDED = {
    "integer_division": case(
        "y = Div(a, b) y1 = Mod(a, b) y2 = Mod<fmod=1>(a, b)",
        weights={"a": [7, -7, 7, -7], "b": [2, 2, -2, -2]},
    ),
    "slices": case(
        "y = Slice(w, a, b, c, d) y1, y2 = Split<axis=1, num_outputs=2>(w)",
        weights={"w": (4, 5), "a": [-99, 3], "b": [-FAR, -99], "c": [0, 1], "d": [-1, -2]},
    ),
    "shapes": case(
        "s = Shape<start=-2>(x) y = ConstantOfShape<value = int32[1] {3}>(s) y1 = Size(x)",
        x=PICTURE,
    ),
    "range": case("y = Range(a, b, c)", weights={"a": 1.0, "b": 0.0, "c": -0.3}),
    "cast_like": case("y = CastLike(w, x)", weights={"w": [1.7, -1.7]}, x=[1]),
    "what_numpy_lacks": case(
        "y = Erf(w) y1 = Trilu(w) g = Greater(w, y) y2 = NonZero(g)", weights={"w": (3, 3)}
    ),
}


@each(FOLDED)
def test_constants_fold(build, tmp_path):
    assert not check(*build(), tmp_path).nodes


def test_attention_has_the_type_of_its_scores(tmp_path):
    body = "y, , , y1 = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k)"
    graph, _ = prepared(*tiny_model(body, opset=23, q=(1, 3, 8), k=(1, 5, 4)), tmp_path)
    assert graph.outputs["y1"].dims == (1, 4, 3, 5)


def test_pad_takes_int32_axes(tmp_path):
    model, feeds = tiny_model(
        "y = Pad(x, p, , a)", weights={"p": [1, 2], "a": np.int32([-1])}, x=(2, 3)
    )
    assert prepared(model, feeds, tmp_path)[0].outputs["y"].dims == (2, 6)


def test_max_unpool_has_the_shape_that_it_is_given(tmp_path):
    body, where = "y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i, n)", [[[0, 3]]]
    model, feeds = tiny_model(body, weights={"n": [1, 1, 5]}, x=(1, 1, 2), i=where)
    assert prepared(model, feeds, tmp_path)[0].outputs["y"].dims == (1, 1, 5)


def test_a_run_time_slice_keeps_its_other_axes(tmp_path):
    """The sliced one is not 3: ONNX clamps the end."""
    body = "e = Add(a, n) y = Slice(x, a, e)"
    assert check(*tiny_model(body, weights={"n": [3]}, a=[6], x=(8, 5)), tmp_path).outputs[
        "y"
    ].dims == (None, 5)


def test_local_functions_are_inlined(tmp_path):
    model, feeds = tiny_model(
        "a = local.Outer<slope=0.3>(x, c) b = local.Relu(a) y = Relu(b)", c=True, x=(2, 3)
    )
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    inner = branches("p = local.Leaky<alpha: float = @slope>(t)", "q = Neg(t)")
    for text in (
        f"Outer <slope> (t, flag) => (u) {{ u = If(flag) {inner} }}",
        "Leaky <alpha> (t) => (u) { u = LeakyRelu<alpha: float = @alpha>(t) }",
        "Relu <by: float = -2.0> (t, low) => (u) {"
        "k = Constant<value_float: float = @by>() v = Mul(t, k) u = Clip(v, low) }",
    ):
        model.functions.append(onnx.parser.parse_function(header + text))
    model.opset_import.append(helper.make_opsetid("local", 1))
    graph, _ = prepared(model, feeds, tmp_path)
    x = feeds["x"]
    expected = np.maximum(-2 * np.where(x > 0, x, np.float32(0.3) * x), 0)
    assert_same(run_ort(to_onnx(graph, 21), feeds), {"y": expected})
    assert {node.origin.name for node in graph.nodes} <= {"a", "b", "y"}


def test_weights_listed_as_inputs_are_constants(tmp_path):
    model, feeds = tiny_model("t = Neg(w) y = Add(x, t)", opset=7, weights={"w": (3,)}, x=(3,))
    model.ir_version = 3
    model.graph.input.append(helper.make_tensor_value_info("w", 1, [3]))
    assert list(check(model, feeds, tmp_path).inputs) == ["x"]


def test_unsorted_and_dead_nodes_do_no_harm(tmp_path):
    model, feeds = tiny_model("y = Neg(a) dead = Nonsense(x) a = Abs(x)", x=(2,))
    assert [node.op for node in prepared(model, feeds, tmp_path)[0].nodes] == ["Abs", "Neg"]


def test_declared_output_shapes_are_not_believed(tmp_path):
    model, feeds = tiny_model("y = NonZero(x)", x=(4,))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 7, [1, 4]))
    assert prepared(model, feeds, tmp_path)[0].outputs["y"].dims == (1, None)


def prepared_from_text(text, folder, shapes=None, **profile):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "acme": 1]> {text}')
    onnx.save(model, path := folder / "source.onnx")
    return prepare(load_source(path), Profile(model=path, **profile), shapes or {})


SCALED = "g (float[batch,n] x, int64 k) => (y) { f = Cast<to=1>(k) y = Mul(x, f) }"


def test_pins_fix_dimensions_and_inputs(tmp_path):
    graph = prepared_from_text(SCALED, tmp_path, pins={"batch": 2, "n": 3, "k": 5})
    x = np.ones((2, 3), np.float32)
    assert_same(run_ort(to_onnx(graph, 21), {"x": x}), {"y": 5 * x})


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"batch": 2}, r"no fixed shape: the model declares \[2, n\]"),
        ({"bach": 2}, 'Did you mean "batch"'),
        ({"batch": 0.5}, "whole number"),
        ({"batch": 1, "n": 1, "k": 0.5}, "cannot be pinned to 0.5"),
        ({"batch": 1, "n": 1, "k": 10**30}, "cannot be pinned"),
    ],
)
def test_bad_pins_are_explained(pins, message, tmp_path):
    with pytest.raises(InputError, match=message):
        prepared_from_text(SCALED, tmp_path, pins=pins)


def test_a_plugin_s_operator_keeps_its_declared_type(tmp_path):
    text = "g (float[batch,3] x) => (float[batch,count,7] y) { y = acme.Blur<radius=2>(x) }"
    graph = prepared_from_text(text, tmp_path, {"x": (2, 3)})
    assert graph.outputs["y"].dims == (2, None, 7)
    (node,) = to_onnx(graph, 21).graph.node
    assert (node.domain, node.op_type, node.attribute[0].i) == ("acme", "Blur", 2)


def test_an_older_opset_is_written_in_its_own_spelling(tmp_path):
    body = "y = ReduceMax(x, a) y1, y2 = Split<axis=2, num_outputs=2>(x) y3 = Pad(x, p, , a)"
    check(*tiny_model(body, weights={"a": [1], "p": [1, 2]}, x=PICTURE), tmp_path, opset=13)


def test_a_slope_that_is_larger_than_its_input_is_refused(tmp_path):
    with pytest.raises(Refusal, match="its slope is larger than its input"):
        prepared(*tiny_model("y = PRelu(x, s)", weights={"s": (3, 1)}, x=(1, 1, 4)), tmp_path)


def test_what_an_older_opset_lacks_is_refused(tmp_path):
    with pytest.raises(Refusal, match="opset 13, which the device takes, has no Mish"):
        check(*tiny_model("y = Mish(x)", x=(2,)), tmp_path, opset=13)


@pytest.mark.parametrize("limit", [1 << 30, 0])
def test_a_saved_model_holds_its_weights(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_MAX_INLINE_BYTES", limit)
    body = f"t = Transpose(w) y = If(c) {branches('p = MatMul(x, t)', 'q = MatMul(x, v)')}"
    model, feeds = tiny_model(body, weights={"w": (90, 80), "v": (80, 90)}, c=True, x=(2, 80))
    save_onnx(prepared(model, feeds, tmp_path)[0], tmp_path / "model.onnx", 21)
    assert (tmp_path / "model.onnx.data").exists() == (limit == 0)
    assert_same(run_ort(onnx.load(tmp_path / "model.onnx"), feeds), run_ort(model, feeds))
