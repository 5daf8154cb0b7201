"""Ties in TopK, ArgMax and ArgMin, which a faithful target may break the other way.

Its choice is guessed from its outputs, held to the source's own scores, and then run through the
rest of the source. So the outputs are still compared with what the source gives for a right choice.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from edgeproof.checks.metrics import TINY, Array, real, relative_error
from edgeproof.errors import InputError
from edgeproof_runners.base import Arrays

if TYPE_CHECKING:
    from edgeproof.checks.reference import Reference
    from edgeproof.graph.trace.syntax import Block, Statement

_DEFAULT_AXES = {"TopK": -1, "ArgMax": 0, "ArgMin": 0}
_SINGLE, _HALF = 4e-6, 2**-10  # Rounding that has built up in fp32, and one step of fp16.
_MOST_CHOICES = 8
_PATIENCE = 8


def choices_of(graph: Block) -> list[Statement]:
    found = [each for each in graph.statements if each.op in _DEFAULT_AXES and not each.key[0]]
    return found[-_MOST_CHOICES:]


@dataclass
class TieBreaker:
    reference: Reference
    choices: list[Statement]
    grade: str
    changed: int = 0
    """How many samples had a tie that the target broke the other way."""
    _in_vain: int = field(default=0, init=False)

    def expected(self, sample: Arrays, want: Arrays, got: Arrays) -> Arrays:
        """The source's outputs, with its ties broken as the target seems to have."""
        error = _distance(want, got)
        if not error or self._in_vain >= _PATIENCE + self.changed:
            return want  # Each try runs the source again, and ties do not explain this failure.
        best, given = want, dict[str, Array]()
        for statement in self.choices:
            best, given = self._settle(statement, sample, given, best, got)
        self.changed += bool(given)
        self._in_vain += not given and error > self._tolerance * 50
        return best

    @property
    def _tolerance(self) -> float:
        return _SINGLE if self.grade == "fp32" else _HALF

    def _settle(
        self, statement: Statement, sample: Arrays, given: Arrays, want: Arrays, got: Arrays
    ) -> tuple[Arrays, Arrays]:
        read, made = statement.inputs[0], statement.outputs[-1]
        known = self.reference.replay(sample, given, [read, made])
        if not known[made].size:
            return want, given
        axis = statement.attrs.get("axis", _DEFAULT_AXES[statement.op]) % known[read].ndim
        tolerance = self._tolerance if "float" in known[read].dtype.name else 0
        choice = _Choice.of(known[read], known[made], axis, tolerance)
        for guess in (_as_returned, _reordered, _runner_up, _reordered, _from_the_end, _reordered):
            for picks in guess(choice, want, got):
                other = choice.with_those_tied(picks)
                if np.array_equal(other.picks, choice.picks):
                    continue
                tried = given | {made: other.tensor().reshape(known[made].shape)}
                try:
                    outputs = self.reference.replay(sample, tried | {read: known[read]})
                except InputError:  # Such as a choice that leaves a later node nothing.
                    continue
                if _distance(outputs, got) < _distance(want, got):
                    choice, want, given = other, outputs, tried
                    break
        return want, given


@dataclass(frozen=True)
class _Choice:
    """One row for each vector that is chosen from."""

    scores: Array
    picks: Array
    ranked: Array
    """The scores of the source's own picks."""
    tolerance: float
    shape: tuple[int, ...]
    axis: int

    @classmethod
    def of(cls, scores: Array, picks: Array, axis: int, tolerance: float) -> _Choice:
        picks = picks.reshape(*scores.shape[:axis], -1, *scores.shape[axis + 1 :])
        rows, chosen = _rows(scores, axis), _rows(picks, axis)
        rows = rows.astype(np.float64) if tolerance else rows
        return cls(rows, chosen, np.take_along_axis(rows, chosen, 1), tolerance, picks.shape, axis)

    def tensor(self) -> Array:
        others = (size for axis, size in enumerate(self.shape) if axis != self.axis)
        return np.moveaxis(self.picks.reshape(*others, -1), -1, self.axis)

    def ties(self, a: Array, b: Array) -> Array:
        return np.isclose(a, b, self.tolerance, 0) if self.tolerance else a == b

    def with_those_tied(self, picks: Array) -> _Choice:
        """Take each row whose picks are distinct, and score rank by rank as the source's do."""
        inside = picks.clip(0, self.scores.shape[1] - 1)
        fair = (inside == picks) & self.ties(
            np.take_along_axis(self.scores, inside, 1), self.ranked
        )
        taken = fair.all(axis=1) & np.diff(np.sort(picks, axis=1), axis=1).all(axis=1)
        return replace(self, picks=np.where(taken[:, None], picks, self.picks))


def _rows(tensor: Array, axis: int) -> Array:
    return np.moveaxis(tensor, axis, -1).reshape(-1, tensor.shape[axis])


def _alike(want: Arrays, got: Arrays) -> Iterable[tuple[Array, Array]]:
    return (
        (x, got[name]) for name, x in want.items() if name in got and got[name].shape == x.shape
    )


def _distance(want: Arrays, got: Arrays) -> float:
    errors = [
        np.mean(a != b) ** 0.5 if a.dtype.kind in "biu" else relative_error(real(a), real(b))
        for a, b in _alike(want, got)
        if a.size
    ]
    return float(sum(errors)) + len(want) - len(list(_alike(want, got)))


def _as_returned(choice: _Choice, want: Arrays, got: Arrays) -> Iterator[Array]:
    """An output holds the picks themselves."""
    for ours, theirs in _alike(want, got):
        if np.array_equal(ours.ravel(), choice.tensor().ravel()):
            yield _rows(real(theirs).astype(np.int64).reshape(choice.shape), choice.axis)


def _reordered(choice: _Choice, want: Arrays, got: Arrays) -> Iterator[Array]:
    """The outputs have a row for each pick, and tied ones have changed places."""
    vectors, count = choice.picks.shape
    columns = [
        [np.moveaxis(real(x), axis, -1).reshape(vectors, -1, count) / scale for x in (ours, theirs)]
        for ours, theirs in _alike(want, got)
        for axis, size in enumerate(ours.shape)
        if size == count > 1 and ours.size and vectors in (1, math.prod(ours.shape[:axis]))
        for scale in [max(np.abs(real(ours)).max(), TINY)]
    ]
    if not columns:
        return
    ours, theirs = (np.concatenate(side, axis=1).swapaxes(1, 2) for side in zip(*columns))
    picks = choice.picks.copy()
    has_tie = choice.ties(choice.ranked[:, 1:], choice.ranked[:, :-1]).any(axis=1)
    for row in np.flatnonzero(has_tie):
        source = np.arange(count)
        for rank in range(count):
            tied = choice.ties(choice.ranked[row, source[rank:]], choice.ranked[row, rank])
            if (rivals := rank + np.flatnonzero(tied)).size:
                gaps = np.square(ours[row, source[rivals]] - theirs[row, rank]).sum(axis=1)
                # The rest keep their order, so that none is pushed past those that it ties with.
                end = rivals[gaps.argmin()] + 1
                source[rank:end] = np.roll(source[rank:end], 1)
        picks[row] = picks[row, source]
    yield picks


def _left_out(choice: _Choice) -> Array:
    """The candidates that tie with the last pick, and were not picked."""
    tied = choice.ties(choice.scores, choice.ranked[:, -1:])
    np.put_along_axis(tied, choice.picks, False, axis=1)
    return tied


def _runner_up(choice: _Choice, *_: Arrays) -> Iterator[Array]:
    """The last pick has lost its place to the first candidate that ties with it."""
    tied, picks = _left_out(choice), choice.picks.copy()
    picks[:, -1] = np.where(tied.any(axis=1), tied.argmax(axis=1), picks[:, -1])
    yield picks


def _from_the_end(choice: _Choice, *_: Arrays) -> Iterator[Array]:
    """Of equal candidates the target takes the last, where ONNX takes the first."""
    picks = choice.picks.copy()
    equal = choice.scores == choice.ranked[:, -1:]
    for row in np.flatnonzero(np.count_nonzero(equal, axis=1) > 1):
        ranks = np.flatnonzero(choice.ranked[row] == choice.ranked[row, -1])
        picks[row, ranks] = np.flatnonzero(equal[row])[::-1][: len(ranks)]
    yield picks
