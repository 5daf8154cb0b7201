"""Exact forms cost about what their source does, and one that costs too much is not made."""

import tracemalloc

import pytest

from edgeproof.profile.dla import Dla
from tests.support.models import tiny_model
from tests.targets.dla.converting import ORIN, checked, convert


def conv(attrs, w, x):
    return f"y = Conv<{attrs}>(x, w, b)", {"w": w, "b": w[:1]}, x


def bilinear(*scales, attrs="", x=(1, 2, 5, 7)):
    return f'y = Resize<mode="linear"{attrs}>(x, , s)', {"s": [1.0, 1.0, *map(float, scales)]}, x


def with_limits(**limits):
    return ORIN.model_copy(update={"dla": Dla(**limits)})


CHEAP = {
    "dilation_36": conv("dilations=[36,36], pads=[36,36,36,36]", (64, 64, 3, 3), (1, 64, 48, 50)),
    "dilation_strided": conv(
        "dilations=[40,2], strides=[2,3], pads=[7,1,45,2]", (32, 32, 3, 2), (2, 32, 61, 20)
    ),
    "dilation_depthwise": conv(
        "dilations=[33,33], pads=[33,33,33,33], group=4", (4, 1, 3, 3), (1, 4, 20, 40)
    ),
    "causal": conv("dilations=[256], pads=[256,0]", (8, 8, 2), (1, 8, 16384)),
    "dilation_odd_length": conv("dilations=[64], pads=[64,64]", (32, 32, 3), (1, 32, 301)),
    "long": conv("pads=[3,3]", (16, 16, 7), (1, 16, 48000)),
    "long_strided": conv("strides=[5], pads=[3,2]", (16, 4, 10), (1, 4, 80000)),
    "long_wide_stride": conv("strides=[10], pads=[5,5]", (64, 4, 20), (1, 4, 160000)),
    "wide_sequence": conv("pads=[1,1]", (4, 256, 3), (1, 256, 3000)),
    "wide_rows": conv("pads=[1,1,1,1]", (4, 128, 3, 3), (1, 128, 3, 700)),
    "wide_groups": conv("pads=[1,1,1,1], group=64", (128, 2, 3, 3), (1, 128, 3, 700)),
    "tokens": ("y = MatMul(x, w)", {"w": (384, 8)}, (1, 1500, 384)),
    "bilinear_8": bilinear(8, 8),
    "bilinear_5_6": bilinear(5, 6),
    "bilinear_16_2": bilinear(16, 2),
    "bilinear_10_32": bilinear(10, 32),
    "bilinear_from_one": bilinear(48, 37, x=(1, 3, 1, 1)),
    "nearest_64": ("y = Resize(x, , s)", {"s": [1.0, 1.0, 64.0, 3.0]}, (1, 2, 3, 4)),
}


@pytest.mark.parametrize(("body", "weights", "shape"), CHEAP.values(), ids=CHEAP)
def test_it_is_exact_wholly_on_the_dla_and_no_dearer(body, weights, shape, tmp_path):
    converted = checked(*tiny_model(body, weights=weights, x=shape), tmp_path)
    before, after = converted.artifact.cost.before, converted.artifact.cost.after
    assert (converted.on_gpu, converted.artifact.placement.partitions) == ([], 1)
    assert after.products <= 1.1 * before.products + 1e6
    assert after.weight_bytes <= before.weight_bytes + 50_000


@pytest.mark.parametrize("attrs", ["pads=[1,2,1,0]", "strides=[2,3], pads=[1,1,1,1]"])
@pytest.mark.parametrize(("channels", "group"), [(16, 1), (48, 1), (48, 3)])
def test_a_picture_too_large_either_way_is_cut_up(attrs, channels, group, tmp_path):
    case = conv(f"{attrs}, group={group}", (6, channels // group, 3, 3), (1, channels, 360, 350))
    model, feeds = tiny_model(case[0], weights=case[1], x=case[2])
    converted = checked(model, feeds, tmp_path, device=with_limits(buffer_banks=2))
    assert converted.on_gpu == []
    assert len(converted.nodes("Conv")) > 1


def test_a_long_sequence_lies_on_the_height_with_no_layer_added(tmp_path):
    body, weights, shape = CHEAP["wide_sequence"]
    converted = convert(*tiny_model(body, weights=weights, x=shape), tmp_path)
    assert converted.operators == ["Conv"]
    assert converted.artifact.inputs[0].shape == (1, 256, 3000, 1)


def test_taps_that_only_meet_padding_are_dropped(tmp_path):
    body, weights, shape = conv("dilations=[36,36], pads=[36,36,36,36]", (4, 4, 3, 3), (1, 4, 9, 9))
    assert checked(*tiny_model(body, weights=weights, x=shape), tmp_path).operators == ["Conv"]


def test_a_form_that_costs_too_much_is_refused_with_its_price(tmp_path):
    corners = ', coordinate_transformation_mode="align_corners"'
    body, weights, shape = bilinear(2, 2, attrs=corners, x=(1, 24, 200, 200))
    model, feeds = tiny_model(f"c = Conv(x, w) {body.replace('(x', '(c')}", x=shape,
                              weights=weights | {"w": (24, 24, 1, 1)})  # fmt: skip
    refused = convert(model, feeds, tmp_path)
    assert refused.on_gpu == ["Resize"]
    (note,) = refused.artifact.notes
    assert "M products" in note.reason
    paid = checked(model, feeds, tmp_path, device=with_limits(overhead=4))
    assert (paid.on_gpu, paid.artifact.notes) == ([], ())


def test_dear_weights_are_never_computed(tmp_path):
    body, weights, shape = bilinear(1, 1.5, x=(1, 1, 1, 5000))
    tracemalloc.start()
    converted = convert(*tiny_model(body, weights=weights, x=shape), tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert converted.on_gpu == ["Resize"]
    assert peak < 5000 * 7500
