"""The same elements, copied in fewer kernels."""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from edgeproof.targets.litert.accelerator import Site
from edgeproof.targets.litert.gpu.lanes import LANES
from edgeproof.targets.litert.lowerings.movement import cut
from edgeproof.targets.litert.program import (
    ELEMENTWISE_BINARY,
    ELEMENTWISE_UNARY,
    FLOAT,
    Operator,
    Tensor,
)

MOST_PARTS = 4
"""The results that every GPU lets one kernel write."""
_LONGEST_CONSTANT = 1 << 19
_ELEMENTWISE = ELEMENTWISE_UNARY | ELEMENTWISE_BINARY


def _sliced(y: Tensor, axis: int) -> tuple[Tensor, range]:
    """The tensor that y was cut from along this axis alone, or y itself, and the entries kept."""
    if (step := y.made_by("SLICE")) and step.inputs[1].data is not None:
        x, start = step.inputs[0], int(step.inputs[1].data[axis])
        if x.shape == (*y.shape[:axis], x.shape[axis], *y.shape[axis + 1 :]) and x.is_static:
            return x, range(start, start + y.shape[axis])
    return y, range(y.shape[axis])


def rejoin_slices(b: Site, concat: Operator) -> None:
    """As in a split whose halves are joined again with more, and in a roll."""
    if concat.code != "CONCATENATION":
        return
    axis = concat.options.get("axis", 0)
    runs: list[tuple[Tensor, range, Tensor | None]] = []
    for part in concat.inputs:
        x, kept = _sliced(part, axis)
        if runs and runs[-1][0] is x and runs[-1][1].stop == kept.start:
            runs[-1] = x, range(runs[-1][1].start, kept.stop), None
        else:
            runs.append((x, kept, part))
    x, is_last = runs[0][0], axis % len(concat.output.shape) == len(concat.output.shape) - 1
    if len(runs) > 1 and all(run[0] is x for run in runs) and x.dtype == FLOAT and not is_last:
        indices = b.ints(list(chain.from_iterable(kept for _, kept, _ in runs)))
        concat.code, concat.inputs = "GATHER", [x, indices]
    elif 1 < len(runs) < len(concat.inputs):
        concat.inputs = [part or cut(b, x, {axis % len(x.shape): kept}) for x, kept, part in runs]


def split(b: Site, x: Tensor, axis: int, sizes: Sequence[int]) -> Sequence[Tensor]:
    parts = [Tensor(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes]
    return b.emit_many("SPLIT_V", [x, b.ints(sizes), b.ints(axis)], parts, numSplits=len(sizes))


def split_once(b: Site, first: Operator) -> None:
    y = first.output
    if first.code != "SLICE" or y.maker is not first or y.dtype != FLOAT or len(y.shape) != 4:
        return
    x = first.inputs[0]
    axis = next((axis for axis in (1, 2, 3) if x.shape[axis] != y.shape[axis]), 1)
    cuts = {r.output: _sliced(r.output, axis) for r in b.readers[x] if r and r.code == "SLICE"}
    ranges = {part: kept for part, (whole, kept) in cuts.items() if whole is x}
    parts = sorted(ranges, key=lambda part: ranges[part].start)
    bounds = [0, *(ranges[part].stop for part in parts)]
    if [range(*pair) for pair in pairwise(bounds)] != [ranges[part] for part in parts]:
        return
    if y not in ranges or bounds[-1] != x.shape[axis] or len(parts) > MOST_PARTS:
        return
    if axis == 3 and any(bound % LANES for bound in bounds):
        return
    # An elementwise operator is folded into a SLICE, but not into a SPLIT.
    if sum(not _leads_to_elementwise(b, part) for part in parts) > 1:
        split(b, x, axis, [part.shape[axis] for part in parts])
        b.operators[-1].outputs = parts
        for part in parts:
            part.maker = b.operators[-1]


def _leads_to_elementwise(b: Site, x: Tensor) -> bool:
    return b.is_private(x) and any(r and r.code in _ELEMENTWISE for r in b.readers[x])


def transpose_blocks(b: Site, operator: Operator) -> None:
    """As where a picture is cut into windows, and put together again."""
    if operator.code not in ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"):
        return
    x, y, block = operator.inputs[0], operator.output, operator.options["blockSize"]
    packs = operator.code == "SPACE_TO_DEPTH"
    deep, beside = (y, b.readers[y][0]) if packs else (x, x.maker)
    if not beside or beside.code != "RESHAPE" or not b.is_private(deep):
        return
    batch, rows, columns, channels = deep.shape
    if channels % (block * block * LANES) == 0:
        middle = (block, columns) if packs else (columns, block)
        lines = b.emit_reshape(x, (batch * rows, *middle, channels // block))
        operator.code, operator.options = "RESHAPE", {}
        operator.inputs = [b.emit_transpose(lines, (0, 2, 1, 3)), b.ints(y.shape)]


def _by_rows(b: Site, y: Tensor, *more: str) -> Operator | None:
    """The maker of y, if it computes each row of y from the same row of one tensor."""
    step = y.made_by("SOFTMAX", *_ELEMENTWISE, *more)
    if not step or not b.is_private(y) or any(t.data is None for t in step.inputs[1:]):
        return None
    x = step.inputs[0]
    fits = x.shape[:-1] == y.shape[:-1] and (x.shape == y.shape or step.code in more)
    return step if fits and x.data is None and x.dtype == y.dtype == FLOAT else None


def stay_in_shape(b: Site, back: Operator) -> None:
    """As where each window's scores get the same bias.

    Before:  x -> RESHAPE -> ADD(c) -> SOFTMAX -> RESHAPE
    After:   x -> ADD(c, repeated) -> SOFTMAX
    """
    if back.code != "RESHAPE":
        return
    y, steps = back.inputs[0], list[Operator]()
    while step := _by_rows(b, y):
        y, steps = step.inputs[0], [step, *steps]
    there, shape = y.made_by("RESHAPE"), back.output.shape
    if not steps or not there or there.inputs[0].shape != shape or y.size > _LONGEST_CONSTANT:
        return
    if len(shape) != 4 or shape[0] != 1 or y.shape[-1:] != shape[-1:]:
        return

    def repeated(constant: Tensor) -> Tensor:
        if constant.shape[-1:] in ((), (constant.size,)):
            return constant
        return Tensor(FLOAT, shape, np.broadcast_to(constant.known(), y.shape).reshape(shape))

    x = there.inputs[0]
    for step in steps:
        b.origin = step.origin
        x = b.emit(step.code, x, *map(repeated, step.inputs[1:]), **step.options)
    b.operators[-1].take_over(back)


def lower_rank_sooner(b: Site, last: Operator) -> None:
    """The delegate stores [1, rows, channels] as it does [1, 1, rows, channels]."""
    if last.code != "RESHAPE" or b.readers[last.output] != [None]:
        return
    y, shape = last.inputs[0], last.output.shape
    if len(shape) not in (2, 3) or shape[0] != 1 or y.shape != (1,) * (4 - len(shape)) + shape:
        return
    if not (step := _by_rows(b, y, "FULLY_CONNECTED")):
        return
    b.origin = step.origin
    x, *constants = step.inputs
    lower = [
        Tensor(t.dtype, t.shape[-len(shape) :], t.known().reshape(t.shape[-len(shape) :]))
        for t in constants
    ]
    x = b.emit_reshape(x, x.shape[-len(shape) :])
    b.emit(step.code, x, *lower, shape=shape, **step.options)
    b.operators[-1].take_over(last)
