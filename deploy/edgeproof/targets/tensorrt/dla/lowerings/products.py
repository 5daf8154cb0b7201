"""Matrix products. With constant weights they are convolutions, in the activations' own order."""

import numpy as np

from edgeproof.graph.build import op
from edgeproof.graph.ir import Value
from edgeproof.layout.order import Grid, Order, only, relabelled, size, without
from edgeproof.layout.views import View
from edgeproof.targets.tensorrt.dla.builder import Builder, TensorView, lowers
from edgeproof.targets.tensorrt.dla.grids import CHANNELS, is_pure


@lowers("MatMul")
def matmul(b: Builder, x: Value, y: Value) -> TensorView:
    shapes = (1, *x.shape)[-max(x.rank, 2) :], (*y.shape, 1)[: max(y.rank, 2)]
    batch = np.broadcast_shapes(shapes[0][:-2], shapes[1][:-2])
    row, column = len(batch), len(batch) + 1
    p, q = (b.reshape(b.view(v), (1,) * (row + 2 - len(s)) + s) for v, s in zip((x, y), shapes))
    # W x is the transpose of x' W', and transposes are free.
    flip = [*range(row), *((column, row) if p.is_constant else (row, column))]
    p, q = (b.transpose(view, flip) for view in ((q, p) if p.is_constant else (p, q)))
    shared = [axis for axis in range(row) if p.shape[axis] == q.shape[axis] != 1]
    columns = without(q.order, [*shared, row])
    if q.is_constant and not shared and x.dtype.kind == "f":
        tensor, grid = _convolution(b, p, q, columns)
    else:
        lead, heads = b.grids.peel(only(p.order, shared))
        rows, depth = without(p.order, [*shared, column]), only(p.order, [column])
        left = b.realize(p, (lead, heads, rows, depth))
        right = b.realize(q, (lead, heads, relabelled(depth, {column: row}), columns))
        tensor, grid = left @ right, (lead, heads, rows, columns)
    result = View.of(tensor, (*batch, p.shape[row], q.shape[column]), grid)
    return b.reshape(b.transpose(result, flip), b.node.outputs[0].shape)


def _convolution(b: Builder, p: TensorView, q: TensorView, columns: Order) -> tuple[Value, Grid]:
    """The kernel covers each dimension that holds a part of the summed axis."""
    depth = len(p.shape) - 1
    wide = size(columns) > b.dla.size and b.grids.halved(columns, b.dla.deconv_kernel)
    grid = _depth_first(b, p, depth, spare_height=bool(wide))
    kernel = [relabelled(only(group, [depth]), {depth: depth - 1}) for group in grid[1:]]
    left = [without(group, [depth]) for group in grid]
    x = b.realize(p, grid)
    if wide and not grid[2] and not kernel[2]:  # More results than C can hold spill into H.
        weights = b.realize(q, (kernel[0], *wide, ()))
        return op("ConvTranspose", x, weights), (left[0], *wide, left[3])
    return op("Conv", x, b.realize(q, (columns, *kernel))), (left[0], columns, *left[2:])


def _depth_first(b: Builder, p: TensorView, depth: int, *, spare_height: bool) -> Grid:
    """A grid in which C holds the summed axis, or as much of it as leaves a kernel that fits."""
    stored = p.stored_grid
    if stored and b.grids.fits(stored) and not spare_height:
        kernel = [size(only(group, [depth])) for group in stored]
        is_ready = kernel[CHANNELS] == size(stored[CHANNELS]) > 1 == kernel[0]
        is_small = max(kernel[2:]) <= b.dla.conv_kernel
        if is_ready and is_small and all(is_pure(group, [depth]) for group in stored):
            return stored
    lead, order = b.grids.peel(p.order, [depth])
    summed, rows = only(order, [depth]), without(order, [depth])
    if size(summed) > b.dla.size and (parts := b.grids.halved(summed, b.dla.conv_kernel)):
        return lead, *parts, rows
    return lead, summed, *(((), rows) if spare_height else b.grids.pair(rows))
