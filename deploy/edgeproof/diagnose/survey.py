"""What the target's inner tensors say, worked out on the host with the source model.

A layer's own error is its distance from what the source makes of the target's own inputs to it.
Its effect is how much the outputs get worse when the target, and not the source, computes it:

    target: layers[:n]  ->  source: the rest  ->  error(n)

The effect names a layer, as a large own error can be harmless (a mask's fill value) and a small
one fatal (a weak channel that the next layer amplifies).
"""

import heapq
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from edgeproof.checks.metrics import Array
from edgeproof.checks.reference import Reference
from edgeproof.diagnose.bench import RUINED, Trial, relative_error
from edgeproof.diagnose.layers import Layer
from edgeproof.errors import InputError
from edgeproof_runners.base import Arrays

_MOST_REPLAYS = 100


class Survey:
    def __init__(
        self, reference: Reference, trial: Trial, layers: Sequence[Layer], seen: Arrays
    ) -> None:
        """`seen` holds the target's values, for some of the layers."""
        self._reference, self._trial = reference, trial
        self.layers = [layer for layer in layers if layer.tensor in seen]
        self.seen = {layer.tensor: seen[layer.tensor] for layer in self.layers}
        self._errors = {0: 0.0}

    @cached_property
    def errors(self) -> dict[Layer, float]:
        """Each layer's whole distance from the source."""
        true = self._replay({}, list(self.seen))
        return {
            layer: relative_error(true[layer.tensor], self.seen[layer.tensor])
            for layer in self.layers
        }

    @cached_property
    def own_errors(self) -> dict[Layer, float]:
        return {
            layer: relative_error(self.due(layer), self.seen[layer.tensor]) for layer in self.layers
        }

    def effect(self, layer: Layer) -> float:
        position = self.layers.index(layer)
        return self._effect(position, position + 1)

    def first_fault(self) -> Layer | None:
        """The earliest layer that alone fails the default gate, or does half of the harm.

        Failing that, one that is plainly wrong in itself and stands out from the rounding noise.
        """
        tolerated, total = self._trial.yardstick.tolerated, self._trial.error
        first, end = None, len(self.layers)
        while earlier := next(self.heaviest(end, min(tolerated, total / 2)), None):
            first, end = earlier, self.layers.index(earlier)
        wrong = (layer for layer in self.layers if self.own_errors[layer] > tolerated)
        harmful = (x for x in islice(wrong, _MOST_REPLAYS) if self.effect(x) > total / 5)
        return first or next(harmful, None)

    def heaviest(self, end: int | None = None, least: float = 0) -> Iterator[Layer]:
        """Layers by falling effect, found by halving the stretch that has the most."""
        stretches = [(-RUINED, 0, len(self.layers) if end is None else end)]
        while stretches:
            _, start, stop = heapq.heappop(stretches)
            if self._effect(start, stop) <= least:
                continue
            if stop - start == 1:
                yield self.layers[start]
            elif len(self._errors) > _MOST_REPLAYS:  # No stretch stands out: go by own errors.
                at = max(range(start, stop), key=lambda i: self.own_errors[self.layers[i]])
                if self._effect(at, at + 1) > least:
                    yield self.layers[at]
            else:
                middle = (start + stop) // 2
                for half in ((start, middle), (middle, stop)):
                    heapq.heappush(stretches, (-self._effect(*half), *half))

    def _effect(self, start: int, stop: int) -> float:
        """Independent errors add up in squares."""
        return max(self._error(stop) ** 2 - self._error(start) ** 2, 0) ** 0.5

    def _error(self, count: int) -> float:
        if count not in self._errors:
            given = {layer.tensor: self.seen[layer.tensor] for layer in self.layers[:count]}
            try:
                outputs = self._replay(given)
            except InputError:  # Such as an index that the target got wrong.
                outputs = {}
            self._errors[count] = self._trial.yardstick.of_outputs(self._trial.expected, outputs)
        return self._errors[count]

    def due(self, layer: Layer) -> Array:
        """What the source makes of the target's own inputs to a layer."""
        others = {name: array for name, array in self.seen.items() if name != layer.tensor}
        try:
            return self._replay(others, [layer.tensor])[layer.tensor]
        except InputError:
            return self.seen[layer.tensor]

    def _replay(self, given: Arrays, wanted: Sequence[str] = ()) -> Arrays:
        return self._reference.replay(self._trial.sample, given, wanted)
