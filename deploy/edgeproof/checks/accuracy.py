"""Compare a converted model's outputs with the source's, one sample at a time."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Literal, SupportsFloat

import numpy as np

from edgeproof.checks import boxes, metrics, tasks
from edgeproof.checks.average_precision import AveragePrecision
from edgeproof.checks.limits import NOISE, gates_of, grade_of
from edgeproof.checks.metrics import Array, Inapplicable, Pair, real
from edgeproof.checks.traits import Traits
from edgeproof.errors import InputError
from edgeproof.graph.ports import Port
from edgeproof.profile.model import Deployment, Profile
from edgeproof.profile.ports import Output, options_of, whole_of
from edgeproof.samples import Samples
from edgeproof_runners.base import Arrays, DeviceError

WORST_SHOWN = 3
_LEVELS = 32  # An 8-bit output that spans more than this holds pixels or quantized numbers.


@dataclass(frozen=True)
class SampleScore:
    sample: str
    value: float


@dataclass(frozen=True)
class Metric:
    value: float
    """Over all samples: what a gate looks at."""
    mean: float
    worst: tuple[SampleScore, ...]


@dataclass(frozen=True)
class Fault:
    """Something that no limit excuses."""

    gate: Literal["shape", "finite", "varies"]
    detail: str


@dataclass(frozen=True)
class OutputAccuracy:
    name: str
    grade: str
    """The precision whose default limits apply."""
    metrics: Mapping[str, Metric]
    unmeasured: Mapping[str, str]
    """Why a metric has no value."""
    faults: tuple[Fault, ...]
    member_of: str = ""
    """The source's output that it is a member of, if that is a sequence."""
    allowances: tuple[str, ...] = ()
    """Differences that were not counted, such as a tie that was broken the other way."""


@dataclass(frozen=True)
class Measure:
    of: Callable[[Pair], float]
    bound: Literal["max", "min"]
    total: Callable[[Array, Array], SupportsFloat] = lambda values, _: np.mean(values)
    """From each sample's value and weight."""
    weight: Callable[[Pair], float] = lambda _: 1


def _worst(values: Array, _: Array) -> float:
    return values.max()


def _of_the_whole_set(_: Pair) -> float:
    raise Inapplicable("it is not measured on one sample")


BOX_GATES = ("box_agreement", "map_drop")
MEASURES = {
    "max_error": Measure(metrics.max_error, "max", _worst),
    "relative_l2": Measure(
        metrics.relative_l2, "max", lambda v, w: np.average(v**2, 0, w) ** 0.5, metrics.energy
    ),
    "channel_l2": Measure(metrics.channel_l2, "max", _worst),
    "mismatches": Measure(
        metrics.mismatches, "max", lambda v, w: np.average(v, 0, w), metrics.telling_count
    ),
    "cosine": Measure(metrics.cosine, "min"),
    "correlation": Measure(metrics.correlation, "min"),
    # Decibels are not averaged, or one exact sample would make the mean infinite.
    "psnr": Measure(metrics.psnr, "min", lambda v, _: metrics.decibels((10 ** (-v / 10)).mean())),
    "ssim": Measure(tasks.ssim, "min"),
    "embedding_cosine": Measure(tasks.embedding_cosine, "min"),
    "top1_agreement": Measure(tasks.top1_agreement, "min"),
    "topk_agreement": Measure(tasks.topk_agreement, "min"),
    "accuracy_drop": Measure(tasks.accuracy_drop, "max"),
    "source_accuracy": Measure(tasks.source_accuracy, "min"),
    "target_accuracy": Measure(tasks.target_accuracy, "min"),
    "mask_iou": Measure(tasks.mask_iou, "min"),
    "box_agreement": Measure(boxes.box_agreement, "min"),
    "map_drop": Measure(_of_the_whole_set, "max"),
}
_FOR_REALS = ("max_error", "relative_l2", "channel_l2", "cosine", "correlation", "psnr")
_FOR_INTEGERS = ("max_error", "mismatches")


def measure_accuracy(
    samples: Samples,
    expected: Iterable[Arrays],
    actual: Iterable[Arrays],
    ports: Sequence[Port],
    profile: Profile,
    deployment: Deployment,
    *,
    quantized_source: bool = False,
    traits: Traits | None = None,
) -> tuple[OutputAccuracy, ...]:
    """`expected` is in the source's form, and `actual` in that of the converted model's ports."""
    grade = grade_of(deployment, quantized_source)
    tallies: dict[str, _Tally] = {}
    count = 0
    for count, (want, raw) in enumerate(zip(expected, actual), 1):
        got = decoded(raw, ports, want, deployment)
        for name in want:
            if name not in tallies:
                tallies[name] = _Tally(
                    name, samples, profile, deployment, grade, traits or Traits()
                )
        common = _common_boxes([tallies[name] for name in want], want, got)
        for name in want:
            tallies[name].add(count - 1, want, got, common.get(name))
    if count != len(samples):
        raise DeviceError(f"the run returned outputs for {count} of {len(samples)} samples")
    boxes_gated = any("box_agreement" in x.scores or x.has_map for x in tallies.values())
    return tuple(tally.result(boxes_gated=boxes_gated) for tally in tallies.values())


def _common_boxes(
    tallies: Sequence[_Tally], want: Arrays, got: Arrays
) -> dict[str, tuple[Array, Array]]:
    """A detector's lists without the boxes that only one side has, where those have their gate."""
    listed = [
        tally
        for tally in tallies
        if tally.name in got
        and (tally.is_selected or want[tally.name].shape != got[tally.name].shape)
    ]
    tables = [tally for tally in listed if set(BOX_GATES).intersection(tally.asked)]
    for table in sorted(tables, key=lambda tally: "boxes" not in tally.options.model_fields_set):
        with suppress(Inapplicable):
            pairing = boxes.pairing(table.pair_of_boxes(want, got))
            found = {x.name: pairing.common(want[x.name], got[x.name]) for x in listed}
            return {} if pairing.is_plain else {name: x for name, x in found.items() if x}
    return {}


def decoded(raw: Arrays, ports: Iterable[Port], want: Arrays, deployment: Deployment) -> Arrays:
    """A converted model's outputs in the source's form."""
    padded = want if deployment.padded_nms else {}
    return {p.name: _decode(p, raw[p.name], padded.get(p.name)) for p in ports if p.name in raw}


def _decode(port: Port, raw: Array, want: Array | None) -> Array:
    """`want` is given where the result may be padded."""
    try:
        got = port.decode(raw)
    except ValueError:  # The wrong number of elements, which the comparison reports.
        return raw
    if want is not None and got.ndim == want.ndim and got.shape != want.shape:
        is_selection = got.dtype.kind == "i" and got.shape[1:] == (3,)
        return got[(got != -1).any(axis=1)] if is_selection else got[tuple(map(slice, want.shape))]
    return got


@dataclass
class _Variety:
    """Whether a stream of tensors ever changes, within a sample or between samples."""

    count: int = 0
    within: bool = False
    digests: set[bytes] = field(default_factory=set)

    def add(self, array: Array) -> None:
        self.count += array.size
        self.within |= bool(array.size and np.ptp(array))
        if len(self.digests) < 2:
            self.digests.add(hashlib.sha256((array + 0.0).tobytes()).digest())  # -0 is 0.

    @property
    def between(self) -> bool:
        return len(self.digests) > 1

    @property
    def constant(self) -> bool:
        return self.count > 1 and not self.within and not self.between


class _Tally:
    """One output's scores. It keeps a few numbers for each sample, and no tensor."""

    def __init__(
        self,
        name: str,
        samples: Samples,
        profile: Profile,
        deployment: Deployment,
        grade: str,
        traits: Traits,
    ) -> None:
        self.name, self.samples, self.grade = name, samples, grade
        self.whole = whole_of(name, traits.outputs)
        self.options = options_of(name, self.whole, profile.outputs, Output())
        self.gates = gates_of(name, self.whole, profile, deployment)
        self.is_selected = self.whole in traits.selected
        self.asked = [key for key in MEASURES if getattr(self.gates, key, None) is not None]
        if "accuracy_drop" in self.asked:
            self.asked += ["source_accuracy", "target_accuracy"]
        self.scores: dict[str, Array] = {}
        self.weights: dict[str, Array] = {}
        self.unmeasured: dict[str, str] = {}
        self.faults: dict[str, Fault] = {}
        self.average_precision = AveragePrecision(
            samples.objects if self.gates.map_drop is not None else None
        )
        self.has_map = False
        self.source, self.target = _Variety(), _Variety()
        self.discrete = True if name in traits.indices else None
        self.unpaired: list[int] = []
        """The samples in which boxes came, went or changed places."""

    def add(
        self, index: int, wanted: Arrays, given: Arrays, common: tuple[Array, Array] | None
    ) -> None:
        want, got = wanted[self.name], given.get(self.name)
        if got is None:
            self._fault("shape", "the converted model does not return this output", index)
            return
        if self.discrete is None:
            levels = want.dtype in (np.int8, np.uint8) and want.size and np.ptp(want.astype(int))
            self.discrete = want.dtype.kind in "biu" and bool(levels <= _LEVELS)
        self._check_values(index, want, got)
        if "box_agreement" in self.asked:
            self._measure("box_agreement", index, self.pair_of_boxes(wanted, given))
        if "map_drop" in self.asked:
            with self._unless_inapplicable("map_drop"):
                self.average_precision.add(index, self.pair_of_boxes(wanted, given))
                self.has_map = True
        if common:
            want, got = common
            self.unpaired.append(index)
        pair = Pair(real(want), real(got), self.discrete, self.options, NOISE[self.grade])
        self.source.add(pair.want)
        self.target.add(pair.got)
        keys = [*(_FOR_INTEGERS if self.discrete else _FOR_REALS), *self.asked]
        if got.shape != want.shape:
            self._fault("shape", f"it is {list(got.shape)}, not {list(want.shape)}", index)
        elif want.size:
            pair = replace(pair, label=self._label(index, pair))
            for key in dict.fromkeys(key for key in keys if key not in BOX_GATES):
                self._measure(key, index, pair)

    def pair_of_boxes(self, wanted: Arrays, given: Arrays) -> Pair:
        want, got, scores = wanted[self.name], given[self.name], self._scores(wanted, given)
        return Pair(real(want), real(got), False, self.options, NOISE[self.grade], scores=scores)

    @contextmanager
    def _unless_inapplicable(self, key: str) -> Iterator[None]:
        try:
            yield
        except Inapplicable as reason:
            self.unmeasured[key] = str(reason)

    def _measure(self, key: str, index: int, pair: Pair) -> None:
        with self._unless_inapplicable(key):
            self._record(key, index, pair, MEASURES[key].of(pair))

    def _record(self, key: str, index: int, pair: Pair, value: float) -> None:
        if key not in self.scores:
            self.scores[key] = np.full(len(self.samples), np.nan)
            self.weights[key] = np.zeros(len(self.samples))
        self.weights[key][index] = MEASURES[key].weight(pair)
        worst = np.inf if MEASURES[key].bound == "max" else -np.inf
        self.scores[key][index] = worst if np.isnan(value) else value

    def _label(self, index: int, pair: Pair) -> int | None:
        labels = self.samples.labels
        if labels is None or "accuracy_drop" not in self.asked:
            return None
        named, classes = len(labels.class_names), tasks.vectors(pair.want).shape[1]
        if named and not pair.discrete and named != classes:
            raise InputError(
                f'the labels name {named} classes, but "{self.name}" has {classes}, so their '
                "sorted order does not give the model's numbers. Label with class numbers."
            )
        return labels.classes[index]

    def _scores(self, wanted: Arrays, given: Arrays) -> tuple[Array, Array] | None:
        name = self.options.boxes.scores
        if name is None:
            return None
        if name not in wanted:
            raise InputError(
                f'outputs.{self.name}.boxes.scores is "{name}", which is none of the '
                f"model's outputs: {', '.join(wanted)}"
            )
        got = given.get(name)
        return None if got is None else (real(wanted[name]), real(got))

    def _check_values(self, index: int, want: Array, got: Array) -> None:
        if np.isfinite(got).all() and np.isfinite(want).all():
            return
        if not metrics.same_non_finite(want, got):
            counts = [np.count_nonzero(~np.isfinite(x)) for x in (got, want)]
            detail = "it has {} NaN or infinite values, unlike the source's {}".format(*counts)
            self._fault("finite", detail, index)
        elif self.gates.finite:
            detail = "it has NaN or infinite values, as the source does; `finite: false` allows it"
            self._fault("finite", detail, index)

    def _fault(self, gate: Literal["shape", "finite"], detail: str, index: int) -> None:
        self.faults.setdefault(gate, Fault(gate, f"{detail} (sample {self.samples.names[index]})"))

    def _sameness(self) -> str | None:
        if self.target.constant and not self.source.constant:
            return "it is constant, and the source's is not"
        if self.source.between and not self.target.between:
            return "it is the same for every sample, and the source's is not"
        if self.target.constant and self.gates.varies and not self.discrete:
            return (
                "it is constant, as the source's is, so these samples prove nothing. "
                "Use others, or allow it with `varies: false`"
            )
        return None

    def _metric(self, key: str) -> Metric:
        measure, measured = MEASURES[key], np.flatnonzero(~np.isnan(self.scores[key]))
        values = self.scores[key][measured]
        order = np.argsort(values if measure.bound == "min" else -values, kind="stable")
        worst = tuple(
            SampleScore(self.samples.names[measured[i]], float(values[i]))
            for i in order[:WORST_SHOWN]
        )
        total = measure.total(values, self.weights[key][measured])
        return Metric(float(total), float(values.mean()), worst)

    def result(self, *, boxes_gated: bool) -> OutputAccuracy:
        allowances: tuple[str, ...] = ()
        if self.unpaired and boxes_gated:
            allowances = ("only the gates on boxes count a box that one side lacks",)
        elif self.unpaired:
            detail = "its boxes differ, and none has the score that `box_agreement` asks for"
            self._fault("shape", detail, self.unpaired[0])
        faults = list(self.faults.values())
        if not faults and (sameness := self._sameness()):
            faults.append(Fault("varies", sameness))
        measured = {key: self._metric(key) for key in self.scores}
        with self._unless_inapplicable("map_drop"):
            whole = self.average_precision.measures() if self.has_map else {}
            measured |= {key: Metric(value, value, ()) for key, value in whole.items()}
        unmeasured = {key: why for key, why in self.unmeasured.items() if key not in measured}
        member_of = "" if self.whole == self.name else self.whole
        return OutputAccuracy(
            self.name, self.grade, measured, unmeasured, tuple(faults), member_of, allowances
        )
