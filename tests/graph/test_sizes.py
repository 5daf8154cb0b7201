"""Sizes that stay symbols, and the shape arithmetic that exporters write round them."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeproof.graph.export import to_onnx
from edgeproof.graph.inference import symbols
from edgeproof.profile.model import Profile
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.prepare import prepare
from tests.support.flows import branches, flow
from tests.support.models import assert_same, run_ort

FAR = np.iinfo(np.int64).max
MEASURE = "s = Shape(x) b = Slice(s, v0, v1) t = Slice(s, v1, v2) c = Slice(s, v2, far) "

# name: (nodes that read x[batch, time, 6], y's shape, whether a Shape must be read at run time)
CASES = {
    "fixed_entry": ("y = Tile(x, r) r = Concat<axis=0>(v1, v1, c)", ("batch", "time", 36), False),
    "heads": (
        "h = Div(c, v2) to = Concat<axis=0>(b, t, v2, h) y = Reshape(x, to)",
        ("batch", "time", 2, 3),
        False,
    ),
    "merged": (
        "n = Mul(b, t) to = Concat<axis=0>(n, c) y = Reshape(x, to)",
        ("batch*time", 6),
        False,
    ),
    "merged_and_split_again": (
        "f = Flatten<axis=2>(x) r = Relu(f) to = Concat<axis=0>(b, t, v_last) y = Reshape(r, to)",
        ("batch", "time", 6),
        True,
    ),
    "scalars_and_casts": (
        """i = Cast<to=6>(s) g = Gather(i, zero) u = Unsqueeze(g, v0) w = Cast<to=7>(u)
           to = Concat<axis=0>(w, v_last) y = Reshape(x, to)""",
        ("batch", "6*time"),
        False,
    ),
    "class_token": (
        """want = Concat<axis=0>(b, v_last, v_last) same = Equal(want, minus_one)
           to = Where(same, one, want) e = Expand(token, to) y = Concat<axis=1>(e, x)""",
        ("batch", "time+1", 6),
        True,
    ),
    "needless_expand": ("y = Expand(x, s)", ("batch", "time", 6), False),
    "positions": ("n = Squeeze(t) y = Range(zero, n, one)", ("time",), True),
    "zeros": ("n = Size(x) u = Unsqueeze(n, v0) y = ConstantOfShape(u)", ("6*batch*time",), True),
    "all_but_the_first": ("y = Slice(x, v1, far, v1)", ("batch", "time-1", 6), False),
    "last": ("y = Slice(x, v_last, far, v1)", ("batch", 1, 6), False),
    "first_two_if_there_are_two": ("y = Slice(x, v0, v2, v1)", ("batch", None, 6), False),
    "clamped_by_a_fixed_axis": ("y = Slice(x, v0, t, v2)", ("batch", "time", None), True),
    "padded": ("y = Pad(x, pads)", ("batch", "time+3", 6), False),
    "halved": ("h = Div(t, v2) y = ConstantOfShape(h)", (None,), True),
    "branch_on_a_fixed_size": (
        f"e = Equal(c, v1) y = If(e) {branches('p = Abs(x)', 'q = Neg(x)')}",
        ("batch", "time", 6),
        False,
    ),
}


@pytest.mark.parametrize(("body", "dims", "measures"), CASES.values(), ids=CASES)
def test_one_graph_serves_every_size(body, dims, measures, tmp_path):
    weights = {"far": [FAR], "token": (1, 1, 6), "pads": [0, 1, 0, 0, 2, 0]}
    model, _ = flow(MEASURE + body, weights=weights, x=(1, 1, 6))()
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, ("batch", "time")):
        dim.dim_param = name
    onnx.save(model, path := tmp_path / "source.onnx")
    graph = prepare(load_source(path), Profile(model=path), {}, dynamic=True)
    assert graph.outputs["y"].dims == dims
    assert any(node.op in ("Shape", "Size") for node in graph.nodes) == measures
    for shape in ((1, 1, 6), (2, 7, 6), (3, 2, 6)):
        feeds = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
        assert_same(run_ort(to_onnx(graph, 21), feeds), run_ort(model, feeds))


def test_a_name_used_twice_does_not_make_a_square(tmp_path):
    model, _ = flow("y = Transpose(x)", x=(1, 1))()
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = "any"
    onnx.save(model, path := tmp_path / "source.onnx")
    graph = prepare(load_source(path), Profile(model=path), {}, dynamic=True)
    assert len(set(graph.inputs["x"].dims)) == 2


def _combined(pairs):
    operations = st.sampled_from(
        [(symbols.add, np.add), (symbols.subtract, np.subtract), (symbols.multiply, np.multiply)]
    )
    return st.builds(lambda f, a, b: (f[0](a[0], b[0]), f[1](a[1], b[1])), operations, pairs, pairs)


# A formula, and its value for each of several assignments of its names.
A, B = np.array([1, 1, 2, 7, 50]), np.array([1, 9, 2, 1, 3])
LEAVES = st.sampled_from([("a", A), ("b", B), *((n, n + 0 * A) for n in range(-2, 4))])
FORMULAS = st.recursive(LEAVES, _combined, max_leaves=5)


@given(FORMULAS, FORMULAS)
@settings(derandomize=True, deadline=None, max_examples=80)
def test_what_is_claimed_of_formulas_holds_for_numbers(first, second):
    (a, a_values), (b, b_values) = first, second
    assert np.all(eval(str(a), {"a": A, "b": B}) == a_values)
    if (is_equal := symbols.equal(a, b)) is not None:
        assert np.all((a_values == b_values) == is_equal)
    if symbols.at_least(a, 1):
        assert a_values.min() >= 1
    if (quotient := symbols.divide(a, b)) is not None:
        assert np.all(eval(str(quotient), {"a": A, "b": B}) * b_values == a_values)
