"""Any permutation as a short chain of rank-4 transposes."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, pairwise, permutations
from typing import NamedTuple

from edgeproof.layout.order import Sizes

RANK = 4


class Move(NamedTuple):
    """Read memory with this shape, and transpose it."""

    shape: Sizes
    perm: tuple[int, ...]

    @property
    def result(self) -> Sizes:
        return tuple(self.shape[axis] for axis in self.perm)


def simplified(shape: Sequence[int], perm: Sequence[int]) -> Move:
    """The same move with unit axes dropped, and neighbours that stay neighbours merged."""
    kept = [axis for axis in range(len(shape)) if shape[axis] != 1]
    runs: list[list[int]] = []
    for axis in (kept.index(axis) for axis in perm if axis in kept):
        if runs and runs[-1][-1] + 1 == axis:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    before = sorted(runs)
    merged = tuple(math.prod(shape[kept[axis]] for axis in run) for run in before)
    return Move(merged, tuple(before.index(run) for run in runs))


def chain_of(move: Move) -> list[Move]:
    """Moves of four axes at most that together make `move`.

    Each is the one that leaves the fewest axes to sort. Swapping two neighbouring blocks can
    always join a pair, so this ends.
    """
    steps = []
    move = simplified(*move)
    while len(move.shape) > RANK:
        step, move = min(_first_steps(move), key=lambda option: len(option[1].shape))
        steps.append(step)
    return [*steps, move] if len(move.shape) > 1 else steps


def _first_steps(move: Move) -> Iterator[tuple[Move, Move]]:
    count = len(move.shape)
    for cuts in combinations(range(1, count), RANK - 1):
        blocks = [range(start, stop) for start, stop in pairwise((0, *cuts, count))]
        shape = [math.prod(move.shape[axis] for axis in block) for block in blocks]
        for perm in permutations(range(RANK)):
            axes = list(chain.from_iterable(blocks[block] for block in perm))
            rest = simplified([move.shape[a] for a in axes], [axes.index(a) for a in move.perm])
            yield simplified(shape, perm), rest


def padded(move: Move) -> Move:
    """The same move at rank 4, behind leading unit axes."""
    extra = RANK - len(move.shape)
    return Move((1,) * extra + move.shape, (*range(extra), *(axis + extra for axis in move.perm)))
