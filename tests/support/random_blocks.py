"""The steps of a random network: the blocks that converters and the delegate merge and fuse.

Each takes and gives a picture [batch, channels, rows, columns], and often reads an earlier one too.
"""

import math
from functools import partial, wraps

import numpy as np

from tests.support import random_steps

BLOCKS = []
WIDTHS = [1, 3, 4, 4, 6, 8, 8, 12, 16, 32]
block = partial(random_steps.step, 4, 4, table=BLOCKS)


def picture_shape(g):
    return g.pick([1, 1, 1, 2]), g.pick(WIDTHS[:-1]), g.pick([1, 4, 6, 8]), g.pick([2, 4, 6, 8])


def weights(g, *shape):
    return g.constant(np.float32(g.rng.normal(size=shape) / math.sqrt(math.prod(shape[1:]))))


def layer(g, x, channels, filters, kernel=1, **attrs):
    taps = weights(g, filters, channels // attrs.get("group", 1), kernel, kernel)
    bias = [g.operand((filters,), constant=True)] * g.pick([0, 1, 1])
    return g.step("Conv", x, taps, *bias, **{"pads": [kernel // 2] * 4} | attrs)


def earlier(g, fits):
    return g.pick([name for name in g.results if fits(g.values[name].shape)])


def reshaped(g, x, *shape):
    return g.step("Reshape", x, g.ints(shape))


@block(weight=5)
def pointwise(g, x, shape):
    return layer(g, x, shape[1], g.pick([shape[1], *WIDTHS]))


@block(weight=3)
def depthwise(g, x, shape):
    filters, strides = shape[1] * g.pick([1, 1, 2]), [g.pick([1, 1, 2])] * 2
    return layer(g, x, shape[1], filters, g.pick([3, 3, 5, 7]), group=shape[1], strides=strides)


@block(weight=2)
def spatial(g, x, shape):
    attrs = {"group": g.pick([1, 1, 2]), "strides": [g.pick([1, 1, 2])] * 2}
    return layer(g, x, shape[1], g.pick([shape[1], *WIDTHS]), 3, **attrs)


@block(weight=4)
def activation(g, x, shape):
    kind = g.pick(["Relu", "Relu", "Clip", "PRelu", "SiLU", "Mish", "HardSwish", "Tanh", "Gelu"])
    if kind == "SiLU":
        return g.step("Mul", *g.rng.permutation([x, g.step("Sigmoid", x)]))
    if kind == "PRelu":
        return g.step(kind, x, g.operand((shape[1], 1, 1), constant=True))
    return g.step(kind, x, *(g.constant(np.float32(n)) for n in (0, 6) if kind == "Clip"))


@block(weight=3)
def affine(g, x, shape):
    own = g.pick([(), (shape[1], 1, 1), (shape[1], 1, 1), shape[1:], shape[2:], shape[3:]])
    pair = g.rng.permutation([x, g.operand(own, constant=True)])
    return g.step(g.pick(["Add", "Mul", "Sub"]), *pair)


@block(weight=5)
def merge(g, x, shape):
    other = earlier(g, lambda own: all(n in (m, 1) for n, m in zip(own, shape)))
    return g.step(g.pick(["Add", "Add", "Mul", "Sub", "Max"]), *g.rng.permutation([x, other]))


@block(weight=3)
def join(g, x, shape):
    axis = g.pick([1, 1, 1, 2, 3])

    def fits(own):
        return all(n == m for a, (n, m) in enumerate(zip(own, shape)) if a != axis)

    parts = [x, *(earlier(g, fits) for _ in range(g.pick([1, 1, 2])))]
    if g.rng.random() < 0.25:
        own = (*shape[:axis], g.pick([1, 4]), *shape[axis + 1 :])
        parts[-1] = g.constant(np.zeros(own, np.float32))
    return g.step("Concat", *g.rng.permutation(parts), axis=axis)


@block(weight=4)
def regroup(g, x, shape):
    """Cut into equal parts, which are joined again in any order, along any axis."""
    axis, count = g.pick([1, 1, 2, 3]), g.pick([2, 2, 3, 4])
    if shape[axis] % count:
        return None
    own = (*shape[:axis], shape[axis] // count, *shape[axis + 1 :])
    parts = g.step("Split", x, results=count, axis=axis, num_outputs=count)
    for _ in range(g.pick([0, 0, 1, 2])):
        index, kind = g.rng.integers(count), g.pick(["Neg", "layer", "Mul"])
        if kind == "layer":
            changed = layer(g, parts[index], own[1], own[1], g.pick([1, 3]))
        else:
            changed = g.step(kind, parts[index], *[g.pick(parts)] * (kind == "Mul"))
        parts[index : index + 1] = g.pick([[changed], [parts[index], changed]])
    order = g.pick([parts, g.rng.permutation(parts)])
    if g.rng.random() < 0.25:
        return g.step(g.pick(["Sum", "Max"]), *order)
    return g.step("Concat", *order, axis=g.pick([axis, 0, 1, 2, 3]))


@block(weight=2)
def gated_unit(g, x, shape):
    """One part gates another, and any further part goes its own way."""
    count, width = g.pick([2, 2, 3, 4]), g.pick([3, 4, 8])
    wide = layer(g, x, shape[1], count * width)
    a, b, *rest = g.rng.permutation(g.step("Split", wide, results=count, axis=1, num_outputs=count))
    gate = g.step(g.pick(["Sigmoid", "Gelu", "Identity"]), a)
    y = g.step("Mul", *g.rng.permutation([gate, b]))
    others = [layer(g, part, width, width) for part in (*rest, *[b] * g.pick([0, 1]))]
    return g.step("Sum", y, *others)


def cut(g, x, axis, start, stop):
    return g.step("Slice", x, *(g.ints([n]) for n in (start, stop, axis)))


@block(weight=2)
def roll(g, x, shape):
    """Plain, or as a rotary embedding does it."""
    axis = g.pick([1, 2, 3])
    middle = g.pick([1, shape[axis] // 2])
    head, tail = cut(g, x, axis, 0, middle), cut(g, x, axis, middle, 99)
    if g.pick([0, 1]):
        return g.step("Concat", tail, head, axis=axis)
    turned = g.step("Concat", g.step("Neg", tail), head, axis=axis)
    return g.step("Add", *(g.step("Mul", term, g.operand(shape[1:])) for term in (x, turned)))


@block()
def windows(g, x, shape):
    batch, channels, rows, columns = shape
    grid = reshaped(g, x, batch, channels, rows // 2, 2, columns // 2, 2)
    tokens = reshaped(g, g.step("Transpose", grid, perm=[0, 2, 4, 3, 5, 1]), -1, 4, channels)
    y = attend(g, tokens, (batch * rows * columns // 4, 4, channels))
    grid = reshaped(g, y, batch, rows // 2, columns // 2, 2, 2, channels)
    return reshaped(g, g.step("Transpose", grid, perm=[0, 5, 1, 3, 2, 4]), *shape)


@block()
def decode_boxes(g, x, shape):
    fields = reshaped(g, layer(g, x, shape[1], 12), shape[0], 2, 6, *shape[2:])
    cells = g.step("Sigmoid", g.step("Transpose", fields, perm=[0, 1, 3, 4, 2]))
    centre, extent, scores = (cut(g, cells, 4, start, start + 2) for start in (0, 2, 4))
    centre = g.step("Add", centre, g.operand((*shape[2:], 2), constant=True))
    extent = g.step("Mul", g.step("Mul", extent, extent), g.operand((2, 1, 1, 2), constant=True))
    return reshaped(g, g.step("Concat", centre, extent, scores, axis=4), shape[0], 2, -1, 6)


@block()
def step_up(g, x, shape):
    half, width = g.step("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), g.pick(WIDTHS)
    parameters = [weights(g, shape[1], width, 2, 2), g.operand((width,), constant=True)]
    up = g.step("ConvTranspose", half, *parameters[: g.pick([1, 2])], strides=[2, 2])
    joined = g.step("Concat", *g.rng.permutation([up, g.pick([x, g.operand(shape)])]), axis=1)
    return layer(g, joined, shape[1] + width, g.pick(WIDTHS), 3)


@block()
def interleave(g, x, shape):
    starts = g.pick([[(0, 0), (1, 0), (0, 1), (1, 1)], g.rng.integers(2, size=(4, 2))])
    parts = (g.step("Slice", x, *map(g.ints, (at, [99, 99], [2, 3], [2, 2]))) for at in starts)
    return g.step("Concat", *parts, axis=1)


@block()
def shuffle_channels(g, x, shape):
    groups = reshaped(g, x, shape[0], g.pick([2, 4]), -1, *shape[2:])
    return reshaped(g, g.step("Transpose", groups, perm=[0, 2, 1, 3, 4]), *shape)


@block(weight=2)
def enlarge(g, x, shape):
    kind = g.pick(["nearest", "linear", "ConvTranspose", "DepthToSpace"])
    if kind == "ConvTranspose":
        filters = g.pick(WIDTHS)
        parameters = weights(g, shape[1], filters, 2, 2), g.operand((filters,), constant=True)
        return g.step(kind, x, *parameters, strides=[2, 2])
    if kind == "DepthToSpace":
        return g.step(kind, x, blocksize=2, mode=g.pick(["DCR", "CRD"]))
    return g.step("Resize", x, '""', g.constant(np.float32([1, 1, 2, 2])), mode=kind)


@block(weight=2)
def shrink(g, x, shape):
    kind, kernel = g.pick(["MaxPool", "AveragePool", "SpaceToDepth"]), g.pick([2, 3, shape[2]])
    if kind == "SpaceToDepth":
        return g.step(kind, x, blocksize=2)
    pads = [g.pick([0, (kernel - 1) // 2])] * 4
    return g.step(kind, x, kernel_shape=[kernel] * 2, strides=[g.pick([1, 2])] * 2, pads=pads)


@block()
def pad(g, x, shape):
    axes = g.pick([[2, 3], [2, 3], [1], [3]])
    return g.step("Pad", x, g.ints([g.pick([0, 1, 1, 4]) for _ in axes * 2]), '""', g.ints(axes))


@block(weight=2)
def excite(g, x, shape):
    axes = g.pick([[2, 3], [2, 3], [1], [2], [3]])
    pooled = g.step(g.pick(["ReduceMean", "ReduceMax", "ReduceSum"]), x, g.ints(axes))
    if g.pick([0, 1]):
        return pooled
    channels = 1 if axes == [1] else shape[1]
    gate = g.step(g.pick(["Sigmoid", "HardSigmoid"]), layer(g, pooled, channels, channels))
    return g.step("Mul", x, gate)


def on_tokens(function):
    """A block on [batch, pixels, channels]."""

    @wraps(function)
    def wrapped(g, x, shape):
        own = (shape[0], shape[2] * shape[3], shape[1])
        tokens = g.step("Transpose", reshaped(g, x, *shape[:2], -1), perm=[0, 2, 1])
        if g.pick([0, 1]):
            scale, offset = (g.operand(own[2:], constant=True) for _ in range(2))
            tokens = g.step("LayerNormalization", tokens, scale, offset)
        y = function(g, tokens, own)
        y = g.step("Add", y, tokens) if g.pick([0, 1]) else y
        return reshaped(g, g.step("Transpose", y, perm=[0, 2, 1]), *shape)

    return wrapped


def linear(g, x, terms, results):
    y = g.step("MatMul", x, weights(g, terms, results))
    return g.step("Add", y, g.operand((results,), constant=True)) if g.pick([0, 1, 1]) else y


@block()
@on_tokens
def feed_forward(g, x, shape):
    width = g.pick(WIDTHS)
    hidden = g.step(g.pick(["Gelu", "Relu", "Identity"]), linear(g, x, shape[2], width))
    return linear(g, hidden, width, shape[2])


@block(weight=2)
@on_tokens
def attention(g, x, shape):
    return attend(g, x, shape)


def attend(g, x, shape):
    count, size = g.pick([1, 2, 3]), g.pick([3, 4, 8])
    width = count * size
    if g.pick([0, 1]):
        parts = [linear(g, x, shape[2], width) for _ in range(3)]
    else:
        parts = g.step("Split", linear(g, x, shape[2], 3 * width), results=3, axis=2, num_outputs=3)
    q, k, v = (
        g.step("Transpose", reshaped(g, part, *shape[:2], count, size), perm=perm)
        for part, perm in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    )
    scores = g.step("Mul", g.step("MatMul", q, k), g.constant(np.float32(size**-0.5)))
    if bias := g.pick([None, (count, shape[1], shape[1]), (shape[0], 1, 1, shape[1])]):
        scores = g.step("Add", scores, g.operand(bias))
    mixed = g.step("MatMul", g.step("Softmax", scores), v)
    joined = reshaped(g, g.step("Transpose", mixed, perm=[0, 2, 1, 3]), *shape[:2], width)
    return linear(g, joined, width, shape[2])
