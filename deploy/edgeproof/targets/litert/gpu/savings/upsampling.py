"""A U-Net's step up, in two kernels in place of three, and with fewer products.

Before:  CONV_2D 3x3 (CONCATENATION(skip, TRANSPOSE_CONV 2x2 (x)))
After:   CONV_2D 3x3 (skip) + TRANSPOSE_CONV 4x4 (x)
"""

from itertools import product

import numpy as np

from edgeproof.graph.ir import Array
from edgeproof.targets.litert.accelerator import Site
from edgeproof.targets.litert.fusion import ACTIVATION
from edgeproof.targets.litert.lowerings.windows import SAME
from edgeproof.targets.litert.program import FLOAT, Operator, Tensor


def merge_step_up(b: Site, conv: Operator) -> None:
    if conv.code != "CONV_2D" or not _is_plain(conv):
        return
    joined, w, bias = conv.inputs
    join = joined.made_by("CONCATENATION")
    if not join or not b.is_private(joined) or join.options["axis"] != 3 or len(join.inputs) != 2:
        return
    if any(x.data is not None for x in join.inputs):  # The GPU takes no convolution of a constant.
        return
    index = next((i for i, x in enumerate(join.inputs) if _is_step_up(x) and b.is_private(x)), None)
    if index is None or not (up := join.inputs[index].maker):
        return
    parts = np.split(w.known().reshape(w.shape), [join.inputs[0].shape[3]], axis=3)
    own, others, (_, u, x, *offset) = parts[index], parts[1 - index], up.inputs
    shape, merged_size = conv.output.shape, len(own) * 4 * 4 * u.shape[3]
    # The first layer's bias meets the second's padding, so it becomes a whole picture.
    has_bias = bool(offset) and offset[0].known().any()
    if merged_size > u.size + 4 * own.size or (has_bias and conv.output.size > w.size + u.size):
        return
    kernel = _composed(own, u.known().reshape(u.shape))
    linear = {key: value for key, value in conv.options.items() if key != ACTIVATION}
    skip = b.emit(
        "CONV_2D", join.inputs[1 - index], Tensor.of(others, FLOAT), bias, shape=shape, **linear
    )
    moves = {"strideH": 2, "strideW": 2, "padding": SAME}
    y = b.emit(
        "TRANSPOSE_CONV",
        b.ints(shape),
        Tensor.of(kernel, FLOAT),
        x,
        shape=shape,
        dtype=FLOAT,
        **moves,
    )
    if has_bias:
        inside = [np.pad(np.ones(n), 1)[np.add.outer(range(n), range(3))] for n in shape[1:3]]
        picture = np.einsum("yi,xj,oij->yxo", *inside, own @ offset[0].known().ravel())
        y = b.binary("ADD", y, Tensor.of(picture[None], FLOAT))
    conv.code, conv.inputs = "ADD", [y, skip]
    conv.options = {ACTIVATION: conv.options.get(ACTIVATION, 0)}


def _is_plain(conv: Operator) -> bool:
    (x, w, *_), keys = conv.inputs, ("strideH", "strideW", "dilationHFactor", "dilationWFactor")
    is_padded = x.shape[:3] == conv.output.shape[:3] and w.shape[1:] == (3, 3, x.shape[3])
    return is_padded and w.data is not None and all(conv.options.get(k, 1) == 1 for k in keys)


def _is_step_up(y: Tensor) -> bool:
    up = y.made_by("TRANSPOSE_CONV")
    if not up or up.options.get(ACTIVATION) or up.inputs[1].shape[1:3] != (2, 2):
        return False
    return y.shape[1:3] == tuple(2 * n for n in up.inputs[2].shape[1:3]) and (
        up.options["strideH"] == up.options["strideW"] == 2
    )


def _composed(second: Array, first: Array) -> Array:
    kernel = np.zeros((len(second), 4, 4, first.shape[3]), FLOAT)
    for row, column in product(range(2), repeat=2):
        kernel[:, row : row + 3, column : column + 3] += (
            second[:, ::-1, ::-1] @ first[:, row, column]
        )
    return kernel
