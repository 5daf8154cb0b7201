"""The guards against rounding that a model has and lacks, in words."""

from collections import Counter
from collections.abc import Sequence

from edgeproof.contract import Guard

_WHOSE_WORD = {
    "bounds": "by bounds",
    "samples": "on the samples' word",
    "simulation": "by simulation on the samples",
    "kernel": "as the GPU's own kernel is safe",
}
NAMES = {"norm": "rescaled norm", "sum": "split sum", "mean": "norm centred twice"}


def summary(guards: Sequence[Guard]) -> str:
    dropped = Counter(guard.basis for guard in guards if not guard.kept)
    kept = f"{len(guards) - dropped.total()} of {len(guards)} kept"
    why = ", ".join(f"{count} {_WHOSE_WORD.get(basis, basis)}" for basis, count in dropped.items())
    return f"{kept}; left out: {why}" if dropped else kept
