"""Cases for decompositions, and their results as ONNX."""

import numpy as np
import onnx
import pytest

from edgeproof.graph.decompose import decompose
from edgeproof.graph.export import to_onnx
from edgeproof.precision.half.forms import guard
from tests.support.models import prepared, run_ort, tiny_model

# What every target has in some form. Decomposing these too is a case of its own.
COMMON = {"Clip", "Mod", "Softmax"}


def case(body, **arguments):
    """A model and its sample, made when the test runs. See `tiny_model`."""

    def build():
        model, feeds = tiny_model(body, **arguments)
        domains = {"com.microsoft": 1, "ai.onnx.ml": 5 if "TreeEnsemble<" in body else 3, "TRT": 1}
        model.opset_import.extend(
            onnx.helper.make_opsetid(domain, version)
            for domain, version in domains.items()
            if f"{domain}." in body
        )
        return model, feeds

    return build


def each(cases, name="build"):
    return pytest.mark.parametrize(name, cases.values(), ids=cases)


def integers(low, high, *shape, dtype=np.int64):
    """Seeded, from low to high inclusive."""
    rng = np.random.default_rng([high - low, *shape])
    return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)


def codes(dtype, *shape):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)


def uniform(low, high, *shape):
    return np.asarray(np.random.default_rng([7, *shape]).uniform(low, high, shape), np.float32)


def decomposed(model, feeds, folder, *, half=False):
    graph, _ = prepared(model, feeds, folder)
    return decompose(guard(graph) if half else graph, lambda node: node.op in COMMON, half=half)


def run_decomposed(model, feeds, folder, *, half=False):
    """The decomposed graph's results in ONNX Runtime."""
    return run_ort(to_onnx(decomposed(model, feeds, folder, half=half), 22), feeds)
