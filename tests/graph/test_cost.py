import pytest

from edgeproof.graph.cost import Cost, Costs, by_source
from tests.support.commands import edgeproof, save_model, stored
from tests.support.models import prepared, tiny_model

CASES = {  # name: (body, input, weights, products)
    "conv": ("y = Conv<group=2>(x, w)", (1, 4, 7, 9), (6, 2, 3, 3), 6 * 5 * 7 * 2 * 9),
    "deconv": ("y = ConvTranspose<strides=[2,2]>(x, w)", (1, 4, 3, 5), (4, 6, 2, 2), 60 * 24),
    "matmul": ("y = MatMul(x, w)", (2, 3, 5), (5, 7), 2 * 3 * 5 * 7),
    "gemm": ("y = Gemm<transA=1>(x, w)", (5, 3), (5, 7), 3 * 5 * 7),
    "einsum": ('y = Einsum<equation="...ij,jk->...ik">(x, w)', (2, 3, 5), (5, 7), 2 * 3 * 5 * 7),
    "elementwise": ("y = Mul(x, w)", (2, 3), (2, 3), 0),
}


@pytest.mark.parametrize(("body", "x", "w", "products"), CASES.values(), ids=CASES)
def test_products_are_multiply_accumulates(body, x, w, products, tmp_path):
    graph, _ = prepared(*tiny_model(body, weights={"w": w}, x=x), tmp_path)
    assert Costs.of(graph).before.products == products


def test_a_shared_weight_counts_for_its_first_reader(tmp_path):
    body = "a = MatMul(x, w) t = Tanh(a) y = MatMul(t, w)"
    graph, _ = prepared(*tiny_model(body, weights={"w": (5, 5)}, x=(3, 5)), tmp_path)
    costs = by_source(graph)
    assert (costs["a"], costs["y"]) == (Cost(75, 100, 60, 1), Cost(75, 0, 60, 1))


def test_the_report_and_inspect_show_what_a_rewrite_adds(project):
    body = "c = Conv(x, w) d = DepthToSpace<blocksize=2>(c) y = Erf(d)"
    save_model("net", body, {"w": (8, 3, 1, 1)}, x=(1, 3, 10, 10))
    said = edgeproof("dla", "net.onnx", "--convert-only", "--out", "out")
    cost = stored("out")["cost"]
    assert (cost["before"]["products"], cost["after"]["products"]) == (2400, 2400 + 6400)
    assert [growth["after"]["products"] for growth in cost["grown"]] == [6400]
    for text in (said, edgeproof("inspect", "net.onnx", "--target", "dla")):
        assert "products 2.4 k -> 8.8 k" in text
        assert " % of the products" in text
