"""What lowerings emit through. Every stored tensor of a fixed shape has rank 4."""

import math
from collections.abc import Callable, Container, Hashable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import op, standing_for, typed_node
from edgeproof.graph.cost import Cost
from edgeproof.graph.dispatch import Table
from edgeproof.graph.ir import Array, Node, Origin, Value, constant
from edgeproof.layout import order as orders
from edgeproof.layout.lowering import Lowering, is_static
from edgeproof.layout.order import Factor, Grid, Order, Sizes, joined, plain, sizes
from edgeproof.layout.permute import Move
from edgeproof.layout.views import View
from edgeproof.targets.tensorrt.dla import shuffles
from edgeproof.targets.tensorrt.dla.grids import Grids
from edgeproof.targets.tensorrt.dla.prices import Prices

TensorView = View[Value]

lowers = Table()
"""One may raise Unsupported for a form that it lacks. The node then keeps its own rank."""

# A one-hot convolution does work in the square of its channels.
_CHEAP_ONE_HOT = 512
_LARGEST_ONE_HOT = 2048


def is_solid(value: Value) -> bool:
    """Whether a tensor has a fixed shape and some elements, and so can take rank 4."""
    return value.is_static and 0 not in value.dims


class Builder(Lowering[Value]):
    def __init__(self, grids: Grids, prices: Prices, on_gpu: Container[Origin]) -> None:
        super().__init__()
        self.grids, self.dla, self._on_gpu = grids, grids.dla, on_gpu
        self._prices = prices
        self._reshapes: dict[tuple[Value, Sizes], Value] = {}
        self._reshaped: dict[Value, Value] = {}
        self._constants: dict[tuple[Any, ...], Value] = {}

    def lower(self, node: Node) -> Sequence[TensorView]:
        with standing_for(node.origin):
            views = self._at_rank_4(node) or self._native(node)
        for value, view in zip(node.outputs, views):
            if isinstance(view.stored, Value):
                stored = self._reshaped.get(view.stored, view.stored)
                stored.name = stored.name or value.name
        return views

    def _at_rank_4(self, node: Node) -> Sequence[TensorView] | None:
        tensors = (value for value in (*node.operands, *node.outputs) if value.data is None)
        if node.op not in lowers or not is_static(node) or not all(map(is_solid, tensors)):
            return None
        try:
            lowered = lowers.apply(self, node)
        except Unsupported:
            return None
        return [lowered] if isinstance(lowered, View) else lowered

    def _native(self, node: Node) -> list[TensorView]:
        """The node as it is. It sees its inputs, captured ones too, in their original rank."""
        inputs = [value and self.restored(value) for value in node.inputs]
        copy = typed_node(node.op, inputs, node.attrs, node.outputs)
        return [self.placeholder(value) for value in copy.outputs]

    def restored(self, value: Value) -> Value:
        if value.data is not None:
            return value
        view = self.views[value]
        if not is_solid(value) and isinstance(view.stored, Value):
            return view.stored
        return self.realize_plain(view, value.shape)

    def placeholder(self, value: Value) -> TensorView:
        """A view of a tensor in its own rank. One that cannot take rank 4 is opaque."""
        if not is_solid(value):
            return View(value, (), ())
        return View.of(self.emit_reshape(value, self.natural(value.shape)), value.shape)

    def natural(self, shape: Sizes) -> Sizes:
        """The rank-4 shape of a tensor whose elements are in their logical order."""
        if len(shape) == 4 and max(shape) <= self.dla.size:
            return shape
        return sizes(self.spread([plain(shape)]))

    def in_place(self, x: Value, apply: Callable[[Value], Value]) -> TensorView:
        """Apply a function of each element, with no regard to layout."""
        view = self.view(x)
        if isinstance(view.stored, Value):
            return View(apply(view.stored), view.shape, view.order)
        return View.of(apply(constant(view.stored.reshape(self.natural(view.shape)))), view.shape)

    def emit_constant(self, array: Array) -> Value:
        """The same view of a weight gives the same tensor, so a shared one is written once."""
        key = array.ctypes.data, array.strides, array.shape, array.dtype
        return self._constants.setdefault(key, constant(array))

    def emit_reshape(self, tensor: Value, shape: Sizes) -> Value:
        if tensor.shape != shape:
            tensor = self._reshaped.get(tensor, tensor)
        if tensor.shape == shape:
            return tensor
        if (tensor, shape) not in self._reshapes:
            with standing_for(self.origin):
                result = self._reshapes[tensor, shape] = ops.reshape(tensor, shape)
            self._reshaped[result] = tensor
        return self._reshapes[tensor, shape]

    def emit_transpose(self, tensor: Value, perm: Sequence[int]) -> Value:
        with standing_for(self.origin):
            return ops.transpose(tensor, perm)

    def spread(self, groups: Sequence[Order], whole: Callable[[Order], bool] | None = None) -> Grid:
        return self.grids.spread(groups)

    def grid_by(
        self, view: TensorView, order: Order, kind: Callable[[Factor], Hashable]
    ) -> Grid | None:
        """A stored shape that passes the limits is left for one that may not."""
        grid = super().grid_by(view, order, kind)
        if self.grids.fits(grid):
            return grid
        return super().grid_by(View(np.empty(0), view.shape, order), order, kind) or grid

    def permute(self, view: TensorView, tensor: Value, grid: Grid, move: Move) -> Value:
        """One transpose is best, then one convolution, then a chain that keeps the limits."""
        steps = self._swaps(view, tensor, grid)
        if steps is None or len(steps) > 1:
            most = _LARGEST_ONE_HOT if steps is None else _CHEAP_ONE_HOT
            if moved := self._one_hot(view, tensor, grid, most):
                return moved
        if steps is None:
            return super().permute(view, tensor, grid, move)
        for shape, perm in steps:
            blocks = self.emit_reshape(tensor, (orders.size(grid[0]), *shape))
            tensor = self.emit_transpose(blocks, (0, *(axis + 1 for axis in perm)))
        return tensor

    def _swaps(self, view: TensorView, tensor: Value, grid: Grid) -> Sequence[Move] | None:
        batch = orders.size(grid[0])
        source = orders.split(view.order, (batch, view.size // batch))
        if source is None or orders.merged(source[0]) != orders.merged(grid[0]):
            return None
        spellings = [(source[1], joined(grid[1:]))]
        if (stored := view.stored_grid) and orders.size(stored[0]) == batch:
            # Factors cut as the two shapes are allow transposes that need no reshape.
            spellings.insert(0, (tuple(chain(*stored[1:])), tuple(chain(*grid[1:]))))
        for first, second in spellings:
            if pair := orders.common(first, tuple(f for f in second if f.size > 1)):
                before, after = pair
                move = Move(tuple(f.size for f in before), tuple(map(before.index, after)))
                ends = tensor.shape[1:], sizes(grid)[1:]
                if steps := shuffles.swaps(
                    shuffles.finer(move, self.dla.size), *ends, self.dla.size
                ):
                    return steps
        return None

    def _one_hot(self, view: TensorView, tensor: Value, grid: Grid, most: int) -> Value | None:
        """Channels to pixels is a ConvTranspose, and the reverse a Conv with the same weights."""
        stored = view.stored_grid
        if not stored or tensor.dtype.kind != "f" or self.origin in self._on_gpu:
            return None
        for name, deep, wide, stride in (
            ("Conv", grid, stored, self.dla.conv_stride),
            ("ConvTranspose", stored, grid, self.dla.deconv_kernel),
        ):
            sources = shuffles.pixel_sources(deep, wide) if sizes(deep)[1] <= most else None
            if sources is not None and max(sources.shape[1:]) <= stride:
                make = partial(self._gathering, name, tensor, sources)
                return next(iter(self._prices.buy(self.origin, (), make)), None)
        return None

    def _gathering(self, name: str, tensor: Value, sources: Array) -> list[Value]:
        count, block = sources.size, sources.shape[1:]
        self._prices.check(Cost(math.prod(tensor.shape) * count, count**2 * tensor.dtype.itemsize))
        weights = np.equal.outer(np.arange(count), sources).astype(tensor.dtype)
        with standing_for(self.origin):
            return [op(name, tensor, constant(weights), strides=block, kernel_shape=block)]
