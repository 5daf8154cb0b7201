"""Moving data as the DLA can: the batch stays first, and no axis passes the limit.

A transpose therefore reorders three blocks of factors, where the GPU's reorders four.
"""

import heapq
import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations_with_replacement, pairwise, permutations

import numpy as np

from edgeproof.graph.ir import Array
from edgeproof.layout import order as orders
from edgeproof.layout.order import Grid, Sizes, joined, sizes
from edgeproof.layout.permute import Move

_MOST_TRIES = 200

Digits = tuple[int, ...]
"""An arrangement of factors, each named by its place in the wanted one."""


def divisors(number: int) -> list[int]:
    low = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*low, *(number // d for d in low)})


def largest_divisor(number: int, limit: int) -> int:
    return max(d for d in divisors(number) if d <= limit)


@lru_cache(maxsize=1024)
def swaps(move: Move, first: Sizes, last: Sizes, limit: int) -> tuple[Move, ...] | None:
    """Transposes of three axes that make a move, from the shape `first` to the shape `last`.

    The search goes on from the arrangement that has the fewest neighbours still to join.
    """
    lengths = move.result
    start = tuple(move.perm.index(axis) for axis in range(len(lengths)))
    queue: list[tuple[int, int, int, Digits, tuple[Move, ...]]] = [(1, 0, 0, start, ())]
    seen: set[Digits] = set()
    while queue and len(seen) < _MOST_TRIES:
        *_, reshapes, digits, path = heapq.heappop(queue)
        if not _breaks(digits):
            return path
        if digits not in seen:
            seen.add(digits)
            for step, after in _steps(digits, lengths, limit):
                breaks = _breaks(after)
                extra = int(step.shape != (path[-1].result if path else first))
                extra += not breaks and step.result != last
                heapq.heappush(queue, (breaks, len(path), reshapes + extra, after, (*path, step)))
    return None


def _breaks(digits: Digits) -> int:
    return sum(a + 1 != b for a, b in pairwise((-1, *digits, len(digits))))


def _steps(digits: Digits, lengths: Sizes, limit: int) -> Iterator[tuple[Move, Digits]]:
    for i, j in combinations_with_replacement(range(len(digits) + 1), 2):
        blocks = digits[:i], digits[i:j], digits[j:]
        shape = tuple(math.prod(lengths[digit] for digit in block) for block in blocks)
        if max(shape) <= limit:
            for perm in permutations(range(3)):
                if (after := tuple(d for axis in perm for d in blocks[axis])) != digits:
                    yield Move(shape, perm), after


def finer(move: Move, limit: int) -> Move:
    """The same move with each axis that is too long cut into parts."""
    parts = []
    for length in move.shape:
        cut: list[int] = []
        while length > limit and (part := largest_divisor(length, math.isqrt(length))) > 1:
            cut, length = [part, *cut], length // part
        parts.append([length, *cut])
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    perm = (i for axis in move.perm for i in range(starts[axis], starts[axis + 1]))
    return Move(tuple(n for part in parts for n in part), tuple(perm))


def pixel_sources(deep: Grid, wide: Grid) -> Array | None:
    """For each channel of `wide` and each pixel of a block, the channel of `deep` that holds it.

    None unless the two grids differ only in their channels and in such blocks.
    """
    (n, _, height, width), (_, channels, rows, columns) = sizes(deep), sizes(wide)
    if n != sizes(wide)[0] or rows % height or columns % width:
        return None
    block = rows // height, columns // width
    parts = orders.split(joined(wide), (n, channels, height, block[0], width, block[1]))
    if parts is None or joined(parts[::2]) != joined((deep[0], *deep[2:])):
        return None
    pair = orders.common(deep[1], joined(parts[1::2]))
    if pair is None:
        return None
    stored, wanted = pair
    places = np.arange(orders.size(stored)).reshape([factor.size for factor in stored])
    return places.transpose([stored.index(f) for f in wanted]).reshape(channels, *block)
