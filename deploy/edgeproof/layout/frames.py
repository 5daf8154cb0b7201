"""Choosing the grid that an operator works in, so that as little data moves as can be."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby

import numpy as np

from edgeproof.layout import order as orders
from edgeproof.layout.order import Factor, Grid, Order, Sizes, only, plain, without
from edgeproof.layout.permute import RANK, chain_of
from edgeproof.layout.views import Mover, T, View, move_between

# A constant may be repeated up to this size to save a reshape of the tensor that it meets.
_CHEAP_CONSTANT = 4096


def isolate(mover: Mover[T], view: View[T], axes: Collection[int]) -> tuple[Grid, list[int]] | None:
    """A grid in which each of `axes` is one whole dimension, and which dimensions those are.

    None if that takes more than four dimensions, which it never does for one axis.
    """

    def dimensions(grid: Grid) -> list[int]:
        return [i for a in axes for i, g in enumerate(grid) if g == (Factor(a, 1, view.shape[a]),)]

    stored = view.stored_grid
    if stored and not stored[-1] and [(a, view.shape[a]) for a in axes] == [(1, 1)]:
        stored = (*stored[:-1], (Factor(1, 1, 1),))  # A single channel, stored last.
    if stored and len(dimensions(stored)) == len(axes):
        return stored, dimensions(stored)
    order = view.order
    for axis in axes:
        order = _with_whole_axis(order, axis, view.shape[axis])
    if orders.merged(order) != view.order and _transposes(view, whole := gathered(view)) == 1:
        order = whole  # Data moves anyway, and this spares the next operator a move of its own.
        for axis in axes:
            order = _with_whole_axis(order, axis, view.shape[axis])
    runs = [tuple(run) for _, run in groupby(order, lambda f: f.axis if f.axis in axes else None)]
    if len(runs) > RANK:
        return None
    grid = mover.spread(runs)
    return grid, dimensions(grid)


def isolate_one(mover: Mover[T], view: View[T], axis: int) -> tuple[Grid, int]:
    found = isolate(mover, view, [axis])
    assert found is not None
    return found[0], found[1][0]


def isolate_jointly(mover: Mover[T], views: Sequence[View[T]], axis: int) -> tuple[Grid, int]:
    """Isolate an axis along which views differ, in the grid that moves the least of them."""

    def burden(option: tuple[Grid, int]) -> tuple[int, bool]:
        grid, dimension = option
        wanted = [
            orders.joined(orders.resized(grid, dimension, axis, v.shape[axis])) for v in views
        ]
        return sum(map(mover.cost, views, wanted)), wanted[0] == plain(views[0].shape)

    by_size = sorted(views, key=lambda view: (view.is_constant, -view.size))
    distinct = {view.order: view for view in reversed(by_size) if not view.is_constant}
    leaders = [view for view in by_size if distinct.get(view.order) is view] or by_size[:1]
    return min((isolate_one(mover, leader, axis) for leader in leaders), key=burden)


def gathered(view: View[T]) -> Order:
    """The nearest order in which no axis lies in pieces."""
    order = view.order
    for axis in dict.fromkeys(factor.axis for factor in view.order):
        order = _with_whole_axis(order, axis, view.shape[axis])
    return order


def _transposes(view: View[T], order: Order) -> int | None:
    move = move_between(view.order, order)
    return move and len(chain_of(move))


def _with_whole_axis(order: Order, axis: int, length: int) -> Order:
    """Gather an axis where its fastest factor lies. One that has none goes before later axes."""
    own = [i for i, factor in enumerate(order) if factor.axis == axis]
    later = (i for i, factor in enumerate(order) if factor.axis > axis)
    place = own[-1] if own else next(later, len(order))
    before, after = (
        tuple(f for f in part if f.axis != axis) for part in (order[:place], order[place:])
    )
    return (*before, Factor(axis, 1, length), *after)


def trailing(mover: Mover[T], view: View[T], axes: Collection[int]) -> Grid:
    """A grid whose last dimension holds exactly `axes`, in whatever order they already have."""
    last, stored = only(view.order, axes), view.stored_grid
    if stored and stored[-1] == last:
        return stored
    rest = without(view.order, axes)
    if not last:
        return (*mover.spread([rest])[1:], ())
    return mover.spread([rest, last], whole=lambda group: group == last)


def broadcast(
    mover: Mover[T], views: Sequence[View[T]], shape: Sizes
) -> tuple[Grid, list[T]] | None:
    """One grid for an elementwise operator's result, and its operands realized to match.

    None if the operands' broadcasts alternate too often for four dimensions.
    """
    views = [mover.reshape(v, (1,) * (len(shape) - len(v.shape)) + v.shape) for v in views]
    moving = [view for view in views if not view.is_constant]
    leader, order = _cheapest_order(mover, moving or views, shape)

    def pattern(among: Sequence[View[T]]) -> Callable[[Factor], tuple[bool, ...]]:
        return lambda factor: tuple(view.shape[factor.axis] != 1 for view in among)

    grid = mover.grid_by(leader, order, pattern(moving))
    if grid is None:
        return None
    repeated = (orders.size(orders.joined(_part(grid, v))) - v.size for v in views)
    if max(repeated) > _CHEAP_CONSTANT:
        grid = mover.grid_by(leader, order, pattern(views)) or grid
    return grid, [mover.realize(_stretched(view, shape), _part(grid, view)) for view in views]


def _part(grid: Grid, view: View[T]) -> Grid:
    """The dimensions along which an operand varies. The others are 1, and broadcast."""
    return tuple(g if any(view.shape[f.axis] != 1 for f in g) else () for g in grid)


def _stretched(view: View[T], shape: Sizes) -> View[T]:
    if isinstance(view.stored, np.ndarray):
        return View.of(np.broadcast_to(view.stored, shape), shape)
    return view


def _cheapest_order(
    mover: Mover[T], views: Sequence[View[T]], shape: Sizes
) -> tuple[View[T], Order]:
    def completed(view: View[T]) -> Order:
        order = view.order
        for axis, length in enumerate(shape):
            if view.shape[axis] != length:
                order = _with_whole_axis(order, axis, length)
        return order

    def burden(option: tuple[View[T], Order]) -> tuple[int, int, int, bool]:
        leader, order = option
        varying = ([axis for axis, n in enumerate(view.shape) if n != 1] for view in views)
        moved = sum(mover.cost(view, only(order, axes)) for view, axes in zip(views, varying))
        # At a tie, whole axes suit more readers, and an unusual order was some operator's choice.
        return moved, -leader.size, len(order), order == plain(shape)

    return min(((view, completed(view)) for view in views), key=burden)
