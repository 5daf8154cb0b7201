"""Matrix products. Weights take the order of the activations, never the reverse."""

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.ir import Value
from edgeproof.layout import frames
from edgeproof.layout.order import only, relabelled, sizes
from edgeproof.layout.views import View
from edgeproof.targets.litert.builder import Builder, TensorView, lowers


@lowers("MatMul")
def matmul(b: Builder, x: Value, y: Value) -> TensorView:
    if x.dtype.kind in "iu":
        raise Unsupported("LiteRT has no product of integer matrices")
    left = x.shape if x.rank > 1 else (1, *x.shape)
    right = y.shape if y.rank > 1 else (*y.shape, 1)
    rank = max(len(left), len(right))
    p, q = (b.reshape(b.view(v), (1,) * (rank - len(s)) + s) for v, s in ((x, left), (y, right)))
    if q.is_constant and b.uses[x] > 1:
        p = _settled(b, p)
    if p.is_constant:  # The delegate takes a constant on the right only.
        swap = (*range(rank - 2), rank - 1, rank - 2)
        result = b.transpose(_product(b, b.transpose(q, swap), b.transpose(p, swap)), swap)
    else:
        result = _product(b, p, q)
    return b.reshape(result, b.node.outputs[0].shape)


def _settled(b: Builder, view: TensorView) -> TensorView:
    """Finish a pending move, such as a window partition, once and not after each projection."""
    order = frames.gathered(view)
    if order == view.order:
        return view
    grid = frames.trailing(b, View(view.stored, view.shape, order), [len(view.shape) - 1])
    return View.of(b.realize(view, grid), view.shape, grid)


def _product(b: Builder, p: TensorView, q: TensorView) -> TensorView:
    """A batch axis that only one side has joins its rows or columns, so nothing is tiled."""
    row, column = len(p.shape) - 2, len(p.shape) - 1
    shape = (*np.broadcast_shapes(p.shape[:-2], q.shape[:-2]), p.shape[row], q.shape[column])
    shared = [axis for axis in range(row) if p.shape[axis] == q.shape[axis] != 1]
    own = [axis for axis in range(row) if axis not in shared]
    columns, depth = only(q.order, [*own, column]), only(p.order, [column])
    depth_of_q = relabelled(depth, {column: row})
    if q.is_constant and not shared:
        grid = frames.trailing(b, p, [column])
        inputs = b.realize(p, grid), b.realize(q, (columns, depth_of_q))
        grid = (*grid[:-1], columns)
        result = b.emit("FULLY_CONNECTED", *inputs, shape=sizes(grid), keepNumDims=True)
    else:
        batch, rows = only(p.order, shared), only(p.order, [*own, row])
        inputs = (
            b.realize(p, ((), batch, rows, depth)),
            b.realize(q, ((), batch, depth_of_q, columns)),
        )
        grid = ((), batch, rows, columns)
        result = b.emit("BATCH_MATMUL", *inputs, shape=sizes(grid))
    return View.of(result, shape, grid)
