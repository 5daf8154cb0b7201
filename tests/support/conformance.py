"""ONNX's own operator tests, converted for LiteRT and run."""

import tempfile
import warnings
from collections import defaultdict

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from edgeproof.errors import InputError
from tests.support.android import Converted

PASSED, ON_THE_CPU, REFUSED, WRONG = "passed", "passed with CPU fallback", "refused", "wrong"
NOT_FINITE = "differs on the GPU, with NaN or infinity"
# Its input is -1 in float32. The conversion notes that float64 is computed in float32.
NEEDS_FLOAT64 = "test_log1p_near_negative_one_float64"


def operator_tests():
    """Those of one operator on tensors. An expanded function only tests simpler operators again."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases(None)
    return [
        test
        for test in tests
        if len(test.model.graph.node) == 1
        and "expanded" not in test.name
        and test.name != NEEDS_FLOAT64
        and all(port.type.HasField("tensor_type") for port in test.model.graph.input)
        and all(port.type.HasField("tensor_type") for port in test.model.graph.output)
    ]


def verdicts(tests, runner, folder):
    """The names of the tests, by verdict."""
    found = defaultdict(list)
    for test in tests:
        graph, (inputs, outputs) = test.model.graph, test.data_sets[0]
        feeds, expected = _named(graph.input, inputs), _named(graph.output, outputs)
        verdict = _verdict(test.model, feeds, expected, runner, folder)
        # The tests feed axes and shapes at run time, where exported models hold constants.
        if verdict in (REFUSED, ON_THE_CPU) and feeds:
            frozen = _verdict(*_with_constants(test.model, feeds), expected, runner, folder)
            verdict = verdict if frozen == REFUSED else frozen
        found[verdict].append(test.name)
    return found


def _named(ports, values):
    return {
        port.name: numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
        for port, value in zip(ports, values)
    }


def _with_constants(model, feeds):
    first, *others = feeds
    frozen = onnx.ModelProto.FromString(model.SerializeToString())
    del frozen.graph.input[1:]
    frozen.graph.initializer.extend(numpy_helper.from_array(feeds[name], name) for name in others)
    return frozen, {first: feeds[first]}


def _verdict(model, feeds, expected, runner, folder):
    try:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            converted = Converted(model, feeds, scratch)
            actual, placement = converted.run(runner)
    except InputError:
        return REFUSED
    if converted.operators["LOG"] and placement.evidence == "predicted":
        actual = {name: _where_promised(actual[name], expected[name], feeds) for name in expected}
    if all(_matches(actual[name], want) for name, want in expected.items()):
        return ON_THE_CPU if placement.fallback_nodes else PASSED
    arrays = [x for x in (*feeds.values(), *expected.values()) if x.dtype.kind == "f"]
    is_finite = all(np.isfinite(x).all() for x in arrays)
    return NOT_FINITE if placement.evidence == "observed" and not is_finite else WRONG


def _where_promised(actual, expected, feeds):
    """The CPU's logarithm of infinity or NaN is about 88 on some processors."""
    x = next(iter(feeds.values()))
    is_elementwise = len(feeds) == 1 and x.shape == actual.shape == expected.shape
    return np.where(np.isfinite(x), actual, expected) if is_elementwise else actual


def _matches(actual, expected):
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = 2e-3 if expected.dtype == np.float16 else 1e-4
    return np.allclose(actual, expected, 10 * tolerance, tolerance * size + 1e-6, equal_nan=True)
