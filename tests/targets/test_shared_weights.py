"""A weight is written once, however many nodes read it."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import edgeproof, save_model, stored

TABLE = (500, 64)
IDS = np.array([[3, 499, 0]])
CASES = {
    "two_lookups": "a = Gather(w, i) b = Gather(w, j) y = Add(a, b)",
    "tied_embedding": "a = Gather(w, i) t = Transpose(w) y = MatMul(a, t)",
    "tied_and_scaled": "a = Gather(w, i) t = Transpose(w) m = MatMul(a, t) y = Mul(m, k)",
    "scaled_by_one_reader": "a = MatMul(x, w) y = Mul(a, k) n = Neg(x) y1 = MatMul(n, w)",
}


@pytest.mark.parametrize("target", ["android", "cuda"])
@pytest.mark.parametrize("body", CASES.values(), ids=CASES)
def test_a_shared_weight_is_stored_once(project, body, target):
    save_model("net", body, {"w": TABLE, "k": 0.3}, i=IDS, j=IDS[:, ::-1], x=(2, 500))
    flags = ["--inputs", "net.npz", "--precision", "fp32", "--on", "host-cpu", "--out", "out"]
    edgeproof(target, "net.onnx", *flags)
    assert stored("out")["verdict"] == "passed"
    (written,) = Path("out").glob("model.*")
    assert written.stat().st_size < 1.2 * 4 * np.prod(TABLE)


def test_weights_that_differ_in_one_entry_stay_apart(project):
    first = np.random.default_rng(0).normal(size=TABLE).astype(np.float32)
    second = first.copy()
    second[3, 1] = 9
    body = "y = Gather(w, i) y1 = Gather(v, i)"
    save_model("net", body, {"w": first, "v": second}, i=IDS)
    for target in ("android", "cuda"):
        edgeproof(target, "net.onnx", "--inputs", "net.npz", "--on", "host-cpu", "--out", target)
        assert stored(target)["verdict"] == "passed"
