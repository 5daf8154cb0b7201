"""Forms that the delegate accepts but miscomputes when they are written plainly."""

import numpy as np
import pytest

from edgeproof.targets.litert.gpu.traps import TRAPS
from tests.support.android import Converted

IN_FLOAT = {trap.name: trap for trap in TRAPS if not trap.settings}


@pytest.mark.parametrize("trap", IN_FLOAT.values(), ids=IN_FLOAT)
def test_the_delegate_computes_it_rightly(gpu_runner, tmp_path, trap):
    Converted(*trap.model(), tmp_path).check(gpu_runner)


def test_a_constant_divisor_costs_no_kernels_to_make_safe(convert, gpu_runner):
    weights = {"std": np.float32([0.2, 0.3, 0.4]), "axes": [-1]}
    body = "d = Div(x, std) y = ReduceMean(d, axes)"
    converted = convert(body, {"x": (1, 4, 5, 3), "weights": weights}).check(gpu_runner)
    assert converted.operators == {"MUL": 1, "MEAN": 1}


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("h = Hardmax<axis=0>(x) y = MaxPool<kernel_shape=[3], pads=[2,0]>(h)", (1, 4, 6)),
        (
            "m = Greater(x, zero) r = Reshape(m, cells) "
            "p = Transpose<perm=[0,1,3,2,4,5]>(r) y = Reshape(p, deep)",
            (1, 4, 4, 3),
        ),
    ],
    ids=["picks one of one", "moves blocks of a mask"],
)
def test_what_litert_has_no_kernel_for_is_not_written(convert, gpu_runner, body, shape):
    known = {"zero": 0.0, "cells": [1, 2, 2, 2, 2, 3], "deep": [1, 2, 2, 12]}
    weights = {name: value for name, value in known.items() if name in body}
    convert(body, {"x": shape, "weights": weights}).check(gpu_runner)
