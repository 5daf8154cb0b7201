"""Another model's file in place of the conversion: a wrong one fails, and a right one passes."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.support.commands import edgeproof, save_model, stored, write
from tests.support.models import tiny_model

pytestmark = pytest.mark.usefixtures("project")

RNG = np.random.default_rng(0)


def run(gates=(), status=0, target="android", settings=(), **profile):
    """The checks of net.onnx by gate and output."""
    section = {"gates": dict(gates), **dict(settings)}
    profile |= {"model": "net.onnx", "samples": "net.npz", "targets": {target: section}}
    write("net.yaml", json.dumps(profile))
    edgeproof(target, "net.yaml", "--on", "host-cpu", "--out", "o", status=status)
    return {(check["gate"], check["output"]): check for check in stored("o")["checks"]}


def planted(source, other, weights, x, *, status, gates=(), precision="fp16", **profile):
    save_model("net", source, weights, x=x)
    save_model("other", other, weights, x=x)
    edgeproof("android", "other.onnx", "--precision", "fp32", "--convert-only", "--out", "other")
    settings = {"converted": "other/model.tflite", "precision": precision}
    return run(gates, status, settings=settings, **profile)


def failed(checks):
    return {gate for (gate, _), check in checks.items() if check["status"] == "failed"}


def test_a_forgotten_scale_shows_as_the_error_that_it_is():
    save_model("net", "y = Neg(x)", x=np.float32(RNG.uniform(0, 1, (1, 3, 8, 8))))
    checks = run(status=1, inputs={"x": {"dtype": "uint8"}})
    assert checks["relative_l2", "y"]["value"] == pytest.approx(0.5, abs=0.05)
    assert "scale: 255" in stored("o")["notes"][-1]["remedy"]
    run(settings={"precision": "fp32"}, inputs={"x": {"dtype": "uint8", "scale": 255}})


@pytest.mark.parametrize("to", [TensorProto.UINT8, TensorProto.FLOAT])
def test_a_map_of_many_classes_that_are_all_one_too_high_fails(to):
    body = "c = ArgMax<axis=1>(x) d = Add(c, %s) y = Cast<to=" + f"{to}>(d)"
    job = body % "zero", body % "one", {"zero": 0, "one": 1}, (1, 150, 12, 12)
    checks = planted(*job, status=1, gates={"mask_iou": 0.9})
    assert failed(checks) == {"mask_iou", "mismatches"}
    assert checks["mask_iou", "y"]["value"] == 0


def test_sparse_masks_that_share_no_pixel_fail():
    source, other = "y = Greater(x, far)", "n = Neg(x) y = Greater(n, far)"
    assert failed(planted(source, other, {"far": 2.7}, (1, 1, 64, 64), status=1)) == {"mismatches"}


@pytest.mark.parametrize("score", [0.1, 0.9, -0.7, 3.0])
def test_a_negated_score_beside_coordinates_fails(score):
    weights = {"same": [1.0] * 5, "wrong": [1.0, 1, 1, 1, -1]}
    x = np.float32([[12, 240, 530, 610, score]])
    checks = planted("y = Mul(x, same)", "y = Mul(x, wrong)", weights, x, status=1)
    assert failed(checks) == {"channel_l2"}


def scores(*values):
    return np.float32([values])


PICK = "s = Add(x, %s) v, i = TopK(s, k)"
ROWS = {"k": [3], "rows": (6, 4), "zero": 0.0}
TIES = {  # name: (what follows the TopK, the scores, what the other model adds to them)
    "indices": ("y = Identity(i)", scores(0, 2, 2, 5, 1, 0), scores(0, 0, 1e-3, 0, 0, 0)),
    "order": ("y = Gather(rows, i)", scores(0, 2, 2, 5, 1, 0), scores(0, 0, 1e-3, 0, 0, 0)),
    "last_place": ("y = Gather(rows, i)", scores(0, 3, 2, 5, 2, 0), scores(0, 0, 0, 0, 1e-3, 0)),
    "last_of_many": ("y = Gather(rows, i)", scores(2, 2, 2, 5, 2, 2), scores(*range(6)) / 1e3),
}


@pytest.mark.parametrize(("tail", "x", "nudge"), TIES.values(), ids=TIES)
def test_a_tie_that_is_broken_the_other_way_is_agreement(tail, x, nudge):
    weights = ROWS | {"rows": np.float32(RNG.normal(size=(6, 4))), "nudge": nudge}
    job = f"{PICK % 'zero'} {tail}", f"{PICK % 'nudge'} {tail}", weights
    checks = planted(*job, x, status=0, precision="fp32")
    assert all("a tie counts as agreement in 1 sample" in c["detail"] for c in checks.values())
    # The same choice is wrong where the source's scores lie apart.
    planted(*job, x - nudge / 2, status=1, precision="fp32")


def test_an_argmax_may_take_any_class_within_a_step_of_half_precision():
    body, weights = "s = Add(x, %s) y = ArgMax<axis=1>(s)", {"zero": 0.0, "nudge": [0, 0.1, 0]}
    planted(body % "zero", body % "nudge", weights, [[1, 0.9995, 0], [0, 0, 1.0]], status=0)
    planted(body % "zero", body % "nudge", weights, [[1, 0.99, 0], [0, 0, 1.0]], status=1)


def test_a_tie_does_not_excuse_a_fault_after_it():
    tail, x, nudge = TIES["order"]
    other = f"{PICK % 'nudge'} g = Gather(rows, i) y = Abs(g)"
    weights = ROWS | {"rows": np.float32(RNG.normal(size=(6, 4))), "nudge": nudge}
    planted(f"{PICK % 'zero'} {tail}", other, weights, x, status=1)


def test_a_gate_that_fits_only_one_output_is_not_checked_on_the_other():
    save_model("net", "y = Relu(x) y1 = ReduceSum<keepdims=0>(x, axes)", {"axes": [2, 3]})
    checks = run({"ssim": 0.9}, target="cuda")
    assert [checks["ssim", y]["status"] for y in ("y", "y1")] == ["passed", "not checked"]


def test_gates_on_a_sequence_hold_for_each_member():
    model, feeds = tiny_model("a = Exp(x) y = SequenceConstruct(a, x)", x=(1, 4))
    model.graph.output[0].CopyFrom(helper.make_tensor_sequence_value_info("y", 1, None))
    onnx.save(model, "net.onnx")
    np.savez("net.npz", **feeds)
    gates = {"y": {"max_error": 1}, "y_1": {"cosine": 0.5}, "y_7": {"psnr": 9}}
    checks = run(target="cuda", outputs={name: {"gates": own} for name, own in gates.items()})
    assert {("max_error", "y_0"), ("max_error", "y_1"), ("cosine", "y_1")} <= checks.keys()
    assert ("cosine", "y_0") not in checks
    assert checks["psnr", "y_7"]["status"] == "not checked"


def test_a_plain_tensor_is_no_member_of_its_namesake():
    model, feeds = tiny_model(
        "y = Add(x, x_1) y_1 = Neg(x)", outputs=["y", "y_1"], x=(1, 3, 4, 5), x_1=(1, 3, 4, 5)
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), "net.onnx")
    np.savez("net.npz", **feeds)
    last = {"channels_last": True}
    checks = run(target="cuda", inputs={"x": last}, outputs={"y": last | {"gates": {"psnr": 9}}})
    for side in ("inputs", "outputs"):
        assert [port["channels_last"] for port in stored("o")[side]] == [True, False]
    assert ("psnr", "y_1") not in checks
    Path("net.yaml").write_text("model: net.onnx\noutputs: {y_2: {gates: {psnr: 9}}}")
    assert 'no output named "y_2"' in edgeproof("cuda", "net.yaml", status=2)
