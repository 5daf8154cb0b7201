from pathlib import Path

import numpy as np
import pytest

from edgeproof.checks.gates import device_checks, placement_checks, unchecked
from edgeproof.contract import Placement
from edgeproof.errors import InputError
from edgeproof.profile.gates import Gates
from edgeproof.profile.model import Deployment, Profile
from edgeproof.samples.stream import Labels
from edgeproof_runners.base import DeviceError, Measurement, Timings
from tests.support.gates import failed, judge

RNG = np.random.default_rng(0)


def detections(classes, score):
    boxes = RNG.uniform(0, 640, (1, 500, 4))
    return np.concatenate([boxes, RNG.uniform(0, score, (1, 500, classes))], -1)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize(("classes", "score"), [(80, 1), (1, 1), (1, 0.02)])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_a_detector_with_its_scores_zeroed_fails_by_default(precision, classes, score, order):
    want = detections(classes, score)
    got = np.where(np.arange(4 + classes) < 4, want, 0)
    assert "channel_l2" in failed(
        [want.transpose(order)], [got.transpose(order)], precision=precision
    )


def test_shuffled_scores_cannot_hide_behind_boxes():
    want = detections(1, 0.5)
    got = want.copy()
    got[0, :, 4] = want[0, ::-1, 4]
    assert failed([want], [got]) == {"channel_l2"}


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


FAITHFUL = {  # name: (values before the last layer, that layer)
    "logits": (3 * RNG.normal(size=(20, 1, 1000)), lambda x: x),
    "probabilities": (4 * RNG.normal(size=(3, 1, 40, 600)), softmax),
    "dying_channels": (
        RNG.normal(size=(3, 1, 512, 7, 7)) - np.linspace(0, 3, 512)[:, None, None],
        lambda x: 50 * np.maximum(x, 0),
    ),
    "an_empty_mask": (
        RNG.normal(size=(2, 1, 1, 9, 9)) - np.reshape([0, 15], (2, 1, 1, 1, 1)),
        lambda x: 1 / (1 + np.exp(-x)),
    ),
}


@pytest.mark.parametrize(("inner", "last"), FAITHFUL.values(), ids=FAITHFUL)
def test_half_precision_noise_passes_by_default(inner, last):
    got = last(inner + 0.004 * inner[0].std() * RNG.normal(size=inner.shape)).astype(np.float16)
    got[np.abs(got) < 6.1e-5] = 0
    assert failed(last(inner), got) == set()


X = RNG.normal(size=(1, 16))
NEVER = {  # name: (source, target, gate)
    "nan": ([X], [np.where(X > 1, np.nan, X)], "finite"),
    "infinity": ([X], [np.where(X > 1, np.inf, X)], "finite"),
    "nan_in_both": ([np.where(X > 1, np.nan, X)], [np.where(X > 1, np.nan, X)], "finite"),
    "constant": ([1 + X * 1e-6], [X * 0 + 1], "varies"),
    "constant_in_both": ([X * 0], [X * 0], "varies"),
    "ignores_its_input": ([X, X + 1e-6], [X, X], "varies"),
    "other_shape": ([X], [X[:, :8]], "shape"),
    "missing": ([X], [{"z": X}], "shape"),
}


@pytest.mark.parametrize(("want", "got", "gate"), NEVER.values(), ids=NEVER)
def test_some_outputs_pass_no_limit(want, got, gate):
    assert failed(want, got, gates={"relative_l2": 1e9, "channel_l2": 1e9}) == {gate}


def test_an_intended_infinity_or_constant_can_be_allowed_only_where_the_source_has_it():
    masked, gates = np.where(X > 1, -np.inf, X), {"finite": False, "varies": False}
    assert failed([masked], [masked], gates=gates) == failed([X * 0], [X * 0], gates=gates) == set()
    assert "finite" in failed([masked], [-masked], gates=gates)
    assert "varies" in failed([X], [X * 0], gates=gates)


def test_metrics_have_their_usual_values():
    want, got = np.float32([[0, 1, 2, 4]]), np.float32([[0, 1, 2, 3]])
    gates = {"max_error": 1, "cosine": 0.999, "correlation": 0, "psnr": 0}
    checks = judge([want], [got], gates=gates)
    assert checks["max_error"].value == 1
    assert checks["relative_l2"].value == pytest.approx(21**-0.5)
    assert checks["cosine"].value == pytest.approx(17 / (21 * 14) ** 0.5)
    assert checks["correlation"].value == pytest.approx(np.corrcoef(want, got)[0, 1])
    assert checks["psnr"].value == pytest.approx(10 * np.log10(4**2 / 0.25))
    assert (checks["max_error"].status, checks["cosine"].status) == ("passed", "failed")


def test_one_bad_sample_fails_and_is_named():
    want = list(RNG.normal(size=(500, 1, 16)))
    checks = judge(want, [*want[:7], want[7][:, ::-1], *want[8:]], gates={"psnr": 60})
    assert checks["channel_l2"].status == checks["psnr"].status == "failed"
    assert "worst sample: s7" in checks["psnr"].detail


def test_an_outputs_own_limit_wins():
    own = {"gates": {"max_error": 1}}
    assert failed([X], [X + 0.001], gates={"max_error": 0}, output=own) == set()


def test_integers_must_be_equal_but_pixels_need_only_be_close():
    ids, pixels = np.arange(1000, 1100)[None], np.arange(100, 200, dtype=np.uint8)[None]
    assert failed([ids], [ids + 1]) == {"mismatches"}
    assert failed([pixels], [pixels + 1]) == set()


def test_padded_selections_are_compared_without_their_padding():
    rows = np.int64([[0, 0, 3], [0, 1, 5]])
    assert failed([rows], [np.vstack([rows, [[-1] * 3]])], padded_nms=True) == set()
    assert failed([rows], [np.vstack([rows, [[0, 1, 6]]])], padded_nms=True) == {"shape"}


def test_a_run_that_lost_samples_is_no_result():
    with pytest.raises(DeviceError, match="1 of 2 samples"):
        judge([X, X], [X])


SOURCE = np.float32([[[9, 1, 0]], [[0, 9, 1]], [[0, 1, 1.1]], [[9, 0, 1]]])
TARGET = np.float32([[[9, 1, 0]], [[0, 9, 1]], [[0, 1.1, 1]], [[0, 1, 9]]])


def test_class_agreement_and_accuracy_drop():
    gates = {"top1_agreement": 0.9, "topk_agreement": 0.7, "accuracy_drop": 0.01}
    checks = judge(SOURCE, TARGET, gates=gates, output={"top_k": 2}, labels=Labels((0, 1, 2, 1)))
    assert [checks[gate].value for gate in gates] == [0.5, 0.75, 0.25]
    sure = judge(SOURCE, TARGET, gates=gates, output={"confidence": 0.9})
    assert sure["top1_agreement"].value == pytest.approx(2 / 3)
    assert sure["accuracy_drop"].status == "not checked"


@pytest.mark.parametrize("labels", [Labels((0, 1, 2, 3)), Labels((0, 1, 0, 1), ("cat", "dog"))])
def test_labels_that_are_not_the_models_classes_are_refused(labels):
    with pytest.raises(InputError, match="has 3"):
        judge(SOURCE, TARGET, gates={"accuracy_drop": 0.01}, labels=labels)


def test_an_embedding_is_judged_row_by_row():
    want, got = np.float32([[100, 0], [0, 1]]), np.float32([[100, 0], [1, 0]])
    assert judge([want], [got], gates={"embedding_cosine": 0.9})["embedding_cosine"].value == 0


def test_ssim_of_flat_pictures_is_their_luminance_term():
    want, got = np.full((1, 16, 16, 3), 0.5), np.full((1, 16, 16, 3), 0.25)
    check = judge([want], [got], gates={"ssim": 0.9}, output={"peak": 1})["ssim"]
    assert check.value == pytest.approx((0.25 + 1e-4) / (0.3125 + 1e-4))
    assert judge([X], [X], gates={"ssim": 0.9})["ssim"].status == "not checked"


@pytest.mark.parametrize(
    ("form", "iou"),
    [
        (lambda m: m, 1 / 3),
        (lambda m: m * 0.8 + 0.1, 1 / 3),
        (lambda m: m * 8.0 - 4, 1 / 3),
        (lambda m: np.concatenate([~m, m & False, m], 1) * 1.0, (1 / 3 + 2 / 4) / 2),
    ],
    ids=["flags", "probabilities", "logits", "classes"],
)
def test_mask_iou(form, iou):
    want, got = (
        np.tile(np.array(row, bool), (1, 1, 5, 1)) for row in ([1, 1, 0, 0, 0], [0, 1, 1, 0, 0])
    )
    assert judge([form(want)], [form(got)], gates={"mask_iou": 1})[
        "mask_iou"
    ].value == pytest.approx(iou)


CAT, DOG, NOTHING = [0, 0, 10, 10, 0.9, 0], [20, 20, 40, 40, 0.8, 1], [0, 0, 1, 1, 0.01, 0]
BOXES = {  # name: (the target's rows, agreement with [CAT, DOG, NOTHING])
    "another_order": ([DOG, NOTHING, CAT], 1),
    "one_lost": ([CAT, NOTHING, NOTHING], 2 / 3),
    "another_class": ([CAT, [*DOG[:5], 0], NOTHING], 0.5),
    "moved": ([CAT, [30, 30, 50, 50, 0.8, 1], NOTHING], 0.5),
}


@pytest.mark.parametrize(("rows", "agreement"), BOXES.values(), ids=BOXES)
@pytest.mark.parametrize("layout", ["table", "raw_head", "two_outputs"])
def test_box_agreement(rows, agreement, layout):
    def arrange(rows):
        table = np.float32([[*rows, *[NOTHING] * 6]])
        corners, scores = table[..., :4], table[..., 4:5] * (table[..., 5:] == [0, 1])
        sizes = corners[..., 2:] - corners[..., :2]
        head = np.concatenate([corners[..., :2] + sizes / 2, sizes, scores], -1).swapaxes(1, 2)
        return {"table": table, "raw_head": head, "two_outputs": {"y": corners, "s": scores}}[
            layout
        ]

    boxes = {
        "table": {"columns": "score_class"},
        "raw_head": {"format": "cxcywh"},
        "two_outputs": {"scores": "s"},
    }[layout]
    output = {"boxes": boxes, "gates": {"box_agreement": 0.9}}
    checks = judge([arrange([CAT, DOG, NOTHING])], [arrange(rows)], output=output)
    assert checks["box_agreement"].value == pytest.approx(agreement)


@pytest.mark.parametrize(
    ("evidence", "nodes", "status"),
    [
        ("observed", 0, "passed"),
        ("observed", 1, "failed"),
        ("predicted", 0, "not checked"),
        ("predicted", 1, "failed"),
    ],
)
def test_only_an_observed_placement_passes(evidence, nodes, status):
    [check] = placement_checks(Placement(evidence, "GPU", (), nodes, 1), Gates(fallback_nodes=0))
    assert check.status == status


def test_latency_needs_timings():
    gates = Gates(p50_ms=2, p99_ms=2)
    timings = Timings((1.0,) * 90 + (9.0,) * 10)
    assert [c.status for c in device_checks(Measurement("", (), timings), gates, "")] == [
        "passed",
        "failed",
    ]
    assert [c.status for c in device_checks(None, gates, "")] == ["not checked"] * 2


def test_a_run_that_measures_nothing_lists_every_gate():
    profile = Profile(model=Path("m.onnx"), outputs={"y": {"gates": {"ssim": 0.9}}})
    checks = unchecked(profile, Deployment(gates={"fallback_nodes": 0, "p50_ms": 1}), "why")
    assert [c.gate for c in checks] == ["relative_l2", "ssim", "fallback_nodes", "p50_ms"]
    assert {c.status for c in checks} == {"not checked"}
