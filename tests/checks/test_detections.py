"""A model that ends in non-maximum suppression, where a box at the threshold may come or go."""

import json

import numpy as np
import pytest

from edgeproof_runners.nvidia import onnx_runtime
from tests.support.commands import edgeproof, save_model, stored, write

pytestmark = pytest.mark.usefixtures("project")

DETECTOR = """
    picks = NonMaxSuppression(x, scores, most, overlap, threshold)
    which = Gather<axis=1>(picks, two)
    y = Gather<axis=1>(x, which)
    all = Gather(scores, zero)
    y1 = Gather<axis=1>(all, which)
    y2 = Size(which)
"""
CORNERS = np.float32([[[20 * i, 5, 20 * i + 15, 30] for i in range(24)]])
SCORES = np.float32([[[*np.linspace(0.9, 0.4, 20), 0.301, 0.299, 0.1, 0]]])


def detect(monkeypatch, change, gates, status):
    """The target is the source with `change` made to its scores and boxes."""
    weights = {"most": [50], "overlap": [0.5], "threshold": [0.3], "two": 2, "zero": 0}
    save_model("net", DETECTOR, weights, x=CORNERS, scores=SCORES)
    run = onnx_runtime.OnnxRuntimeRunner.run

    def changed(runner, job):
        samples = [dict(zip(("x", "scores"), change(s["x"], s["scores"]))) for s in job.samples]
        return run(runner, type(job)(**vars(job) | {"samples": samples}))

    monkeypatch.setattr(onnx_runtime.OnnxRuntimeRunner, "run", changed)
    outputs = {"y": {"boxes": {"scores": "y1"}, "gates": gates}}
    write("net.yaml", json.dumps({"model": "net.onnx", "samples": "net.npz", "outputs": outputs}))
    edgeproof("cuda", "net.yaml", "--precision", "fp32", "--out", "o", status=status)
    return {(c["gate"], c["output"]) for c in stored("o")["checks"] if c["status"] != "passed"}


def with_scores(**moved):
    def change(x, scores):
        scores = scores.copy()
        for name, score in moved.items():
            scores[0, 0, {"weakest": 20, "next": 21}[name]] = score
        return x, scores

    return change


AT_THE_THRESHOLD = {
    "goes": with_scores(weakest=0.299),
    "comes": with_scores(next=0.3005),
    "one_for_another": with_scores(weakest=0.299, next=0.301),
}


@pytest.mark.parametrize("change", AT_THE_THRESHOLD.values(), ids=AT_THE_THRESHOLD)
def test_a_box_at_the_threshold_is_for_box_agreement_to_judge(monkeypatch, change):
    assert detect(monkeypatch, change, {"box_agreement": 0.9}, 0) == set()


def test_without_that_gate_the_lists_must_be_the_same(monkeypatch):
    assert ("shape", "y") in detect(monkeypatch, AT_THE_THRESHOLD["goes"], {}, 1)


def test_the_boxes_that_both_sides_find_are_still_compared(monkeypatch):
    def change(x, scores):
        return x + np.float32(2), AT_THE_THRESHOLD["goes"](x, scores)[1]

    failed = detect(monkeypatch, change, {"box_agreement": 0.9}, 1)
    assert failed == {("relative_l2", "y"), ("channel_l2", "y")}


def test_a_target_that_finds_nothing_fails(monkeypatch):
    failed = detect(monkeypatch, lambda x, scores: (x, scores * 0), {"box_agreement": 0.9}, 1)
    assert ("box_agreement", "y") in failed
