"""Bit masks, assignment through a mask, and TensorRT's NMS plugin."""

import numpy as np
import pytest

from tests.support.android import Converted
from tests.support.decomposition import case, codes, each, integers, uniform
from tests.support.models import assert_same

WHOLE = integers(-5000, 5000, 4, 5)
PLACES = "m = Greater(x, zero) n = NonZero(m) p = Transpose<perm=[1,0]>(n)"


def masked(updates, **more):
    weights = {"zero": 0.0, "first": [0], "second": [1], "two": 2.0, **more}
    return case(f"{PLACES} {updates} y = ScatterND(x, p, u)", x=(4, 5), weights=weights)


COUNT = "s = Shape(p) c = Slice(s, first, second)"
CASES = {
    **{
        f"{name}_{label}": case(f"y = Bitwise{name}(x, m)", x=WHOLE, weights={"m": mask})
        for name in ("And", "Or", "Xor")
        for label, mask in {"runs": 0b1101100, "negative": -8, "each": [0, 1, 6, 255, 1025]}.items()
    },
    "bytes": case(
        'y = BitwiseAnd(x, m) y1 = BitShift<direction="RIGHT">(x, n)'
        ' y2 = BitShift<direction="LEFT">(x, n)',
        x=codes(np.uint8, 4, 5),
        weights={"m": np.uint8(0xF0), "n": np.uint8(3)},
    ),
    "assigned_a_function": masked("g = GatherND(x, p) e = Exp(g) u = Mul(e, two)"),
    "assigned_a_number": masked(f"{COUNT} u = Expand(two, c)"),
    "assigned_in_turn": masked(f"{COUNT} u = Slice(rows, first, c)", rows=(20,)),
}


@each(CASES)
def test_values_are_kept(build, check):
    check(build)


def plugin(attributes, boxes, reads="boxes, scores", **weights):
    return case(
        "y, y1, y2, y3 = TRT.EfficientNMS_TRT<max_output_boxes=6, iou_threshold=0.3,"
        f" score_threshold=0.8{attributes}>({reads})",
        boxes=boxes,
        scores=uniform(0, 1, 2, 9, 3),
        weights=weights,
    )


CORNERS = uniform(0, 4, 2, 9, 4) + np.float32([0, 0, 4, 4])
PLUGINS = {
    "corners": plugin("", CORNERS),
    "any_class_suppresses": plugin(", class_agnostic=1, background_class=1", CORNERS),
    "anchors": plugin(
        ", box_coding=1", uniform(-1, 1, 2, 9, 4), "boxes, scores, a", a=uniform(1, 3, 1, 9, 4)
    ),
}


@pytest.mark.parametrize("build", PLUGINS.values(), ids=PLUGINS)
def test_the_nms_plugin_gives_its_makers_result(build, reference, cpu_runner, tmp_path):
    expected = reference(build)(**build()[1])
    assert expected["y"].min() > 0
    assert_same(Converted(*build(), tmp_path).run(cpu_runner)[0], expected)
