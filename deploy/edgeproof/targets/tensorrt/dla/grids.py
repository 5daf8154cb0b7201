"""Cutting an order into N, C, H and W, within the DLA's limits wherever its factors allow."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import TypeVar

from edgeproof.errors import Unsupported
from edgeproof.graph.ir import Value
from edgeproof.layout import order as orders
from edgeproof.layout.order import Factor, Grid, Order, Sizes, plain, size, sizes, without
from edgeproof.layout.views import View
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.rules import fits
from edgeproof.targets.tensorrt.dla.shuffles import divisors

CHANNELS = 1

T = TypeVar("T")


@dataclass(frozen=True)
class Grids:
    dla: Dla
    batch: int
    """What N holds in every tensor that it can, as a subgraph has one batch size."""
    upright: bool = False
    """Whether a sequence lies along H, as the convolution buffer would not hold it as a row."""

    def plane(self, given: Sequence[T], unit: T) -> list[T]:
        """Something for height and width, from what there is for up to two axes."""
        filler = [unit] * (2 - len(given))
        return [*given, *filler] if self.upright else [*filler, *given]

    def whole_axes(self, shape: Sizes) -> Grid:
        if len(shape) not in (3, 4):
            raise Unsupported("it has more than two spatial axes")
        n, c, *places = (plain(shape, [axis]) for axis in range(len(shape)))
        return n, c, *self.plane(places, ())

    def fits(self, grid: Grid | None) -> bool:
        return grid is not None and fits(sizes(grid), self.dla)

    def peel(self, order: Order, spared: Container[int] = ()) -> tuple[Order, Order]:
        """The batch, if the order starts with it, and the rest. No spared axis is cut."""
        rest, remainder = divmod(size(order), self.batch)
        parts = None if remainder else orders.split(order, (self.batch, rest))
        if parts is None or any(factor.axis in spared for factor in parts[0]):
            return (), order
        return parts[0], parts[1]

    def spread(self, groups: Sequence[Order]) -> Grid:
        """Up to four groups, which may be cut but not merged."""
        present = [group for group in groups if group]
        if len(present) == 4:
            return tuple(present)
        lead, first = self.peel(present[0] if present else ())
        return self.fill(lead, [first, *present[1:]])

    def fill(self, lead: Order, groups: Sequence[Order], whole: Order = ()) -> Grid:
        """Up to three groups behind the batch. Long ones are cut while dimensions are left."""
        grid = [group for group in groups if group]
        while len(grid) < 3:
            long = [g for g in grid if g != whole and (len(g) > 1 or size(g) > self.dla.size)]
            halves = [(g, cut) for g in long if (cut := self.halved(g, self.dla.size))]
            if not halves:
                break
            group, cut = max(halves, key=lambda option: size(option[0]))
            grid[grid.index(group) : grid.index(group) + 1] = cut
        return (lead, *(grid[:1] or [()]), *self.plane(grid[1:], ()))

    def pair(self, group: Order) -> Grid:
        """A group as two dimensions, one of them 1 unless there is reason to cut it."""
        is_long = len(group) > 1 or size(group) > self.dla.size
        return (is_long and self.halved(group, self.dla.size)) or tuple(self.plane([group], ()))

    def halved(self, group: Order, limit: int) -> Grid | None:
        """Two parts, the second within `limit`. They are whole factors if that is enough."""
        total = size(group)
        for index in range(len(group) - 1, 0, -1):
            if size(group[index:]) <= limit and size(group[:index]) <= self.dla.size:
                return group[:index], group[index:]
        tails = [tail for tail in divisors(total)[1:-1] if tail <= limit]
        cuts = (orders.split(group, (total // tail, tail)) for tail in reversed(tails))
        return next(filter(None, cuts), None)

    def around(self, view: View[Value], axis: int, *, channels: bool = False) -> tuple[Grid, int]:
        """A grid in which an axis is one whole dimension, and which that is.

        Data moves only if it must: to gather the axis, to keep the limits, or to make it C.
        """
        own = (Factor(axis, 1, view.shape[axis]),)
        stored = view.stored_grid
        if stored and self.fits(stored):
            for dimension in [CHANNELS] if channels else (3, 2, 1, 0):
                if stored[dimension] == orders.merged(own) and (dimension or stored[0]):
                    return orders.resized(stored, dimension, axis, own[0].size), dimension
        lead, order = self.peel(view.order, [axis])
        places = [i for i, factor in enumerate(order) if factor.axis == axis]
        later = (i for i, factor in enumerate(order) if factor.axis > axis)
        place = places[-1] if places else next(later, len(order))
        before, after = (without(part, [axis]) for part in (order[:place], order[place:]))
        options = [] if channels else [self.fill(lead, [before, own, after], own)]
        options.append(self.fill(lead, [own, without(order, [axis])], own))
        grid = next(filter(self.fits, options), options[0])
        return grid, grid.index(own)

    def by_kind(self, view: View[Value], axes: Container[int]) -> Grid:
        """A grid in which no dimension mixes `axes` with the others."""
        stored = view.stored_grid
        if stored and self.fits(stored) and all(is_pure(group, axes) for group in stored):
            return stored
        lead, order = self.peel(view.order, axes)
        groups = [orders.only(order, axes), without(order, axes)]
        return self.fill(lead, groups if order and order[0].axis in axes else groups[::-1])


def is_pure(group: Order, axes: Container[int]) -> bool:
    return len({factor.axis in axes for factor in group}) <= 1
