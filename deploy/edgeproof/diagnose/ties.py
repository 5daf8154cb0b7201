"""Near ties: choices that rounding alone can turn, so that no layer of the target is at fault."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from edgeproof.checks.limits import NOISE
from edgeproof.checks.reference import Reference
from edgeproof.diagnose.bench import Trial, relative_error
from edgeproof.diagnose.layers import Layer
from edgeproof.errors import InputError
from edgeproof_runners.base import Arrays

_MOST_CHOICES, _SHAKES = 16, 4


def near_tie(
    reference: Reference, trial: Trial, layers: Sequence[Layer], seen: Arrays
) -> tuple[Layer, float] | None:
    """The first such choice that accounts for the outputs' error, and its effect on them."""
    for layer in islice((layer for layer in layers if layer.is_choice), _MOST_CHOICES):
        true = reference.replay(trial.sample, {}, [read.tensor for read in layer.reads])
        for scores in _rounded(true, seen, trial):
            with suppress(InputError):  # Such as a choice that leaves a later node nothing.
                choice = reference.replay(trial.sample, scores, [layer.tensor])
                outputs = reference.replay(trial.sample, choice)
                effect = trial.yardstick.of_outputs(trial.expected, outputs)
                if effect > trial.error / 3:
                    return layer, min(effect, trial.error)
    return None


def _rounded(true: Arrays, seen: Arrays, trial: Trial) -> Iterator[Arrays]:
    """The target's own scores, if they pass the default gate, then the source's with noise."""
    tolerated, rng = trial.yardstick.tolerated, np.random.default_rng(0)
    if all(relative_error(x, seen.get(name)) <= tolerated for name, x in true.items()):
        yield {name: seen[name] for name in true}
    step = NOISE[trial.yardstick.grade].step
    for _ in range(_SHAKES):
        yield {
            name: np.asarray(x * rng.normal(1, step, x.shape), x.dtype)
            for name, x in true.items()
            if x.dtype.kind == "f"
        }
