"""--precision auto: the lowest precision that passes the gates, with few layers kept high."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from edgeproof.diagnose.bench import Bench, Trial
from edgeproof.diagnose.layers import Layer, layers_of
from edgeproof.diagnose.locate import Search
from edgeproof.errors import InputError, plural
from edgeproof.pipeline.stages import Stages
from edgeproof.precision.weights.channels import WEIGHTED
from edgeproof.profile.base import Precision
from edgeproof.report.text import number

log = logging.getLogger(__name__)

_LADDER: tuple[Precision, ...] = ("int8", "fp16", "fp32")
_ROUNDS = (1, 1, 2, 4, 8, 16)
"""How many more layers each round keeps high. The worst hide the rest, so the first go singly."""


@dataclass(frozen=True)
class Choice:
    settings: dict[str, Any]
    trials: tuple[str, ...]
    """A line for each thing that was tried."""


def choose_precision(stages: Stages, scratch: Path) -> Choice:
    """Where nothing passes, the choice is the highest precision that converts."""
    with stages.runner() as runner:
        return _Chooser(Bench(runner, scratch), stages.on_calibration()).choose()


class _Chooser:
    def __init__(self, bench: Bench, stages: Stages) -> None:
        self._bench, self._stages = bench, stages
        self._lines: list[str] = []

    def choose(self) -> Choice:
        converted: list[Precision] = []
        refusals = []
        for precision in _LADDER:
            try:
                trial = self._try(precision, ())
            except InputError as error:
                self._lines.append(f"{precision}: not possible: {str(error).splitlines()[0]}")
                refusals.append(error)
                continue
            converted.append(precision)
            if not trial.failed:
                return self._choice(precision, ())
            if precision != "fp32" and (kept := self._mixed(precision, trial)):
                return self._choice(precision, kept)
            if precision == "fp16" and trial.is_inaccurate and (wide := self._with_wide_sums()):
                return wide
        if not converted:
            raise refusals[-1]
        return self._choice(converted[-1], ())

    def _with_wide_sums(self) -> Choice | None:
        """LiteRT's GPU can add up in float32, and still store and move half the bytes."""
        if self._stages.plan.target != "android":
            return None
        if self._stages.request.deployment.accumulate == "fp32":
            return None
        settings: dict[str, Any] = {"precision": "fp16", "accumulate": "fp32", "keep_high": ()}
        trial = self._run("fp16 with fp32 sums", self._stages.with_deployment(**settings))
        return None if trial.failed else Choice(settings, tuple(self._lines))

    def _choice(self, precision: Precision, kept: Sequence[str]) -> Choice:
        return Choice({"precision": precision, "keep_high": tuple(kept)}, tuple(self._lines))

    def _variant(self, precision: Precision, kept: Sequence[str]) -> Stages:
        return self._stages.with_deployment(precision=precision, keep_high=tuple(kept))

    def _try(self, precision: Precision, kept: Sequence[str]) -> Trial:
        label: str = precision
        if kept:
            label += f" with {', '.join(kept) if len(kept) < 4 else plural(len(kept), 'node')} high"
        return self._run(label, self._variant(precision, kept))

    def _run(self, label: str, variant: Stages) -> Trial:
        log.info("Trying %s", label)
        trial = self._bench.trial(variant)
        verdict, placement = "passes", trial.placement
        for check in trial.failed[:1]:
            verdict = f"fails {check.gate} {number(check.value)}".rstrip()
        fallback = f"{plural(placement.fallback_nodes, 'node')} off the {placement.accelerator}"
        self._lines.append(f"{label}: {verdict}; {fallback} ({placement.evidence})")
        return trial

    def _mixed(self, precision: Precision, trial: Trial) -> list[str]:
        """The nodes to keep high so that the gates pass, if the target can and a few will do."""
        kept: list[str] = []
        try:
            for count in _ROUNDS:
                if not trial.is_inaccurate:
                    break
                more = list(islice(self._most_harmful(precision, kept, trial), count))
                kept += more
                if not more or self._is_most_of_the_model(kept):
                    return []
                trial = self._try(precision, kept)
            return [] if trial.failed else self._needed(precision, kept)
        except InputError as error:
            self._lines.append(f"{precision}, mixed: not possible: {str(error).splitlines()[0]}")
            return []

    def _most_harmful(
        self, precision: Precision, kept: Sequence[str], trial: Trial
    ) -> Iterator[str]:
        search = Search(self._bench, self._variant(precision, kept), trial, self._layers)
        named = set(kept)
        for layer in search.heaviest():
            # A layer that the target merges into the one before goes by that one's name.
            while layer.origin.name not in trial.source_nodes and layer.reads:
                layer = layer.reads[0]
            if layer.origin.name in trial.source_nodes and layer.origin.name not in named:
                named.add(layer.origin.name)
                yield layer.origin.name

    def _needed(self, precision: Precision, kept: list[str]) -> list[str]:
        """Let go of each node that the gates can do without, the least harmful first."""
        for name in reversed(kept.copy()):
            rest = [other for other in kept if other != name]
            if rest and not self._try(precision, rest).failed:
                kept = rest
        return kept

    def _is_most_of_the_model(self, kept: Sequence[str]) -> bool:
        heavy = {node.origin.name for node in self._stages.graph.nodes if node.op in WEIGHTED}
        return 2 * len(heavy.intersection(kept)) > len(heavy)

    @cached_property
    def _layers(self) -> list[Layer]:
        return layers_of(self._stages.graph, self._stages.source)
