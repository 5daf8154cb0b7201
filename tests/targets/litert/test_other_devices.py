"""Devices that take less than our table says: by their profiles, and the classic delegate."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edgeproof.errors import InputError
from edgeproof.targets.litert.substitutes import FORMS as SUBSTITUTES
from edgeproof.targets.probes.forms import FORMS
from tests.support.android import Converted
from tests.support.components import require
from tests.support.models import run_ort

OLD_RUNTIME = Path(__file__).parents[3] / ".tools/litert/tflite-2.14"


@pytest.fixture(scope="module")
def users(tmp_path_factory):
    """For each operator, the first probes that have it."""
    found, folder = {}, tmp_path_factory.mktemp("users")
    for probe in (x for x in FORMS if "int32" not in x.name):
        for code in Converted(*probe.model(), folder).operators:
            found.setdefault(code, []).append(probe)
    return found


@pytest.mark.parametrize("code", sorted({*SUBSTITUTES, "GELU", "SOFTMAX"} - {"CONCATENATION"}))
def test_an_operator_that_a_device_gets_wrong_is_written_in_another_way(
    code, users, gpu_runner, tmp_path
):
    for probe in users[code][:2]:
        converted = Converted(*probe.model(), tmp_path, litert={"miscomputes": [code.lower()]})
        assert code not in converted.check(gpu_runner).operators


def test_with_no_other_way_the_conversion_says_so(convert):
    body, given = "y = Exp(x)", {"x": (1, 4)}
    (note,) = convert(body, given, litert={"miscomputes": ["EXP"]}).artifact.notes
    assert "EXP, which this device got wrong" in note.reason
    assert convert(body, given, litert={"refuses": ["EXP"]}).artifact.placement.fallback_nodes
    with pytest.raises(InputError, match='no operator "EXPO"'):
        convert(body, given, litert={"refuses": ["EXPO"]})


def test_a_half_precision_lookup_table_loads_on_tflite_2_14(convert):
    require(OLD_RUNTIME.exists(), "no old runtime: run `make test-tools`")
    converted = convert(
        "e = Gather(table, x) n = LayerNormalization(e, g) m = MatMul(n, w) y = Gelu(m)",
        {"x": [[3, 0, -1]], "weights": {"table": (40, 16), "g": (16,), "w": (16, 8)}},
        precision="fp16",
        litert={"classic": True},
    )
    code = (
        "import sys, numpy; from tflite_runtime.interpreter import Interpreter; "
        "run = Interpreter(sys.argv[1]).get_signature_runner(); "
        "print(run(x=numpy.int32([[3, 0, -1]]))['y'].tolist())"
    )
    command = [sys.executable, "-S", "-c", code, converted.artifact.path]
    got = subprocess.check_output(command, env={"PYTHONPATH": str(OLD_RUNTIME)})
    wanted = run_ort(converted.model, converted.feeds)["y"]
    np.testing.assert_allclose(json.loads(got), wanted, atol=0.02)
    placed = {node.operator: node.accelerated for node in converted.artifact.placement.nodes}
    assert (placed["EMBEDDING_LOOKUP"], placed["FULLY_CONNECTED"]) == (False, True)


ON_OPENGL = {  # name: (body, constants, whether it is taken)
    "picture network": (
        "c = Conv<pads=[1,1,1,1]>(x, w) h = HardSwish(c) g = GlobalAveragePool(h) s = Sigmoid(g) "
        "m = Mul(h, s) p = Pad(m, pads, fill) y = Relu(p)",
        {"w": (12, 3, 3, 3), "pads": [0, 0, 1, 0] * 2, "fill": 1.5},
        True,
    ),
    "broadcast constants": ("m = Mul(x, c) s = Sub(m, c) y = Softmax(s)", {"c": (3, 1, 1)}, True),
    "long mean": ("t = Tile(x, n) y = GlobalAveragePool(t)", {"n": [1, 1, 7, 7]}, True),
    "depth multiplier": ("y = Conv<group=3>(x, w)", {"w": (6, 1, 3, 3)}, True),
    "one tensor twice": ("r = Tanh(x) y = Max(r, r)", {}, True),
    "no shader": ("r = Relu(x) t = Transpose<perm=[0,1,3,2]>(r) y = MatMul(r, t)", {}, False),
    "a batch": ("y = Concat<axis=0>(x, x)", {}, False),
    "not parsed": ("r = Relu(x) y = Round(r)", {}, False),
}


@pytest.mark.parametrize(("body", "weights", "is_taken"), ON_OPENGL.values(), ids=ON_OPENGL)
def test_the_opengl_table_holds_on_the_real_delegate(convert, mediapipe, body, weights, is_taken):
    given = {"x": (1, 3, 5, 6), "weights": weights}
    converted = convert(body, given, precision="fp16", litert={"opengl": True})
    np.save(sample := converted.folder / "x.npy", converted.feeds["x"])
    got = mediapipe("on_opengl", converted.artifact.path, sample)
    seen = got is not None and "not supported by GPU delegate" not in mediapipe.log
    assert seen == is_taken == (not converted.artifact.placement.fallback_nodes), mediapipe.log
    if is_taken:
        wanted = run_ort(converted.model, converted.feeds)["y"]
        np.testing.assert_allclose(got, wanted.ravel(), atol=0.01)
