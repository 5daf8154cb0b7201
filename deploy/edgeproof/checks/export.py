"""Hold an export against the model that it came from, so that its faults are not put down to us."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from edgeproof.checks.gates import Check
from edgeproof.checks.limits import DEFAULTS
from edgeproof.checks.metrics import TINY, Array, real, same_non_finite
from edgeproof.checks.reference import Reference
from edgeproof.checks.ties import TieBreaker, choices_of
from edgeproof.sources.source import Source
from edgeproof_runners.base import Arrays

GATE = "export"
_BLAME = "the exporter is at fault: before any conversion, its ONNX graph differs from PyTorch"


def export_checks(
    source: Source, reference: Reference, samples: Iterable[Arrays], expected: Iterable[Arrays]
) -> list[Check]:
    """One check for all outputs while they agree, and else one for each that does not."""
    if source.original is None or source.original.run is None:
        return []
    grade = "fp16" if source.original.is_half else "fp32"
    limit, choices = DEFAULTS[grade]["relative_l2"], choices_of(source.main)
    ties = TieBreaker(reference, choices, grade)
    sums: defaultdict[str, Array] = defaultdict(lambda: np.zeros(2))
    for sample, want in zip(samples, expected):
        got = reference.exported(sample)
        if choices and any(_error(_squares(want[k], got[k])) > limit for k in want):
            got = ties.expected(sample, got, want)
        for name in want:
            sums[name] += _squares(want[name], got[name])
    errors = {name: _error(squares) for name, squares in sums.items()}
    failed = [
        Check(GATE, "accuracy", "failed", error, limit, output=name, detail=_BLAME)
        for name, error in errors.items()
        if not error <= limit
    ]
    detail = "the ONNX graph against PyTorch"
    return failed or [Check(GATE, "accuracy", "passed", max(errors.values()), limit, detail=detail)]


def _squares(want: Array, got: Array) -> Array:
    """The squared norms of the difference and of the original."""
    if want.shape != got.shape or not same_non_finite(want, got):
        return np.array([np.inf, 0])
    if want.dtype.kind in "biu":  # Squared, so that the error is the share that differs.
        return np.array([np.count_nonzero(want != got), want.size], float) ** 2
    return np.array([np.square(real(want) - real(got)).sum(), np.square(real(want)).sum()])


def _error(squares: Array) -> float:
    return float(np.sqrt(squares[0] / max(squares[1], TINY)))
