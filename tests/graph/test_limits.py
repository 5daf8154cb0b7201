"""Past a limit comes a refusal, and not an endless run."""

import numpy as np
import onnx
import pytest
from onnx import helper

from edgeproof.errors import InputError
from edgeproof.graph import limits
from edgeproof.sources.onnx.reader import load_source
from tests.support.flows import flow, loop
from tests.support.models import prepared, tiny_model

STEP = loop("h", "h2", "h2 = Sin(h)")


def graph_of(build, folder):
    model, (feeds,) = build()
    return prepared(model, feeds, folder)[0]


def with_functions(bodies):
    model, feeds = tiny_model("y = local.f0(x)", x=(2,))
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    for number, body in enumerate(bodies):
        text = f"{header} f{number} (a) => (b) {{ {body} }}"
        model.functions.append(onnx.parser.parse_function(text))
    return model, feeds


def test_a_file_past_two_gigabytes(tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.write(tiny_model("y = Neg(x)", x=(2,))[0].SerializeToString())
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="external data"):
        load_source(tmp_path / "huge.onnx")


def test_too_many_nodes_in_the_file(tmp_path):
    model, feeds = tiny_model("y = Neg(x)", x=(2,))
    node = onnx.GraphProto(node=model.graph.node).SerializeToString()
    model.graph.MergeFromString(node * limits.MAX_NODES)
    with pytest.raises(InputError, match="more than 200,000 nodes in its file"):
        prepared(model, feeds, tmp_path)


def test_functions_that_multiply(tmp_path):
    doubling = [f"t = local.f{n}(a) b = local.f{n}(t)" for n in range(1, 29)]
    with pytest.raises(InputError, match="nodes once its functions are inlined"):
        prepared(*with_functions([*doubling, "b = Neg(a)"]), tmp_path)


def test_a_function_that_calls_itself(tmp_path):
    with pytest.raises(InputError, match="nest more than 30 deep"):
        prepared(*with_functions(["b = local.f0(a)"]), tmp_path)


def nested_ifs(depth):
    model, feeds = tiny_model("", outputs=[], c=True, x=(2,))
    graph = model.graph
    for level in range(depth):
        other = onnx.parser.parse_graph(f"b () => (q{level}) {{ q{level} = Neg(x) }}")
        graph.output.add(name=f"y{level}")
        graph.node.append(helper.make_node("If", ["c"], [f"y{level}"], else_branch=other))
        graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.node.append(helper.make_node("Abs", ["x"], ["last"]))
    graph.output.add(name="last")
    return model, feeds


def test_subgraphs_nest_up_to_the_limit(tmp_path):
    assert prepared(*nested_ifs(limits.MAX_NESTING), tmp_path)[0].nodes[-1].op == "If"


@pytest.mark.parametrize("depth", [limits.MAX_NESTING + 1, 60])
def test_subgraphs_that_nest_deeper(depth, tmp_path):
    with pytest.raises(InputError, match="nest more than 30 deep"):
        prepared(*nested_ifs(depth), tmp_path)


@pytest.mark.parametrize(("trips", "nodes"), [(1024, ["Sin"] * 1024), (1025, ["Loop"])])
def test_unrolling_ends_at_the_limit(trips, nodes, tmp_path):
    build = flow(f"y = Loop(n, yes, x) {STEP}", weights={"n": trips}, x=(2,))
    graph = graph_of(build, tmp_path)
    assert [node.op for node in graph.nodes] == nodes
    assert ["stays a loop" in note.reason for note in graph.notes] == [True] * (trips > 1024)


def test_a_large_body_is_not_unrolled(tmp_path):
    body = " ".join(f"h{n + 1} = Sin(h{n})" for n in range(30))
    build = flow(f"y = Loop(n, yes, x) {loop('h0', 'h30', body)}", weights={"n": 1000}, x=(2,))
    assert [node.op for node in graph_of(build, tmp_path).nodes] == ["Loop"]


@pytest.mark.parametrize(("count", "message"), [("n", "1,000,000,000 times"), ('""', "for ever")])
def test_a_loop_that_would_not_end(count, message, tmp_path):
    build = flow(f"y = Loop({count}, yes, x) {STEP}", weights={"n": 10**9}, x=(2,))
    with pytest.raises(InputError, match=message):
        graph_of(build, tmp_path)


def test_loops_that_multiply(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 2000)
    nodes = "h2 = Sin(h)"
    for _ in range(20):
        nodes = f"h2 = Loop(two, yes, h) {loop('h', 'h2', nodes)}"
    with pytest.raises(InputError, match="functions and loops are written out"):
        graph_of(flow(f"h = Neg(x) {nodes} y = Neg(h2)", x=(2,)), tmp_path)


@pytest.mark.parametrize(
    "nodes", ["k = ConstantOfShape(huge)", "k = Expand(half, huge)", "k = Range(zero, far, one)"]
)
def test_one_huge_constant(nodes, tmp_path):
    weights = {"huge": [2**20, 2**20], "far": 2**40}
    with pytest.raises(InputError, match="the limit is 512 MiB"):
        graph_of(flow(f"{nodes} y = CastLike(k, x)", weights=weights, x=(1,)), tmp_path)


def test_many_large_constants(tmp_path):
    nodes = " ".join(f"y{n} = ConstantOfShape(large)" for n in range(4))
    with pytest.raises(InputError, match="more than 1024 MiB"):
        graph_of(flow(nodes, weights={"large": np.array([10**8])}, x=(1,)), tmp_path)


def test_a_constant_that_broadcasts_out_of_bounds(tmp_path):
    nodes = "a = ConstantOfShape(n) b = Unsqueeze(a, v1) y = Add(a, b)"
    with pytest.raises(InputError, match="the limit is 512 MiB"):
        graph_of(flow(nodes, weights={"n": [10**6]}, x=(1,)), tmp_path)
