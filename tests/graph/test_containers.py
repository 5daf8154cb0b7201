"""Inference through containers. No model here declares the type of an output or a subgraph port."""

import numpy as np
import onnx
import pytest

from edgeproof.errors import InputError
from edgeproof.graph.export import to_onnx
from edgeproof.graph.trace.containers import describe
from edgeproof.profile.model import Profile
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.prepare import infer_types, prepare
from tests.support.commands import edgeproof, stored
from tests.support.flows import branches, flow, loop
from tests.support.models import assert_same, run_ort

PORTS = "float[batch,4] x, float[batch,4] z, float[3,batch,4] steps, int64 n, bool c"
X = "float32[batch, 4]"


def saved(body, folder, ports=PORTS):
    model, _ = flow(body)()
    model.graph.input.extend(onnx.parser.parse_graph(f"g ({ports}) => () {{}}").input)
    onnx.save(model, folder / "source.onnx")
    return load_source(folder / "source.onnx"), Profile(model=folder / "source.onnx")


def inferred(body, folder, ports=PORTS):
    values, findings = infer_types(*saved(body, folder, ports), {})
    assert not findings
    return {name: describe(item) for name, item in values.items()}


def mapped(ports, results, nodes):
    return f"<body = g ({ports}) => ({results}) {{ {nodes} }}>"


APPEND = loop("h", "h2", "t = Neg(x) h2 = SequenceInsert(h, t)")
TYPES = {
    "construct": ("y = Identity(s)", f"sequence of 2 {X}"),
    "empty": ("y = SequenceEmpty<dtype=7>()", "empty sequence of int64"),
    "insert": (
        "y = SequenceInsert(s, steps, zero)",
        f"sequence of 3 (float32[3, batch, 4], {X}, {X})",
    ),
    "insert_at_run_time": ("y = SequenceInsert(s, x, n)", f"sequence of 3 {X}"),
    "erase": ("y = SequenceErase(s)", f"sequence of 1 {X}"),
    "erase_at_run_time": ("y = SequenceErase(s, n)", f"sequence of 1 {X}"),
    "at": ("y = SequenceAt(s, n)", X),
    "length": ("y = SequenceLength(s)", "int64[]"),
    "split": (
        "y = SplitToSequence<axis=1>(x, three)",
        "sequence of 2 (float32[batch, 3], float32[batch, 1])",
    ),
    "split_of_a_symbol": ("y = SplitToSequence<keepdims=0>(x)", "sequence of batch float32[4]"),
    "concat": ("y = ConcatFromSequence<axis=0>(s)", "float32[2*batch, 4]"),
    "stack": ("y = ConcatFromSequence<axis=-1, new_axis=1>(s)", "float32[batch, 4, 2]"),
    "optional": ("y = Optional(x)", f"optional {X}"),
    "empty_optional": ("y = Optional<type = int32[2]>()", "empty optional int32[2]"),
    "optional_sequence": ("y = Optional(s)", f"optional sequence of 2 {X}"),
    "optional_element": ("o = Optional(s) y = OptionalGetElement(o)", f"sequence of 2 {X}"),
    "optional_test": ("o = Optional(s) y = OptionalHasElement(o)", "bool[]"),
    "sequence_of_sequences": ("y = SequenceConstruct(s, s, s)", f"sequence of 3 sequence of 2 {X}"),
    "map_identity": (
        f"y = SequenceMap(s) {mapped('a', 'b', 'b = Identity(a)')}",
        f"sequence of 2 {X}",
    ),
    "map_to_shapes": (
        f"y = SequenceMap(s) {mapped('a', 'b', 'b = Shape(a)')}",
        "sequence of 2 int64[2]",
    ),
    "map_zipped": (
        f"y = SequenceMap(s, s) {mapped('a, b', 'd', 'd = Concat<axis=1>(a, b)')}",
        "sequence of 2 float32[batch, 8]",
    ),
    "map_broadcast": (
        f"y = SequenceMap(s, steps) {mapped('a, b', 'd', 'd = Less(a, b)')}",
        "sequence of 2 bool[3, batch, 4]",
    ),
    "map_over_sequences": (
        "t = SequenceConstruct(s) y = SequenceMap(t)" + mapped("a", "b", "b = SequenceAt(a, one)"),
        f"sequence of 1 {X}",
    ),
    "map_of_any_length": (
        f"t = SplitToSequence(x) y = SequenceMap(t) {mapped('a', 'b', 'b = Transpose(a)')}",
        "sequence of batch float32[4, 1]",
    ),
    "if_captures": (
        f"y = If(c) {branches('t = SequenceAt(s, one) p = Neg(t)', 'q = SequenceAt(s, n)')}",
        X,
    ),
    "if_returns_two_lengths": (
        f"y = If(c) {branches('p = SequenceErase(s)', 'q = Identity(s)')}",
        f"sequence of ? {X}",
    ),
    "if_returns_an_optional": (
        f"y = If(c) {branches('p = Optional(s)', 'q = Optional<type = seq(float[1,4])>()')}",
        f"optional sequence of 2 {X}",
    ),
    "loop_captures": (
        f"y = Loop(n, yes) {loop('', 'row', 'row = SequenceAt(s, i)')}",
        "float32[?, batch, 4]",
    ),
    "loop_carries": (f"y = Loop(three, yes, s) {APPEND}", f"sequence of 5 {X}"),
    "loop_carries_for_any_count": (
        f"e = SequenceEmpty() y = Loop(n, yes, e) {APPEND}",
        f"sequence of ? {X}",
    ),
    "loop_carries_members_of_any_size": (
        "t = Concat<axis=0>(x, z) y = Loop(n, yes, s)" + loop("h", "k", "k = SequenceInsert(h, t)"),
        "sequence of ? float32[?, 4]",
    ),
    "pick_among_sequences": (
        "u = SequenceErase(s) t = SequenceConstruct(s, u) y = SequenceAt(t, n)",
        f"sequence of ? {X}",
    ),
    "loop_keeps_a_length": (
        f"y = Loop(n, yes, s) {loop('h', 'h2', 't = SequenceErase(h) h2 = SequenceInsert(t, x)')}",
        f"sequence of 2 {X}",
    ),
    "scan_captures": (
        "y = Scan(steps) <num_scan_inputs=1, scan_output_axes=[1],"
        "body = g (r) => (row) { t = SequenceAt(s, one) row = Add(r, t) }>",
        "float32[batch, 3, 4]",
    ),
    "scan_state": (
        "y = Scan(s, steps) <num_scan_inputs=1,"
        "body = g (h, r) => (k) { k = SequenceInsert(h, r) }>",
        f"sequence of 5 {X}",
    ),
    "scan_state_over_a_symbol": (
        "e = SequenceEmpty() y = Scan(e, x) <num_scan_inputs=1,"
        "body = g (h, r) => (k) { k = SequenceInsert(h, r) }>",
        "sequence of ? float32[4]",
    ),
    "captured_three_deep": (
        "y = Loop(n, yes)"
        + loop(
            "",
            "row",
            "row = If(c)"
            + branches(
                "p = Scan(steps) <num_scan_inputs=1, body = k (r) => (e) { e = SequenceAt(s, i) }>",
                "q = Neg(steps)",
            ),
        ),
        "float32[?, 3, batch, 4]",
    ),
}


@pytest.mark.parametrize(("body", "expected"), TYPES.values(), ids=TYPES)
def test_types_follow_containers(body, expected, tmp_path):
    assert inferred(f"s = SequenceConstruct(x, z) {body}", tmp_path)["y"] == expected


def test_a_sequence_input_needs_no_samples_for_its_type(tmp_path):
    body = f"y = SequenceMap(s) {mapped('a', 'b', 'b = Transpose(a)')} y1 = SequenceAt(y, zero)"
    types = inferred(body, tmp_path, "seq(float[batch,4]) s")
    assert types["y"] == "sequence of s_length float32[4, batch]"
    assert types["y1"] == "float32[4, batch]"


def test_a_graph_with_no_container_is_inferred_as_onnx_infers_it(tmp_path):
    body = """a = MatMul(steps, w) b = Softmax(a) d = Transpose<perm=[1,2,0]>(b)
        e = ReduceMax(d, v1) f, g = Split<axis=2, num_outputs=2>(d)
        h = ArgMax<keepdims=0>(x) y = Gather(z, h)"""
    source, _ = saved(body, tmp_path, f"{PORTS}, float[4,5] w")
    theirs = onnx.shape_inference.infer_shapes(source.proto, strict_mode=True).graph
    ours = inferred(body, tmp_path, f"{PORTS}, float[4,5] w")
    assert len(theirs.value_info) == 8
    for info in [*theirs.value_info, *theirs.output]:
        tensor = info.type.tensor_type
        dims = ", ".join(str(dim.dim_param or dim.dim_value) for dim in tensor.shape.dim)
        assert (
            ours[info.name] == f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)}[{dims}]"
        )


def test_nested_sequences_at_the_interface_are_numbered_twice(tmp_path):
    body = "a = SequenceAt(s, one) b = SequenceErase(a) y = SequenceConstruct(a, b)"
    feeds = {
        name: np.full((2,), n, np.float32) for n, name in enumerate(["s_0_0", "s_1_0", "s_1_1"])
    }
    graph = prepare(*saved(body, tmp_path, "seq(seq(float[2])) s"), dict.fromkeys(feeds, (2,)))
    expected = {"y_0_0": feeds["s_1_0"], "y_0_1": feeds["s_1_1"], "y_1_0": feeds["s_1_0"]}
    assert_same(run_ort(to_onnx(graph, 21), feeds), expected)


def test_a_member_may_not_take_another_port_s_name(tmp_path):
    source, profile = saved("y = SequenceInsert(s, s_0)", tmp_path, "seq(float[2]) s, float[2] s_0")
    with pytest.raises(InputError, match='"s_0", which is taken'):
        prepare(source, profile, {"s_0": (2,)})


@pytest.mark.parametrize("target", ["android", "dla", "cuda"])
def test_sequences_at_the_interface_pass_the_checks(target, project):
    body = f"t = SequenceMap(s) {mapped('a', 'b', 'b = Tanh(a)')} y = SequenceInsert(t, x)"
    source, _ = saved(body, project, "seq(float[rows,4]) s, float[1,4] x")
    onnx.save(onnx.shape_inference.infer_shapes(source.proto), source.path)
    assert "--inputs" in edgeproof(target, source.path, "--convert-only", status=2)

    rng = np.random.default_rng(0)
    rows = {"s_0": 2, "s_1": 3, "x": 1}
    np.savez("s.npz", **{name: rng.normal(size=(n, 4)).astype("f") for name, n in rows.items()})
    edgeproof(target, source.path, "--inputs", "s.npz", "--on", "host-cpu", "--out", "out")
    report = stored("out")
    assert [port["name"] for port in report["inputs"]] == ["s_0", "s_1", "x"]
    assert [port["name"] for port in report["outputs"]] == ["y_0", "y_1", "y_2"]
