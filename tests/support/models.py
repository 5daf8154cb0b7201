"""Tiny models written in ONNX's text syntax, and ONNX Runtime as the oracle."""

import zlib

import numpy as np
import onnx
import onnxruntime as ort

from edgeproof.profile.model import Profile
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.onnx.text import text_model
from edgeproof.sources.prepare import prepare


def tiny_model(body, *, opset=21, weights=None, outputs=None, **inputs):
    """A model with untyped outputs, and a sample for it.

    An input or a weight is a shape (a tuple, filled with seeded normal values) or its values.
    The outputs are y, y1, y2 and so on, unless they are named.
    """
    rng = np.random.default_rng(zlib.crc32(body.encode()))

    def array(given):
        if isinstance(given, tuple):
            return np.asarray(rng.normal(size=given), np.float32)
        values = np.asarray(given)
        is_typed = isinstance(given, np.ndarray | np.generic)
        return values if is_typed or values.dtype.kind != "f" else values.astype(np.float32)

    feeds = {name: array(given) for name, given in inputs.items()}
    constants = {name: array(given) for name, given in (weights or {}).items()}
    return text_model(body, feeds, constants, outputs, opset), feeds


def open_ort(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def run_ort(model, feeds):
    session = open_ort(model)
    return dict(zip([port.name for port in model.graph.output], session.run(None, feeds)))


def prepared(model, feeds, folder, **profile):
    """The graph that a target would be given, and the profile that it was prepared with."""
    path = folder / "source.onnx"
    onnx.save(model, path)
    profile = Profile(model=path, **profile)
    shapes = {name: value.shape for name, value in feeds.items()}
    return prepare(load_source(path), profile, shapes), profile


def assert_same(actual, expected, tolerance=1e-4):
    """Integers must be equal, and floats close, relative to the tensor's own size."""
    assert actual.keys() == expected.keys()
    for name, want in expected.items():
        got = actual[name]
        assert got.shape == want.shape, name
        if want.dtype.kind == "f":
            size = np.abs(want[np.isfinite(want)]).max(initial=1e-6)
            np.testing.assert_allclose(got, want, tolerance, tolerance * size, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)
