"""int64 arithmetic on a target that has only int32."""

import numpy as np
import pytest

from tests.support.android import Converted
from tests.support.commands import edgeproof, save_model
from tests.support.models import tiny_model

IDS = np.array([[50001, -31, 120345, 7], [2**31 - 1, -(2**31), 0, 999999937]])
HASHES = {
    "product": ("p = Mul(x, k) y = Mod(p, m)", {"k": 1000003, "m": 97}),
    "large_modulus": ("p = Mul(x, k) y = Mod(p, m)", {"k": 1000003, "m": 1000000007}),
    "largest_modulus": ("p = Mul(x, k) y = Mod(p, m)", {"k": 48271, "m": 2**31 - 1}),
    "large_factor": ("p = Mul(k, x) y = Mod(p, m)", {"k": 2654435761, "m": 100003}),
    "wrapping_source": ("p = Mul(x, k) y = Mod(p, m)", {"k": 6364136223846793005, "m": 4096}),
    "two_inputs": ("p = Mul(x, x) y = Mod(p, m)", {"m": 500009}),
    "truncated": ("p = Mul(x, k) y = Mod<fmod=1>(p, m)", {"k": -100003, "m": 97}),
    "a_modulus_for_each": ("p = Mul(x, k) y = Mod(p, m)", {"k": 77777, "m": [3, 97, 65537, 10**9]}),
    "difference": (
        "p = Mul(x, k) t = Transpose(x) r = Reshape(t, s) q = Sub(r, p) n = Neg(q) y = Mod(n, m)",
        {"k": 31337, "s": [2, 4], "m": 1009},
    ),
    "n_gram": (
        "p = Mul(x, k) t = Transpose(p) s = ReduceSum(t, axis) y = Mod(s, m)",
        {"k": [3, 99991, 1000003, 7], "axis": [0], "m": 2000000011},
    ),
    "low_bits": ("p = Mul(x, k) y = Cast<to=6>(p)", {"k": 1000003}),
}


@pytest.mark.parametrize(("body", "weights"), HASHES.values(), ids=HASHES)
def test_a_remainder_is_exact_where_the_product_passes_int32(body, weights, gpu_runner, tmp_path):
    Converted(*tiny_model(body, weights=weights, x=IDS), tmp_path).check(gpu_runner)


OVERFLOWS = {
    "quotient": ("[big] p = Mul(x, k) y = Div(p, d)", IDS, "on the samples"),
    "output": ("[big] y = Mul(x, k)", IDS, "on the samples"),
    "bounds": ("w = Cast<to=7>(x) [big] y = Mul(w, k)", np.int16([1]), "can reach -32768098304"),
    "cast": ("[big] y = Cast<to=7>(x)", np.float32([3e9]), "reaches 3000000000"),
}


@pytest.mark.parametrize("words", [["android"], ["cuda", "--device", "orin-jp5"]], ids=" ".join)
@pytest.mark.parametrize(("body", "x", "says"), OVERFLOWS.values(), ids=OVERFLOWS)
def test_an_overflow_that_cannot_be_avoided_is_refused(project, words, body, x, says):
    save_model("net", body, {"k": 1000003, "d": 1000}, x=x)
    said = edgeproof(*words, "net.onnx", "--inputs", "net.npz", "--convert-only", status=2)
    assert '"big"' in said and says in said


def test_values_that_fit_are_converted_as_they_are(project):
    save_model("net", "p = Mul(x, k) y = Div(p, d)", {"k": 1000003, "d": 1000}, x=[5, -2000])
    edgeproof("android", "net.onnx", "--inputs", "net.npz", "--on", "host-cpu")


def test_a_tensorrt_that_has_int64_keeps_it(project):
    save_model("net", "y = Mul(x, k)", {"k": 1000003}, x=IDS)
    edgeproof("cuda", "net.onnx", "--inputs", "net.npz")
