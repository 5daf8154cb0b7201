"""Seeded chains of operators, on a DLA whose small limits make sizes pass them all the time."""

import math
import re

import numpy as np
import pytest

from edgeproof.profile.dla import Dla
from tests.support.models import run_ort, tiny_model
from tests.support.random_graphs import random_graph, random_network, seeds
from tests.targets.dla.converting import ORIN, checked

SMALL = Dla(size=24, conv_kernel=4, conv_stride=2, conv_pad=3, pool_kernel=3, nearest_scale=3)
MOST_ELEMENTS = 6000


def factors(rng, size, rank):
    shape = [1] * rank
    for prime in range(2, size + 1):
        while size % prime == 0:
            shape[rng.integers(rank)] *= prime
            size //= prime
    return shape


def step(rng, shape):
    """Statements that make Y from X, and their constants A, B and C."""
    rank, axis = len(shape), int(rng.integers(len(shape)))
    length, count = shape[axis], int(rng.integers(1, 5))
    start = int(rng.integers(length))
    some = sorted({int(a) for a in rng.integers(rank, size=2)})
    options = [
        ("Y = Reshape(X, A)", factors(rng, math.prod(shape), rng.integers(1, 7))),
        (f"Y = Transpose<perm={rng.permutation(rank).tolist()}>(X)",),
        ("Y = Slice(X, A, B, C, D)", [start], [10**6], [axis - rank], [count]),
        ("Y = Slice(X, A, B, C, D)", [start], [-(10**6)], [axis], [-count]),
        (f"T = Tanh(X) Y = Concat<axis={axis}>(T, X)",),
        (f"Y = Concat<axis={axis}>(A, X)", (*shape[:axis], count, *shape[axis + 1 :])),
        ("Y = Pad(X, A, B, C)", [count, start], float(rng.integers(2)), [axis]),
        ("Y = Tile(X, A)", [count if a == axis else 1 for a in range(rank)]),
        (f"Y = Gather<axis={axis}>(X, A)", rng.integers(-length, length, count).tolist()),
        ("Y = Mul(X, A)", tuple(n if rng.integers(2) else 1 for n in shape)),
        (f"T = Reduce{rng.choice(['Mean', 'Max', 'Sum'])}(X, A) Y = Add(T, X)", some),
        (f"Y = Softmax<axis={axis}>(X)",),
        ("Y = MatMul(X, A)", (shape[-1], int(rng.integers(1, 40)))),
    ]
    if rank in (3, 4):
        kernel = [int(rng.integers(1, min(n, 12) + 1)) for n in shape[2:]]
        pads = [int(rng.integers(k)) for k in kernel * 2]
        strides = rng.integers(1, 5, rank - 2).tolist()
        window = f"kernel_shape={kernel}, strides={strides}, pads={pads}"
        options += 2 * [
            (f"Y = Conv<{window}>(X, A, B)", (count, shape[1], *kernel), (count,)),
            (
                f"Y = ConvTranspose<kernel_shape={kernel}, strides={strides}>(X, A)",
                (shape[1], count, *kernel),
            ),
            (f"Y = MaxPool<{window}, ceil_mode={rng.integers(2)}>(X)",),
            (f"Y = AveragePool<{window}, count_include_pad={rng.integers(2)}>(X)",),
            (
                f'Y = Resize<mode="{rng.choice(["nearest", "linear"])}">(X, , A)',
                [1.0, 1.0, *(s / 2 + 0.5 for s in strides)],
            ),
        ]
    return options[rng.integers(len(options))]


def random_model(seed):
    rng = np.random.default_rng(seed)
    source = shape = tuple(int(n) for n in rng.choice([1, 2, 3, 4, 6, 10], rng.integers(1, 6)))
    body, weights, last = "", {}, "x"
    for index in range(6):
        text, *constants = step(rng, shape)
        names = {"X": last, "Y": f"v{index}", **{key: f"{key.lower()}{index}" for key in "ABCDT"}}
        text = re.sub(r"\b[A-DTXY]\b", lambda found, names=names: names[found[0]], text)
        more = weights | dict(zip((names[key] for key in "ABCD"), constants))
        model = tiny_model(f"{body} {text} y = Identity(v{index})", weights=more, x=source)
        result = run_ort(*model)["y"]
        if result.size <= MOST_ELEMENTS:
            body, weights, last, shape = f"{body} {text}", more, names["Y"], result.shape
    return tiny_model(f"{body} y = Identity({last})", weights=weights, x=source)


@pytest.mark.parametrize("seed", range(60))
def test_values_survive_at_rank_4(seed, tmp_path):
    device = ORIN.model_copy(update={"dla": SMALL}) if seed % 2 else ORIN
    assert checked(*random_model(seed), tmp_path, device=device).ranks == {4}


@pytest.mark.parametrize("seed", seeds(20))
def test_any_ordinary_graph_stays_right(seed, tmp_path):
    model, feeds, text = random_graph(seed)
    print(text)
    checked(model, feeds, tmp_path)


@pytest.mark.parametrize("seed", seeds(12))
def test_any_network_stays_right(seed, tmp_path):
    model, feeds, text = random_network(seed)
    print(text)
    checked(model, feeds, tmp_path)
