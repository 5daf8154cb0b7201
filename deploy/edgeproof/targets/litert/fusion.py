"""Merging neighbouring operators, as each one reads and writes its whole tensor."""

import math
from collections.abc import Callable

import numpy as np

from edgeproof.targets.litert.program import ELEMENTWISE_UNARY, FLOAT, Operator, Program, Tensor

ACTIVATIONS = {"RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}
ACTIVATION = "fusedActivationFunction"
# Not TRANSPOSE_CONV: the delegate ignores its activation.
_TAKE_ACTIVATIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL")

_IsPrivate = Callable[[Tensor], bool]


def fuse(program: Program) -> None:
    for rule in (_fold_bias, _fold_channel_order, _merge_conversions, _fuse_activation):
        readers = program.readers()
        private = {tensor for tensor, found in readers.items() if len(found) == 1}
        for operator in program.operators:
            rule(operator, private.__contains__)
        program.prune()


def _fold_bias(add: Operator, is_private: _IsPrivate) -> None:
    """FULLY_CONNECTED, then ADD of a number for each column."""
    if add.code != "ADD":
        return
    for x, term in (add.inputs, add.inputs[::-1]):
        product = x.made_by("FULLY_CONNECTED")
        if not product or not is_private(x) or len(product.inputs) > 2 or term.data is None:
            continue
        if term.shape[-1:] == (term.size,) and add.output.shape == x.shape:
            bias = np.broadcast_to(term.data.ravel(), x.shape[-1:])
            product.inputs.append(Tensor(FLOAT, bias.shape, bias))
            product.take_over(add)
            return


def _fold_channel_order(transpose: Operator, is_private: _IsPrivate) -> None:
    """A TRANSPOSE within the channels that a convolution or a product made sorts its weights.

    Before:  CONV_2D(w) -> RESHAPE -> TRANSPOSE -> DEPTH_TO_SPACE
    After:   CONV_2D(w[order]) -> DEPTH_TO_SPACE
    """
    if transpose.code != "TRANSPOSE":
        return
    x, perm = transpose.inputs[0], transpose.inputs[1].known().tolist()
    made = x
    while is_private(made) and (step := made.made_by("RESHAPE", *ELEMENTWISE_UNARY)):
        made = step.inputs[0]
    maker = made.made_by("CONV_2D", "FULLY_CONNECTED")
    if not maker or not is_private(made) or any(t.data is None for t in maker.inputs[1:]):
        return
    moving = [axis for axis in perm if x.shape[axis] != 1]
    first = next((a for a, b in zip(sorted(moving), moving) if a != b), len(perm))
    block = (1,) * first + x.shape[first:]
    channels, weights = made.shape[-1], maker.inputs[1]
    if channels % math.prod(block) or weights.shape[-1] != maker.inputs[0].shape[-1]:
        return
    order = np.arange(channels).reshape(-1, *block).transpose(0, *(a + 1 for a in perm)).ravel()
    maker.inputs[1:] = [Tensor(t.dtype, t.shape, t.known()[order]) for t in maker.inputs[1:]]
    transpose.code, transpose.inputs[1] = "RESHAPE", Tensor.of(transpose.output.shape, np.int32)


def _merge_conversions(second: Operator, is_private: _IsPrivate) -> None:
    """Two RESHAPEs, or two CASTs of which the first loses nothing, are one or none."""
    if second.code not in ("RESHAPE", "CAST"):
        return
    while first := second.inputs[0].made_by(second.code):
        if not np.can_cast(first.inputs[0].dtype, first.output.dtype):
            break
        second.inputs[0] = first.inputs[0]
        if not is_private(first.output):
            return
    x, y = second.inputs[0], second.output
    unchanged = (x.shape, x.dtype) == (y.shape, y.dtype) and x.is_static
    if unchanged and is_private(x) and x.maker and len(x.maker.outputs) == 1:
        x.maker.take_over(second)


def _fuse_activation(activation: Operator, is_private: _IsPrivate) -> None:
    if activation.code not in ACTIVATIONS or not is_private(x := activation.inputs[0]):
        return
    if (maker := x.made_by(*_TAKE_ACTIVATIONS)) and ACTIVATION not in maker.options:
        maker.options[ACTIVATION] = ACTIVATIONS[activation.code]
        maker.take_over(activation)
