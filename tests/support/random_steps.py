"""The steps of a random graph. Each takes the chain, a tensor and its shape, and names a result."""

import math

import numpy as np

MAX_RANK = 6
STEPS = []


def step(lowest=0, highest=MAX_RANK, weight=1, table=STEPS):
    """Registers a step for tensors of these ranks."""

    def register(function):
        function.ranks = range(lowest, highest + 1)
        table.extend([function] * weight)

    return register


def flags(g, *names):
    return {name: g.pick([0, 1]) for name in names}


@step(weight=3)
def reshape(g, x, shape):
    new, left = [1] * g.rng.integers(math.prod(shape) > 1, MAX_RANK + 1), math.prod(shape)
    for factor in range(2, left + 1):
        while left % factor == 0:
            new[g.rng.integers(len(new))] *= factor
            left //= factor
    new = [g.pick([0, n]) if (n,) == shape[i : i + 1] else n for i, n in enumerate(new)]
    if new and g.pick([0, 1]):
        new[g.rng.integers(len(new))] = -1
    return g.step("Reshape", x, g.ints(new))


@step(1)
def change_rank(g, x, shape):
    operator = g.pick(["Flatten", "Squeeze", "Unsqueeze"])
    if operator == "Flatten":
        return g.step(operator, x, axis=g.axis(shape))
    ones = [axis for axis in g.axes(shape) if shape[axis] == 1 or operator == "Unsqueeze"]
    return ones and g.step(operator, x, g.ints(ones))


@step(1, weight=3)
def transpose(g, x, shape):
    return g.step("Transpose", x, perm=g.rng.permutation(len(shape)).tolist())


@step(1, weight=2)
def slice_(g, x, shape):
    axes = g.axes(shape)
    starts = [g.rng.integers(-shape[axis], shape[axis]) for axis in axes]
    steps = [g.pick([1, 1, 2, 3, -1, -2]) for _ in axes]
    ends = [g.pick([np.sign(step) * 2**40] * 3 + [-1, 2]) for step in steps]
    return g.step("Slice", x, *map(g.ints, (starts, ends, g.signed(axes, shape), steps)))


@step(1)
def split(g, x, shape):
    length = shape[axis := g.axis(shape)]
    first = g.rng.integers(1, length + 1)
    if first == length:
        return length > 1 and g.pick(g.step("Split", x, results=2, axis=axis, num_outputs=2))
    return g.pick(g.step("Split", x, g.ints([first, length - first]), results=2, axis=axis))


@step(1, weight=2)
def concat(g, x, shape):
    own, parts = list(shape), [x] * g.pick([1, 1, 2])
    axis = g.axis(shape)
    for _ in range(g.pick([1, 1, 2])):
        own[axis] = g.pick([1, 2, 4])
        parts.append(g.operand(own))
    return g.step("Concat", *g.rng.permutation(parts), axis=axis)


@step(1, weight=3)
def pad(g, x, shape):
    mode, axes = g.pick(["constant"] * 3 + ["reflect", "edge", "wrap"]), g.axes(shape, 4)
    least = -1 if mode == "constant" and g.rng.random() < 0.2 else 0
    most = [3 if mode in ("constant", "edge") else min(shape[axis], 3) for axis in axes]
    widths = g.rng.integers(least, most, (2, len(axes)))
    fill = g.constant(np.float32(g.pick([0, 1.5, -2])))
    return g.step("Pad", x, g.ints(widths.ravel()), fill, g.ints(g.signed(axes, shape)), mode=mode)


@step()
def repeat(g, x, shape):
    counts = [g.pick([1, 1, 2, 3]) for _ in shape]
    if shape and g.pick([0, 1]):
        return g.step("Tile", x, g.ints(counts))
    new = [g.pick([1, 2]), *(count if n == 1 else 1 for n, count in zip(shape, counts))]
    return g.step("Expand", x, g.ints(new))


@step(1, weight=2)
def gather(g, x, shape):
    operator, axis = g.pick(["Gather", "Gather", "GatherElements", "GatherND"]), g.axis(shape)
    constant = g.pick([True, False])
    if operator == "GatherND":
        batch = g.rng.integers(min(len(shape), 2))
        sizes = shape[batch : g.rng.integers(batch, len(shape)) + 1]
        picks = g.rng.integers(sizes, size=(*shape[:batch], 3, len(sizes)))
        return g.step(operator, x, g.ints(picks, constant=constant), batch_dims=int(batch))
    own = g.pick([(), (3,), (2, 2)]) if operator == "Gather" else g.rng.integers(shape) + 1
    picks = g.rng.integers(-shape[axis], shape[axis], own)
    return g.step(operator, x, g.ints(picks, constant=constant), axis=axis)


@step(1)
def scatter(g, x, shape):
    reduction = g.pick(["none", "add", "mul", "max", "min"])
    if g.pick([0, 1]):
        rows = g.rng.permutation(shape[0])[:2, None]
        updates = g.operand((len(rows), *shape[1:]))
        return g.step("ScatterND", x, g.ints(rows), updates, reduction=reduction)
    axis = g.axis(shape)
    places = np.take(g.rng.random(shape).argsort(axis), range(min(shape[axis], 2)), axis)
    updates = g.operand(places.shape)
    return g.step("ScatterElements", x, g.ints(places), updates, axis=axis, reduction=reduction)


@step(4, 4)
def shuffle(g, x, shape):
    if shape[1] % 4:
        return g.step("SpaceToDepth", x, blocksize=g.pick([2, 3]))
    return g.step("DepthToSpace", x, blocksize=2, mode=g.pick(["DCR", "CRD"]))


@step(2)
def triangle(g, x, shape):
    return g.step("Trilu", x, g.ints(g.pick([-1, 0, 2])), **flags(g, "upper"))


@step(weight=3)
def arithmetic(g, x, shape):
    own = [g.pick([size, size, 1]) if size > 1 else g.pick([1, 1, 3]) for size in shape]
    own = g.pick([own, own, own[g.rng.integers(len(own) + 1) :], [2, *own]])
    operator = g.pick(["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "Mod"])
    divides = operator in ("Div", "Mod")
    other = g.operand(own, positive=divides)
    pair = (x, other) if divides or g.pick([0, 1]) else (other, x)
    return g.step(operator, *pair, **{"fmod": 1} if operator == "Mod" else {})


@step(weight=2)
def ordered_pair(g, x, shape):
    """Operators whose operands cannot swap, on floats and on integers, with a constant anywhere."""
    whole = g.pick([0, 1])
    operator = g.pick(["Sub", "Div", "Less", "GreaterOrEqual", "Mod" if whole else "Pow"])
    own = g.pick([shape, shape[-1:], (), [g.pick([n, 1]) for n in shape]])
    x = g.step("Add", g.step("Abs", x), g.constant(np.float32(1)))
    if whole:
        x = g.step("Cast", x, to=7)
        other = g.ints(g.rng.integers(1, 9, own) * g.pick([1, -1]), constant=g.pick([1, 1, 0]))
    else:
        other = g.operand(own, positive=True)
    return g.step("Cast", g.step(operator, *g.rng.permutation([x, other])), to=1)


@step()
def rejoin(g, x, shape):
    twins = [name for name in g.results if g.values[name].shape == shape]
    return g.step(g.pick(["Add", "Mul"]), x, g.step("Tanh", g.pick(twins)))


@step()
def choose(g, x, shape):
    own = [g.pick([size, 1]) for size in shape]
    comparison = g.pick(["Greater", "Less", "GreaterOrEqual", "LessOrEqual"])
    condition = g.step(comparison, g.pick([x, g.operand(own, constant=False)]), g.operand(()))
    branches = g.rng.permutation([x, g.operand(g.pick([own, shape, ()]))])
    return g.step("Where", condition, *branches)


PLAIN = (
    "Relu Tanh Sigmoid Abs Neg Erf Exp Sin Cos Softplus Softsign HardSwish Mish Floor Round Sign"
)
TUNED = {
    **dict.fromkeys(("LeakyRelu", "Elu", "Celu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Shrink": ("bias", "lambd"),
}


@step(weight=3)
def unary(g, x, shape):
    operator = g.pick([*PLAIN.split(), *TUNED, "Relu", "Gelu", "Clip", "PRelu", "Pow"])
    if operator == "Gelu":
        return g.step(operator, x, approximate=g.pick(["none", "tanh"]))
    if operator == "Clip":
        bounds = g.pick([(0, 6), (-1, 1), (-0.5, 0.25), (0.5,)])
        return g.step(operator, x, *(g.constant(np.float32(bound)) for bound in bounds))
    if operator == "PRelu":
        return g.step(operator, x, g.operand([g.pick([n, 1, 1]) for n in shape]))
    if operator == "Pow":
        return g.step(operator, x, g.constant(np.float32(g.pick([2, 3, 4, 0.5, -1]))))
    return g.step(operator, x, **{key: g.pick([0.2, 1.0, 1.5]) for key in TUNED.get(operator, ())})


@step()
def singular(g, x, shape):
    """Finite here, but not on the zeros that a GPU keeps beside the values."""
    operand = g.operand(shape, constant=False, positive=True)
    return g.step("Add", x, g.step(g.pick(["Log", "Reciprocal", "Sqrt"]), operand))


@step(1, weight=2)
def reduce(g, x, shape):
    kind = g.pick(
        ["Sum", "Mean", "Max", "Min"] * 2 + ["Prod", "L1", "L2", "SumSquare", "LogSumExp"]
    )
    axes = g.ints(g.signed(g.axes(shape, 3), shape))
    return g.step(f"Reduce{kind}", x, axes, **flags(g, "keepdims"))


@step(1)
def running_sum(g, x, shape):
    return g.step("CumSum", x, g.ints(g.axis(shape)), **flags(g, "exclusive", "reverse"))


@step(1)
def rank(g, x, shape):
    operator, axis = g.pick(["ArgMax", "ArgMin", "TopK", "TopK"]), g.axis(shape)
    if operator != "TopK":
        attrs = flags(g, "keepdims", "select_last_index")
        return g.step("Cast", g.step(operator, x, axis=axis, **attrs), to=1)
    count = g.ints([g.rng.integers(shape[axis]) + 1])
    values, places = g.step(operator, x, count, results=2, axis=axis, **flags(g, "largest"))
    return values if g.pick([0, 1]) else g.step("Cast", places, to=1)


@step(1)
def softmax(g, x, shape):
    return g.step(g.pick(["Softmax", "Softmax", "LogSoftmax", "Hardmax"]), x, axis=g.axis(shape))


@step(1)
def normalize(g, x, shape):
    axis = g.axis(shape)
    if g.pick([0, 0, 1]):
        return g.step("LpNormalization", x, axis=axis, p=g.pick([1, 2]))
    scale, bias = (g.operand(shape[axis:]) for _ in range(2))
    return g.step("LayerNormalization", x, scale, bias, axis=axis, epsilon=g.pick([1e-5, 0.1]))


@step(3)
def normalize_channels(g, x, shape):
    kind = g.pick(["Batch", "Instance", "Group", "LRN"])
    if kind == "LRN":
        return g.step(kind, x, size=g.pick([1, 3, 5]), alpha=0.5, beta=g.pick([0.5, 0.75]))
    count = 4 if kind == "Batch" else 2
    parameters = [g.operand(shape[1:2], constant=True, positive=True) for _ in range(count)]
    groups = {"num_groups": g.pick([1, 2, shape[1]])} if kind == "Group" else {}
    return g.step(f"{kind}Normalization", x, *parameters, epsilon=g.pick([1e-5, 0.1]), **groups)


@step(1, weight=2)
def matmul(g, x, shape):
    batch, width = g.pick([(), [g.pick([n, 1]) for n in shape[:-2]]]), g.pick([1, 3, 4])
    if g.rng.random() < 0.7:
        return g.step(
            "MatMul", x, g.operand(g.pick([(*batch, shape[-1], width)] * 4 + [shape[-1:]]))
        )
    return g.step("MatMul", g.operand((*batch, width, shape[-2:][0])), x)


@step(2, 2)
def gemm(g, x, shape):
    attrs = flags(g, "transA", "transB") | {"alpha": g.pick([1.0, 0.5]), "beta": g.pick([1.0, 2.0])}
    weights = (shape[1 - attrs["transA"]], 3)[:: -1 if attrs["transB"] else 1]
    return g.step("Gemm", x, g.operand(weights), g.operand(g.pick([(3,), (1, 3), ()])), **attrs)


@step(1)
def einsum(g, x, shape):
    letters, shared = "abcdef"[: len(shape)], g.axes(shape, 3)
    other = "".join(letters[axis] for axis in shared)
    kept = "".join(
        g.rng.permutation([c for c in letters + "z" if c not in other or g.pick([0, 1])])
    )
    operand = g.operand([*(shape[axis] for axis in shared), 2])
    return g.step("Einsum", x, operand, equation=f"{letters},{other}z->{kept}")


def window(g, shape, *, dilated=True):
    count = len(shape) - 2
    kernel, strides, dilations = (g.rng.integers(1, top, count) for top in (4, 4, 3))
    attrs = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
    if g.rng.random() < 0.25:
        # ONNX Runtime crops where a stride leaves SAME a negative padding. ONNX pads by zero.
        attrs["strides"] = np.minimum(strides, kernel).tolist()
        return attrs | {"auto_pad": g.pick(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    attrs["pads"] = g.rng.integers(kernel, size=(2, count)).ravel().tolist()
    return attrs | ({"dilations": dilations.tolist()} if dilated and g.pick([0, 1]) else {})


@step(3, 5, weight=4)
def convolve(g, x, shape):
    operator, attrs = g.pick(["Conv", "Conv", "ConvTranspose"]), window(g, shape)
    if operator == "ConvTranspose" and "pads" in attrs:
        attrs["output_padding"] = g.rng.integers(attrs["strides"]).tolist()
    group = g.pick([n for n in (1, 1, 2, shape[1]) if shape[1] % n == 0])
    filters = group * g.pick([1, 2, 3])
    sides = (filters, shape[1] // group) if operator == "Conv" else (shape[1], filters // group)
    shapes = [(*sides, *attrs["kernel_shape"]), (filters,)][: g.pick([1, 2, 2])]
    parameters = [g.operand(own, constant=g.rng.random() < 0.85) for own in shapes]
    return g.step(operator, x, *parameters, group=group, **attrs)


@step(3, 5, weight=3)
def pool(g, x, shape):
    operator = g.pick(
        ["MaxPool", "AveragePool"] * 3 + ["LpPool", "GlobalAveragePool", "GlobalMaxPool"]
    )
    if "Global" in operator:
        return g.step(operator, x)
    attrs = window(g, shape, dilated=operator == "MaxPool")
    extents = (np.array(attrs["kernel_shape"]) - 1) * attrs.get("dilations", 1) + 1
    if (extents > shape[2:]).any():  # A window may then see nothing but padding.
        return None
    attrs |= flags(g, "ceil_mode") if "pads" in attrs else {}
    attrs |= flags(g, "count_include_pad") if operator == "AveragePool" else {}
    return g.step(operator, x, **attrs)


COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]


@step(1, weight=2)
def resize(g, x, shape):
    attrs = {
        "mode": g.pick(["nearest", "nearest", "linear", "linear", "cubic"]),
        "coordinate_transformation_mode": g.pick(COORDINATES),
        "nearest_mode": g.pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    }
    changed = g.axes(shape, 3) if attrs["mode"] == "nearest" else range(len(shape))[-2:]
    scales = [g.pick([0.5, 1, 2, 2, 4]) if axis in changed else 1 for axis in range(len(shape))]
    if g.pick([0, 1]):
        return g.step("Resize", x, '""', g.constant(np.float32(scales)), **attrs)
    sizes = [n if scale == 1 else g.pick([1, 2, 4, 8]) for n, scale in zip(shape, scales)]
    return g.step("Resize", x, '""', '""', g.ints(sizes), **attrs)
