import numpy as np
import pytest

from edgeproof.graph.bounds import Bounds
from tests.support.models import prepared, run_ort, tiny_model

WEIGHTS = {"w": (6, 4), "k": (2, 3, 1), "c": (3, 1), "two": 2.0, "low": -0.5, "n": 1}
CASES = {  # name: (body, whether it is bounded)
    "input": ("y = Relu(x)", False),
    "gate": ("t = Tanh(x) a = Mul(t, c) b = Sub(two, a) y = Neg(b)", True),
    "product": ("t = Sigmoid(x) m = MatMul(t, w) y = Gelu(m)", True),
    "convolution": ("t = Clip(x, low, two) y = Conv(t, k)", True),
    "quotient": ("t = Sigmoid(x) d = Add(t, two) y = Div(c, d)", True),
    "divisor_near_zero": ("t = Tanh(x) y = Div(two, t)", False),
    "choice": ("g = Greater(x, two) t = Sin(x) y = Where(g, c, t)", True),
    "moves": ("t = Cos(x) a = Add(t, c) b = Transpose(a) y = Concat<axis=0>(b, b)", True),
    "index": ("i = ArgMax<axis=2>(x) j = Sub(i, n) y = Cast<to=1>(j)", True),
    "wrapped": ("i = ArgMax<axis=2>(x) j = Sub(i, n) u = Cast<to=2>(j) y = Cast<to=1>(u)", True),
}


@pytest.mark.parametrize(("body", "is_bounded"), CASES.values(), ids=CASES)
def test_the_bounds_hold_every_result(body, is_bounded, tmp_path):
    model, feeds = tiny_model(body, weights=WEIGHTS, x=(50, 3, 6))
    low, high = ends = Bounds().of(prepared(model, feeds, tmp_path)[0].outputs["y"])
    assert (ends.magnitude < 1000) == is_bounded
    for scale in (0.01, 1, 1e4):
        y = run_ort(model, {"x": feeds["x"] * np.float32(scale)})["y"]
        assert (low - 1e-5 <= y).all() and (y <= high + 1e-5).all()
