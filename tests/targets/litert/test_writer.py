"""What other readers need of the file. Versions follow LiteRT's op_version.cc."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edgeproof.targets.litert import writer
from tests.support.android import Converted
from tests.support.models import tiny_model

X = (1, 8, 6, 5)
LOOKUP = {"x": np.array([3, 1], np.int32), "weights": {"w": (20, 8)}}
CASES = {  # name: (body, inputs and weights, the versions above 1, min_runtime_version)
    "plain": ("y = Relu(x)", {"x": X}, {}, "1.14.0"),
    "groups": (
        "y = Conv<group=2>(x, w)",
        {"x": X, "weights": {"w": (4, 4, 3, 3)}},
        {"CONV_2D": 6, "DEQUANTIZE": 3},
        "2.9.0",
    ),
    "half_pixel": (
        'y = Resize<mode="linear">(x, , s)',
        {"x": X, "weights": {"s": [1, 1, 2.0, 2]}},
        {"RESIZE_BILINEAR": 3},
        "2.2.0",
    ),
    "half_table": ("y = Gather(w, x)", LOOKUP, {"CAST": 5}, "2.20.0"),
}


def read(converted):
    return schema.ModelT.InitFromPackedBuf(converted.artifact.path.read_bytes())


@pytest.mark.parametrize(("body", "given", "versions", "runtime"), CASES.values(), ids=CASES)
def test_versions_are_true(gpu_runner, tmp_path, body, given, versions, runtime):
    model = read(
        Converted(*tiny_model(body, **given), tmp_path, precision="fp16").check(gpu_runner)
    )
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    found = {names[code.builtinCode]: code.version for code in model.operatorCodes}
    assert {name: number for name, number in found.items() if number > 1} == versions
    (entry,) = model.metadata
    assert entry.name == b"min_runtime_version"
    assert bytes(model.buffers[entry.buffer].data).rstrip(b"\0").decode() == runtime


def test_a_mask_is_sliced_with_a_stride_on_the_gpu(gpu_runner, tmp_path):
    """The delegate stops at version 2 of STRIDED_SLICE, and booleans take version 3."""
    bounds = {"start": [0], "end": [5], "axis": [3], "step": [2]}
    body = "m = Greater(x, z) y = Slice(m, start, end, axis, step)"
    Converted(*tiny_model(body, x=X, z=X, weights=bounds), tmp_path).check(gpu_runner)


@pytest.mark.parametrize("fits", [True, False])
def test_weights_lie_inside_the_flatbuffer_if_they_fit(gpu_runner, tmp_path, monkeypatch, fits):
    if not fits:
        monkeypatch.setattr(writer, "_MAX_INSIDE_BYTES", 100)
    converted = Converted(*tiny_model("y = Gather(w, x)", **LOOKUP), tmp_path).check(gpu_runner)
    (table,) = (b for b in read(converted).buffers if b.size or np.size(b.data) > 256)
    assert (table.data is not None, table.offset == 0) == (fits, fits)
    weights = converted.model.graph.initializer[0].raw_data
    assert converted.artifact.path.read_bytes().index(weights) % 64 == 0
