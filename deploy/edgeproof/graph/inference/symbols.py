"""Arithmetic on sizes that are only named, such as a batch. None, the unknown size, spreads."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce

from edgeproof.graph.ports import Dim

Terms = Mapping[tuple[str, ...], int]
"""A polynomial: the coefficient of each sorted product of names."""

_MAX_NAME_LENGTH = 200  # Repeated products grow without bound.


class _Formula(str):
    """A size such as "12*batch". Equal polynomials have equal names."""

    terms: Terms


def _terms(size: int | str) -> Terms:
    if isinstance(size, str):
        return size.terms if isinstance(size, _Formula) else {(size,): 1}
    return {(): size}


def _size(terms: Terms) -> Dim:
    kept = {names: factor for names, factor in sorted(terms.items(), reverse=True) if factor}
    if not any(kept):
        return kept.get((), 0)
    products = ([str(f)] * (f != 1 or not names) + list(names) for names, f in kept.items())
    formula = _Formula("+".join(map("*".join, products)).replace("+-", "-"))
    formula.terms = kept
    return formula if len(formula) <= _MAX_NAME_LENGTH else None


def add(a: Dim, b: Dim) -> Dim:
    if a is None or b is None:
        return None
    total = Counter(_terms(a))
    total.update(_terms(b))
    return _size(total)


def subtract(a: Dim, b: Dim) -> Dim:
    return add(a, multiply(b, -1))


def multiply(a: Dim, b: Dim) -> Dim:
    if a is None or b is None:
        return 0 if 0 in (a, b) else None
    total: Counter[tuple[str, ...]] = Counter()
    for left, first in _terms(a).items():
        for right, second in _terms(b).items():
            total[tuple(sorted(left + right))] += first * second
    return _size(total)


def divide(a: Dim, b: Dim) -> Dim:
    """The quotient, where it is exact whatever the names stand for."""
    if a is None or not b or len(_terms(b)) > 1:
        return 1 if a and a == b else None
    ((divisor_names, divisor),) = _terms(b).items()
    quotient = {}
    for names, factor in _terms(a).items():
        if factor % divisor or Counter(divisor_names) - Counter(names):
            return None
        quotient[tuple((Counter(names) - Counter(divisor_names)).elements())] = factor // divisor
    return _size(quotient)


def total(sizes: Iterable[Dim]) -> Dim:
    return reduce(add, [0, *sizes])


def product(sizes: Iterable[Dim]) -> Dim:
    return reduce(multiply, [1, *sizes])


def at_least(size: Dim, bound: int) -> bool:
    """Whether that is certain, given that a named size is 1 or more."""
    if size is None:
        return False
    terms = _terms(size)
    return all(f > 0 for names, f in terms.items() if names) and sum(terms.values()) >= bound


def equal(a: Dim, b: Dim) -> bool | None:
    if at_least(subtract(a, b), 1) or at_least(subtract(b, a), 1):
        return False
    return True if a is not None and a == b else None
