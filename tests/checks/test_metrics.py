"""Each metric against a value that is worked out by hand, and each limit from both sides."""

import numpy as np
import pytest

from edgeproof.checks.gates import device_checks
from edgeproof.profile.gates import Gates
from edgeproof.samples.stream import Labels
from edgeproof_runners.base import Measurement, Timings
from tests.support.gates import failed, judge

ROW = np.float32([[1, 2, 3, 4]])


def value(gate, want, got, **options):
    return judge(want, got, gates={gate: 0}, **options)[gate].value


def test_ssim_of_one_window_follows_the_papers_formula():
    x, y = np.random.default_rng(0).uniform(0, 1, (2, 11, 11))
    line = np.exp(-((np.arange(11) - 5) ** 2) / (2 * 1.5**2))
    weights = np.outer(line, line).ravel()
    a, b = (np.average(z.ravel(), weights=weights) for z in (x, y))
    (xx, xy), (_, yy) = np.cov(x.ravel(), y.ravel(), aweights=weights, bias=True)
    want = (2 * a * b + 1e-4) / (a * a + b * b + 1e-4) * (2 * xy + 9e-4) / (xx + yy + 9e-4)
    assert value("ssim", [x], [y], output={"peak": 1}) == pytest.approx(want)


@pytest.mark.parametrize(
    ("gate", "want"),
    [
        ("max_error", 2),
        ("relative_l2", (4 / (30 + 270)) ** 0.5),
        ("psnr", -10 * np.log10(1 / 9 / 2)),
        ("cosine", (38 / (30 * 50) ** 0.5 + 1) / 2),
    ],
)
def test_how_samples_add_up(gate, want):
    got = [ROW + np.float32([0, 0, 0, 2]), 3 * ROW]
    assert value(gate, [ROW, 3 * ROW], got) == pytest.approx(want)


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"precision": "fp32"}, 0.001),
        ({"precision": "fp16"}, 0.02),
        ({"precision": "int8"}, 0.25),
        ({"int8_weights": True}, 0.25),
    ],
)
def test_a_default_limit_holds_from_both_sides(settings, limit):
    assert failed([ROW], [ROW * (1 + 0.9 * limit)], **settings) == set()
    assert failed([ROW], [ROW * (1 + 1.1 * limit)], **settings) == {"relative_l2"}


@pytest.mark.parametrize(("precision", "wrong"), [("fp32", 1), ("fp16", 200), ("int8", 1000)])
def test_the_default_share_of_mismatches_holds_from_both_sides(precision, wrong):
    ids = np.arange(10_000)[None]
    assert failed([ids], [ids + (ids < wrong)], precision=precision) == set()
    assert failed([ids], [ids + (ids <= wrong)], precision=precision) == {"mismatches"}


def test_a_background_does_not_dilute_mismatches_and_an_empty_mask_does_not_swell_them():
    places = np.arange(10_000)[None]
    assert value("mismatches", [places < 50], [places < 49]) == pytest.approx(1 / 200)
    assert value("mismatches", [places >= 50], [places >= 49]) == pytest.approx(1 / 200)
    assert failed([places < 50, places < 1], [places < 50, places < 2]) == set()


def test_a_target_may_take_either_of_two_tied_classes():
    want, got = np.float32([[5, 5, 0]]), np.float32([[5, 5.001, 0]])
    assert value("top1_agreement", [want], [got]) == 1
    assert value("top1_agreement", [got], [want]) == 0
    assert value("top1_agreement", [np.int64([1, 2, 3, 4])], [np.int64([1, 2, 3, 0])]) == 0.75


@pytest.mark.parametrize(("top_k", "status"), [(3, "failed"), (4, "not checked")])
def test_a_top_k_that_holds_every_class_proves_nothing(top_k, status):
    checks = judge([ROW], [-ROW], gates={"topk_agreement": 1}, output={"top_k": top_k})
    assert checks["topk_agreement"].status == status


def test_labels_that_the_source_never_meets_prove_nothing():
    checks = judge([ROW], [-ROW], gates={"accuracy_drop": 0}, labels=Labels((1,)))
    assert checks["accuracy_drop"].status == "not checked"


def test_mask_iou_reads_whole_numbers_as_classes_unless_it_has_a_threshold():
    classes = np.arange(150, dtype=np.uint8).reshape(1, 10, 15)
    assert value("mask_iou", [classes], [classes + 1]) == 0
    assert value("mask_iou", [classes], [classes + 1], output={"threshold": 99.5}) == 50 / 51
    assert value("mask_iou", *([np.uint8(255) * (classes < n)] for n in (10, 20))) == 0.5


@pytest.mark.parametrize("shape", [(1, 40, 5), (1, 5, 40, 1)])
def test_logits_beside_coordinates_are_judged_on_their_own_scale(shape):
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.uniform(0, 640, (40, 4)), rng.normal(size=40)])

    def laid_out(x):
        return [(x if shape[-1] == 5 else x.T).reshape(shape)]

    assert failed(laid_out(table), laid_out(table * [1, 1, 1, 1, -1])) == {"channel_l2"}
    assert failed(laid_out(table), laid_out(table.astype(np.float16))) == set()


def test_a_coordinate_near_zero_may_have_its_neighbours_noise():
    want = np.float32([[-0.2, 240, 530, 610]])
    assert failed([want], [want + np.float32([0.3, 0.1, -0.3, 0.2])]) == set()


BOX = [10, 10, 20, 20]
LAYOUTS = {  # name: (how to read a row, the source's row, the target's, agreement)
    "xywh": ({"format": "xywh"}, [*BOX, 0.9], [14, 10, 20, 20, 0.9], 1),
    "xyxy": ({}, [*BOX, 0.9], [14, 10, 24, 20, 0.9], 0),
    "centres": ({"format": "cxcywh", "iou": 0.3}, [0, 0, 10, 10, 0.9], [5, 0, 20, 10, 0.9], 1),
    "apart": ({}, [*BOX, 0.9], [30, 30, 40, 40, 0.9], 0),
    "near_miss": ({}, [*BOX, 0.26], [*BOX, 0.21], 1),
    "far_miss": ({}, [*BOX, 0.26], [*BOX, 0.19], 0),
    "objectness": ({"columns": "objectness_scores"}, [*BOX, 0.9, 0.9], [*BOX, 0.2, 0.9], 0),
}


@pytest.mark.parametrize(("boxes", "want", "got", "agreement"), LAYOUTS.values(), ids=LAYOUTS)
def test_one_box_against_another(boxes, want, got, agreement):
    sides = ([np.float32([row])] for row in (want, got))
    assert value("box_agreement", *sides, output={"boxes": boxes}) == agreement


def test_lists_of_two_lengths_fail_where_no_box_reaches_the_threshold():
    boxes = np.float32([[*BOX, 0.2], [30, 30, 40, 40, 0.1]])
    assert failed([boxes], [boxes[:1]], gates={"box_agreement": 0.5}) == {"shape"}


def test_a_limit_itself_passes_and_each_percentile_is_its_own():
    checks = device_checks(
        Measurement("", (), Timings(tuple(range(101)))), Gates(p50_ms=50, p90_ms=89, p99_ms=99), ""
    )
    assert [(c.value, c.status) for c in checks] == [(50, "passed"), (90, "failed"), (99, "passed")]
    assert failed([ROW], [ROW], gates={"cosine": 1}) == set()


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 0.02), ("fp16", 0.25), ("int8", 0.75)])
def test_the_default_for_one_channel_holds_from_both_sides(precision, limit):
    want = np.random.default_rng(0).normal(size=(1, 64, 64))
    for share, gates in ((0.9, set()), (1.1, {"channel_l2"})):
        got = want * (1 + share * limit * (np.arange(64) == 0))
        assert failed([want], [got], precision=precision, gates={"relative_l2": 1}) == gates


def test_a_score_cannot_hide_behind_a_few_larger_numbers():
    want = np.float32([[20, 25, 30, 0.9]])
    assert "channel_l2" in failed([want], [want * [1, 1, 1, 0.5]])


def test_eight_bits_with_few_values_hold_classes():
    classes = np.uint8([range(100, 120)])
    assert failed([classes], [classes + 1]) == {"mismatches"}
