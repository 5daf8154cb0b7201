"""Our prediction against the real delegate's own count."""

import numpy as np
import pytest

from edgeproof_runners.base import Job
from tests.support.models import assert_same, run_ort

INTEGERS = np.arange(8, dtype=np.int32).reshape(1, 1, 2, 4)
SPLIT = {  # name: (body, the source nodes that are turned down)
    "at_the_end": ("a = Add(x, x) b = Mul(a, x) y = BitwiseXor(b, x)", ["y"]),
    "in_the_middle": (
        "a = Add(x, x) b = BitwiseXor(a, x) c = Mul(b, x) d = Sub(c, x) y = Max(d, x)",
        ["b"],
    ),
    "dynamic": ("a = Add(x, x) y = NonZero(a)", ["y"]),
}


@pytest.mark.parametrize(("body", "culprits"), SPLIT.values(), ids=SPLIT)
def test_a_fallback_is_predicted_and_named(convert, gpu_runner, body, culprits):
    converted = convert(body, {"x": INTEGERS})
    predicted = converted.artifact.placement
    outputs, observed = converted.run(gpu_runner)
    assert_same(outputs, run_ort(converted.model, converted.feeds))
    assert (predicted.evidence, observed.evidence) == ("predicted", "observed")
    assert predicted.fallback_nodes == observed.fallback_nodes > 0
    assert predicted.partitions == observed.partitions
    assert [n.accelerated for n in predicted.nodes] == [n.accelerated for n in observed.nodes]
    named = {node.source for node in observed.nodes if node.remedy}
    assert named == set(culprits)


DETECTOR = """
    c = Conv<pads=[1,1,1,1]>(x, w) r = Relu(c) h = Conv(r, v) f = Reshape(h, rows)
    b, s = Split<axis=1>(f, parts) boxes = Transpose<perm=[0,2,1]>(b) y1 = Sigmoid(s)
    picks = NonMaxSuppression(boxes, y1, most, iou, least) kept = Gather<axis=1>(picks, last)
    found = Gather<axis=1>(boxes, kept) y = MatMul(found, m)
"""
NUMBERS = {"rows": [1, 5, -1], "parts": [4, 1], "most": [30], "iou": [0.5], "least": [0.6]}


def detector(convert, **options):
    weights = {"w": (8, 3, 3, 3), "v": (5, 8, 1, 1), "m": (4, 16), "last": 2, **NUMBERS}
    x = np.float32(np.random.default_rng(0).normal(size=(1, 3, 6, 6)) / 20)
    return convert(DETECTOR, {"x": x, "weights": weights}, **options)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_detector_that_ends_in_nms_keeps_its_convolutions_on_the_gpu(
    convert, gpu_runner, precision
):
    converted = detector(convert, precision=precision, sampled=True)
    outputs, observed = converted.run(gpu_runner)
    expected = run_ort(converted.model, converted.feeds)
    compared = expected if precision == "fp32" else ["y1"]
    tolerance = {"fp32": 1e-4, "fp16": 0.01, "int8": 0.1}[precision]
    assert_same({k: outputs[k] for k in compared}, {k: expected[k] for k in compared}, tolerance)
    assert [n.accelerated for n in observed.nodes if n.operator == "CONV_2D"] == [True, True]
    assert [n.accelerated for n in converted.artifact.placement.nodes] == [
        n.accelerated for n in observed.nodes
    ]


def test_the_tail_grows_and_shrinks_from_one_run_to_the_next(convert, gpu_runner, tmp_path):
    converted = detector(convert)
    samples = [{"x": converted.feeds["x"] * gain} for gain in (1, 0, 30, 1)]
    measured = gpu_runner.run(Job(converted.artifact.path, samples, tmp_path))
    assert measured.delegation.accelerated
    assert len({outputs["y"].shape for outputs in measured.outputs}) > 1
    for sample, outputs in zip(samples, measured.outputs):
        assert_same(outputs, run_ort(converted.model, sample))
