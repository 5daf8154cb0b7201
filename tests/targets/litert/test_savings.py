"""Each form that saves kernels is taken where it fits, and is right on the delegate."""

import numpy as np
import pytest

HEADS = """{0}h = Reshape({0}, heads) {0}t = Transpose<perm=[0,2,{1}]>({0}h)"""
ATTEND = """s = MatMul(qt, kt) m = Add(s, bias) p = Softmax(m) o = MatMul(p, vt)
    ot = Transpose<perm=[0,2,1,3]>(o) f = Reshape(ot, flat) y = MatMul(f, wo)"""
CUT = " ".join([HEADS.format("q", "1,3"), HEADS.format("k", "3,1"), HEADS.format("v", "1,3")])
PROJECTIONS = {
    "separate": "q = MatMul(x, wq) k0 = MatMul(x, wk) k = Add(k0, b) v = MatMul(x, wv) " + CUT,
    "split": "a = MatMul(x, w) q, k, v = Split<axis=2, num_outputs=3>(a) " + CUT,
    "indexed": """a = MatMul(x, w) r = Reshape(a, three) t = Transpose<perm=[2,0,3,1,4]>(r)
        q = Gather(t, i0) k = Gather(t, i1) vt = Gather(t, i2)
        qt = Mul(q, half) kt = Transpose<perm=[0,1,3,2]>(k)""",
}


def attention(projections, batch=1, width=4):
    rng, channels = np.random.default_rng(0), 3 * width
    shapes = {f"w{name}": (channels, channels) for name in "qkvo"} | {"w": (channels, 3 * channels)}
    weights = {name: np.float32(rng.normal(0, 0.3, shape)) for name, shape in shapes.items()}
    weights |= {"heads": [0, 0, 3, width], "three": [0, 0, 3, 3, width], "flat": [0, 0, channels]}
    weights |= {"b": (channels,), "bias": (3, 17, 17), "half": 0.5, "i0": 0, "i1": 1, "i2": 2}
    return f"{projections} {ATTEND}", {"x": (batch, 17, channels), "weights": weights}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("projections", PROJECTIONS.values(), ids=PROJECTIONS)
def test_attention_takes_two_products_with_weights(convert, gpu_runner, projections, batch):
    found = convert(*attention(projections, batch)).check(gpu_runner).operators
    assert (found["FULLY_CONNECTED"], found["SPLIT_V"], found["CONV_2D"]) == (1, 1, 1)
    assert not found["SLICE"]


@pytest.mark.parametrize(
    ("projections", "width"),
    [(PROJECTIONS["separate"], 6), (PROJECTIONS["split"] + " y1 = Identity(kt)", 4)],
    ids=["heads_across_lanes", "keys_are_an_output"],
)
def test_projections_that_cannot_share_a_move_are_right(convert, gpu_runner, projections, width):
    convert(*attention(projections, width=width)).check(gpu_runner)


def phases(order, axes, axis):
    cuts = " ".join(f"p{n} = Slice(x, at{n}, far, axes, twos)" for n in order)
    starts = {f"at{n}": [n // 2, n % 2] for n in range(4)}
    joined = f"{cuts} c = Concat<axis={axis}>({', '.join(f'p{n}' for n in order)})"
    return joined, starts | {"far": [99, 99], "axes": axes, "twos": [2, 2]}


def case(body, x, wanted, **weights):
    if isinstance(body[0], tuple):
        body, weights = f"{body[0][0]} {body[1]}", body[0][1] | weights
    return body, {"x": x, "weights": weights}, wanted


ROLL = "a, b = Split<axis=2>(r, sizes) y = Concat<axis=2>(b, a)"
BOXES = """s = Sigmoid(x) xy, wh, rest = Split<axis=4>(s, sizes) a = Mul(xy, two) b = Add(a, grid)
    c = Mul(wh, two) d = Pow(c, two) e = Mul(d, anchors) y = Concat<axis=4>(b, e, rest)"""
GRID = np.float32(np.stack(np.meshgrid(range(5), range(4)), -1))
DECODING = {"sizes": [2, 2, 3], "two": 2.0, "anchors": (3, 1, 1, 2)}
NORMED = "n = LayerNormalization(x, scale, offset) y = MatMul(n, w) "
NORM = {"scale": (8,), "offset": (8,), "w": (8, 5)}
FOCUS = "y = Conv<pads=[1,0,1,2], strides=[1,2]>(c, w, b)"
CASES = {  # name: (body, x, how many of some operators are left, weights)
    "focus": case(
        (phases([0, 2, 1, 3], [2, 3], 1), FOCUS),
        (1, 3, 8, 12),
        {"STRIDED_SLICE": 0, "CONCATENATION": 0},
        w=(5, 12, 3, 2),
        b=(5,),
    ),
    "focus_by_rows": case(
        (phases([0, 1, 2, 3], [2, 3], 1), FOCUS),
        (1, 3, 8, 12),
        {"STRIDED_SLICE": 0},
        w=(5, 12, 3, 2),
        b=(5,),
    ),
    "patch_merging": case(
        (phases([0, 2, 1, 3], [1, 2], 3), "y = Relu(c)"), (1, 6, 10, 4), {"STRIDED_SLICE": 0}
    ),
    "phases_out_of_order": case(
        (phases([0, 3, 1, 2], [1, 2], 3), "y = Relu(c)"), (1, 6, 10, 4), {"STRIDED_SLICE": 4}
    ),
    "boxes": case(BOXES, (1, 3, 4, 5, 7), {"SLICE": 0, "CONCATENATION": 0}, grid=GRID, **DECODING),
    "boxes_on_any_grid": case(BOXES, (1, 3, 4, 5, 7), {"SLICE": 0}, grid=(4, 5, 2), **DECODING),
    "unbounded_boxes": case(
        BOXES.replace("Sigmoid", "Abs"), (1, 3, 4, 5, 7), {"SLICE": 3}, grid=GRID, **DECODING
    ),
    "windows": case(
        """r = Reshape(x, tiles) t = Transpose<perm=[0,1,3,2,4,5]>(r) w = Reshape(t, windows)
        a = MatMul(w, m) b = MatMul(w, n) bt = Transpose<perm=[0,2,1]>(b) y = MatMul(a, bt)""",
        (1, 6, 9, 4),
        {"SPACE_TO_DEPTH": 0},
        tiles=[1, 2, 3, 3, 3, 4],
        windows=[6, 9, 4],
        m=(4, 8),
        n=(4, 8),
    ),
    "roll": case(f"r = Relu(x) {ROLL}", (2, 3, 7, 5), {"GATHER": 1, "SLICE": 0}, sizes=[3, 4]),
    "halves_joined_again": case(
        "a, b = Split<axis=1, num_outputs=2>(x) e = Exp(b) y = Concat<axis=1>(a, b, e)",
        (1, 6, 3, 5),
        {"SLICE": 1},
    ),
    **{
        f"split_{axis}": case(
            f"y, y1, y2 = Split<axis={axis}>(x, sizes)",
            tuple(16 if a == axis else a + 2 for a in range(4)),
            {"SPLIT_V": 1, "SLICE": 0},
            sizes=[4, 8, 4],
        )
        for axis in (1, 2, 3)
    },
    "two_layers": case(
        "a = Conv<pads=[1,1,1,1]>(x, u, b) c = Conv(a, w) y = Relu(c)",
        (1, 2, 6, 7),
        {"CONV_2D": 1},
        u=(8, 2, 3, 3),
        b=(8,),
        w=(6, 8, 1, 1),
    ),
    "bottleneck": case(
        "a = MatMul(x, u) y = MatMul(a, w)", (3, 16), {"FULLY_CONNECTED": 2}, u=(16, 2), w=(2, 16)
    ),
    "norm": case(NORMED + "y1 = MatMul(n, v)", (2, 3, 8), {"MUL": 1, "ADD": 1}, v=(8, 3), **NORM),
    "norm_that_is_also_added": case(NORMED + "y1 = Add(n, x)", (2, 3, 8), {"MUL": 2}, **NORM),
    "known_index": case(
        "i = ArgMax<axis=1>(x) y = Gather(table, i)", (3, 8), {"FLOOR_MOD": 0}, table=(8, 5)
    ),
    "index_from_the_end": case(
        "i = ArgMax<axis=1>(x) j = Sub(i, back) y = Gather(table, j)",
        (3, 8),
        {"FLOOR_MOD": 1},
        table=(8, 5),
        back=8,
    ),
}


@pytest.mark.parametrize(("body", "tensors", "wanted"), CASES.values(), ids=CASES)
def test_a_saving_keeps_the_values(convert, gpu_runner, body, tensors, wanted):
    found = convert(body, tensors).check(gpu_runner).operators
    assert {code: found[code] for code in wanted} == wanted


def test_no_reshape_comes_last(convert, gpu_runner):
    converted = convert("y = MatMul(x, w)", {"x": (1, 3, 8), "weights": {"w": (8, 5)}})
    assert converted.check(gpu_runner).artifact.placement.nodes[-1].operator == "FULLY_CONNECTED"


@pytest.mark.parametrize("parts", ["s, u", "u, s"])
@pytest.mark.parametrize("bias", ["", ", c"])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_step_up_needs_no_join(convert, gpu_runner, parts, bias, batch):
    converted = convert(
        f"u = ConvTranspose<strides=[2,2]>(x, v{bias}) j = Concat<axis=1>({parts}) "
        "k = Conv<pads=[1,1,1,1]>(j, w, b) y = Relu(k)",
        {
            "x": (batch, 8, 3, 4),
            "s": (batch, 3, 6, 8),
            "weights": {"v": (8, 5, 2, 2), "c": (5,), "w": (6, 8, 3, 3), "b": (6,)},
        },
    )
    assert "CONCATENATION" not in converted.check(gpu_runner).operators


def test_a_step_up_beside_a_constant_stays_on_the_gpu(convert, gpu_runner):
    body = (
        "u = ConvTranspose<strides=[2,2]>(x, v) j = Concat<axis=1>(u, s) "
        "y = Conv<pads=[1,1,1,1]>(j, w)"
    )
    weights = {"v": (8, 5, 2, 2), "s": (1, 3, 6, 8), "w": (6, 8, 3, 3)}
    convert(body, {"x": (1, 8, 3, 4), "weights": weights}).check(gpu_runner)
