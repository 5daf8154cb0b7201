"""Matrix products."""

import math
import string
from collections import Counter
from functools import reduce

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import (
    length,
    plus,
    positions,
    size,
    squeeze,
    steps,
    swap_last,
    take,
    times,
    total,
    unsqueeze,
    where,
)
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value, constant

_MAX_TERMS = 1 << 22
"""How many terms of an integer product are held at once."""


@decomposes("Gemm")
def gemm(
    _: Site,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = swap_last(a) if transA and a.rank > 1 else a
    b = swap_last(b) if transB else b
    if a.dtype.kind in "iu" and (alpha % 1 or beta % 1):
        product = ops.cast(a @ b, np.float32) * alpha
        return ops.cast(plus(product, c and ops.cast(c, np.float32) * beta), a.dtype)
    product = times(a @ b, alpha) if b.data is None else a @ times(b, alpha)
    return plus(product, times(c, beta)) if c and beta else product


@decomposes("MatMul")
def integer_matmul(site: Site, a: Value, b: Value) -> Value | None:
    """Accelerators multiply integers only entry by entry."""
    if a.dtype.kind not in "iu":
        return None
    rows = unsqueeze(a, -1) if a.rank > 1 else unsqueeze(a, 0, 2)
    columns = unsqueeze(b, -3) if b.rank > 1 else unsqueeze(b, 0, 2)
    depth, results = size(a, -1), math.prod(n for n in site.result.dims if isinstance(n, int))
    stride = max(_MAX_TERMS // results, 1)
    spans = ({-2: range(depth)[i * stride :][:stride]} for i in steps(-(-depth // stride)))
    terms = (ops.select(rows, span) * ops.select(columns, span) for span in spans)
    y = total(ops.reduce("Sum", term, [-2], keep=False) for term in terms)
    return squeeze(y, *[-2] * (a.rank == 1), *[-1] * (b.rank == 1))


Term = tuple[Value, str]
"""A tensor, and a letter for each of its axes."""


@decomposes("Einsum")
def einsum(site: Site, *operands: Value, equation: str) -> Value:
    """Contract from left to right, each pair in one MatMul."""
    subscripts, result = _parse(equation, operands)
    terms = [_distinct(_without_ones(term)) for term in zip(operands, subscripts)]
    current = terms.pop(0)
    while terms:
        other = terms.pop(0)
        current = _contract(current, other, result + "".join(letters for _, letters in terms))
    y, letters = _summed(current, result)
    y = _ordered((y, letters), [letter for letter in result if letter in letters])
    return unsqueeze(y, *(axis for axis, letter in enumerate(result) if letter not in letters))


def _parse(equation: str, operands: tuple[Value, ...]) -> tuple[list[str], str]:
    """The letters of each operand and of the result. Digits stand for the axes of an ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    hidden = [x.rank - len(text.replace("...", "")) for x, text in zip(operands, given.split(","))]
    batch = string.digits[: max(hidden)]
    subscripts = [
        text.replace("...", batch[len(batch) - n :]) for text, n in zip(given.split(","), hidden)
    ]
    if not arrow:
        once = (letter for letter, n in Counter(given).items() if n == 1 and letter.isalpha())
        result = "..." + "".join(sorted(once))
    return subscripts, result.replace("...", batch)


def _without_ones(term: Term) -> Term:
    """An axis of length 1 broadcasts, so it may as well be absent."""
    x, letters = term
    kept = "".join(letter for letter, n in zip(letters, x.dims) if n != 1)
    return squeeze(x, *(axis for axis, n in enumerate(x.dims) if n == 1)), kept


def _distinct(term: Term) -> Term:
    """Take the diagonal of each pair of axes with the same letter."""
    x, letters = term
    for letter in letters:
        while letters.count(letter) > 1:
            first, last, n = letters.index(letter), letters.rindex(letter), x.rank - 2
            width = size(x, first)
            x = ops.move_axis(ops.move_axis(x, last, -1), first, -2)
            x = take(op("Reshape", x, [0] * n + [width * width]), np.arange(width) * (width + 1), n)
            letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + letter
    return x, letters


def _summed(term: Term, needed: str) -> Term:
    x, letters = term
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return ops.reduce("Sum", x, axes, keep=False), "".join(c for c in letters if c in needed)


def _ordered(term: Term, order: list[str]) -> Value:
    return ops.transpose(term[0], [term[1].index(letter) for letter in order])


def _contract(left: Term, right: Term, needed: str) -> Term:
    left, right = _summed(left, needed + right[1]), _summed(right, needed + left[1])
    batch = [c for c in left[1] if c in right[1] and c in needed]
    depth = [c for c in left[1] if c in right[1] and c not in needed]
    rows, columns = (
        [c for c in left[1] if c not in right[1]],
        [c for c in right[1] if c not in left[1]],
    )
    lengths = {c: length(x, axis) for x, letters in (left, right) for axis, c in enumerate(letters)}

    def grouped(x: Value, *groups: list[str]) -> Value:
        if [len(group) for group in groups] == [1] * x.rank:
            return x
        sizes = [reduce(lambda n, c: n * lengths[c], group, constant([1])) for group in groups]
        return op("Reshape", x, ops.concat(sizes, 0) if sizes else [])

    each = [[c] for c in batch]
    a = grouped(_ordered(left, batch + rows + depth), *each, rows, depth)
    b = grouped(_ordered(right, batch + depth + columns), *each, depth, columns)
    letters = batch + rows + columns
    return grouped(a @ b if depth else a * b, *([c] for c in letters)), "".join(letters)


@decomposes("Det")
def determinant(_: Site, x: Value) -> Value:
    """Gaussian elimination. The row with the largest first entry is swapped to the top."""
    pivots = []
    for n in reversed(steps(size(x, -1))[1:]):
        best = op("ArgMax", op("Abs", ops.select(x, {-1: range(1)})), axis=-2)
        is_best = op("Equal", positions(x, -2), best)
        row = ops.reduce("Sum", where(is_best, x, 0), [-2])
        rest = ops.select(where(is_best, ops.select(x, {-2: range(1)}), x), {-2: range(1, n + 1)})
        pivot = ops.select(row, {-1: range(1)})
        ratios = ops.select(rest, {-1: range(1)}) / where(op("Equal", pivot, 0), 1, pivot)
        x = ops.select(rest - ratios * row, {-1: range(1, n + 1)})
        pivots.append(where(op("Equal", best, 0), pivot, -pivot))
    return squeeze(reduce(times, pivots, x), -2, -1)
