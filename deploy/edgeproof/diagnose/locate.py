"""Find the layer at fault, in few runs on the device.

One run shows every layer, or an even spread of them that later runs narrow down. To show a tensor
keeps its two neighbours from fusing, which can mislead in two ways:

1. The fault is in the fused form, and goes away. Halving the list of tensors then finds the one
   that hides it.
2. The fault comes only with the showing. So a suspect is run again with its result left inside.
"""

import bisect
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from edgeproof.diagnose.bench import Bench, Trial
from edgeproof.diagnose.layers import Layer, behind, spread
from edgeproof.diagnose.survey import Survey
from edgeproof.pipeline.stages import Stages
from edgeproof_runners.base import Arrays

log = logging.getLogger(__name__)

_MOST_SUSPECTS = 4


@dataclass(frozen=True)
class Location:
    survey: Survey
    layer: Layer | None
    """None where no layer stands out."""
    evidence: Literal["confirmed", "unconfirmed", "fused"] = "unconfirmed"


class Search:
    def __init__(self, bench: Bench, stages: Stages, trial: Trial, layers: Sequence[Layer]) -> None:
        self._bench, self._stages, self._trial, self._layers = bench, stages, trial, layers

    def overview(self) -> Survey:
        return self._survey(self._expose(spread(self._layers)))

    def heaviest(self) -> Iterator[Layer]:
        """Layers by falling effect, with the span of the first narrowed down to one layer."""
        shown, seen = spread(self._layers), Arrays()
        while True:
            survey = self._survey(seen := self._expose(shown) | seen)
            first = next(survey.heaviest(), None)
            if not (first and (shown := self._unseen_behind(first, survey))):
                return survey.heaviest()

    def locate(self) -> Location:
        cleared: list[Location] = []
        shown, seen = spread(self._layers), Arrays()
        while len(cleared) < _MOST_SUSPECTS:
            latest = self._expose(shown)
            survey = self._survey(seen := latest | seen)
            if self._is_cured(latest):
                return Location(survey, self._hiding(shown), "fused")
            suspect = survey.first_fault()
            if suspect is None:
                return Location(survey, None)
            if inside := self._unseen_behind(suspect, survey, [x.layer for x in cleared]):
                shown = inside
            elif suspect.is_output or self._persists(survey, suspect):
                return Location(survey, suspect, "confirmed")
            else:
                cleared.append(Location(survey, suspect))
                others = [layer for layer in survey.layers if layer is not suspect]
                shown, seen = spread(others), {}
        return cleared[0]

    def _unseen_behind(
        self, layer: Layer, survey: Survey, but: Iterable[Layer | None] = ()
    ) -> Sequence[Layer]:
        inside = behind(layer, set(survey.layers)).difference(but)
        return spread([other for other in self._layers if other in inside])

    def _expose(self, layers: Iterable[Layer]) -> Arrays:
        tensors = [layer.tensor for layer in layers]
        log.info("Looking at %d inner tensors", len(tensors))
        return self._bench.expose(self._stages, self._trial, tensors)

    def _survey(self, seen: Arrays) -> Survey:
        return Survey(self._stages.reference, self._trial, self._layers, seen)

    def _is_cured(self, outputs: Arrays) -> bool:
        trial = self._trial
        return trial.yardstick.of_outputs(trial.expected, outputs) < trial.error / 3

    def _hiding(self, shown: Sequence[Layer]) -> Layer | None:
        """The last layer of the shortest list from the start whose showing cures the outputs."""
        counts = range(1, len(shown))
        position = bisect.bisect(
            counts, False, key=lambda n: self._is_cured(self._expose(shown[:n]))
        )
        return shown[position] if shown else None

    def _persists(self, survey: Survey, suspect: Layer) -> bool:
        """Whether the suspect's readers show its error when its own result is not exposed."""
        log.info('Confirming "%s"', suspect.origin.name)
        before = {*suspect.reads, *(x for reader in suspect.readers for x in reader.reads)}
        before -= {suspect, *suspect.readers}
        got = self._expose(layer for layer in self._layers if layer in {*before, *suspect.readers})
        given = {layer.tensor: got[layer.tensor] for layer in before}
        names = [layer.tensor for layer in suspect.readers]
        sound, faulty = (
            self._stages.reference.replay(self._trial.sample, given | extra, names)
            for extra in ({}, {suspect.tensor: survey.seen[suspect.tensor]})
        )
        found, predicted = (
            max(self._trial.yardstick.of(sound[name], side[name]) for name in names)
            for side in (got, faulty)
        )
        return found >= predicted / 3
