"""The int8 planner. A target describes its operators as steps, and this decides."""

import logging
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Generic, TypeVar

from edgeproof.contract import Settings
from edgeproof.errors import Finding, InputError
from edgeproof.graph.ir import Array, Origin
from edgeproof.precision.ranges import Observer, Range
from edgeproof.profile.base import CalibrationMethod
from edgeproof_runners.base import Arrays

log = logging.getLogger(__name__)

Op = TypeVar("Op", bound=Hashable)
T = TypeVar("T", bound=Hashable)

_NO_SAMPLES = (
    "int8 needs real samples to calibrate with: made-up ranges ruin a model's accuracy.\n"
    "  Give them with --inputs, or with `samples` or `calibration` in the profile."
)
_UNFIT = "one of its tensors is always zero or past 65504 on the samples", ""
_HEAD = (
    "the head, which ends here, stays in {}: it is little work, and one int8 scale "
    "would round its small values to zero"
)
_HEAD_SHARE = 0.03  # Of the model's products.
_SATURATED = 8  # From here on, a sigmoid is within 0.0004 of 0 or 1.
_UNKNOWN = "the source has no scale for one of its tensors", "Give samples to calibrate the rest."


@dataclass(frozen=True, eq=False)
class Step(Generic[Op, T]):
    """One of a target's operators, with its floating-point activations."""

    op: Op
    origin: Origin
    reads: Sequence[T]
    writes: Sequence[T]
    gains: bool
    """Whether the target has it in int8, and is better off so."""
    shared: Sequence[T] = ()
    """The tensors that must have one scale."""
    unmeasured: Sequence[T] = ()
    """Those among them whose own values do not count, such as a fused ReLU's input."""
    constants: Range | None = None
    """What else their scale must hold."""
    passes_on: bool = False
    """Whether it only hands a result on, so that the model's output is still that result."""
    carries: bool = False
    """Whether rounding its result would undo keeping its input in floating point."""
    products: int = 0
    floored: Sequence[tuple[T, T]] = ()
    """Each input that is only added to a second one before a ReLU, with that second one."""
    gating: Sequence[T] = ()
    """The inputs that only make a gate, which is shut or open long before their range ends."""

    @property
    def tensors(self) -> list[T]:
        return [*self.reads, *self.writes]


@dataclass(frozen=True)
class Int8Plan(Generic[Op, T]):
    ops: frozenset[Op]
    """Those that run in int8: each tensor that they read or make has a range."""
    ranges: Mapping[T, Range]
    notes: tuple[Finding, ...] = ()
    head: frozenset[Op] = frozenset()
    """The last few, where they were left in floating point for accuracy's sake."""


def plan_int8(
    steps: Sequence[Step[Op, T]],
    observe: Callable[[Collection[T], Iterable[Arrays]], Iterable[tuple[T, Array]]],
    settings: Settings,
    known: Mapping[T, Range],
    *,
    requantizes: bool,
    spares_head: bool = True,
) -> Int8Plan[Op, T]:
    """`known` are a quantized source's ranges. `observe` gives the values of the other tensors.

    With `requantizes`, the target can round a floating-point result for its int8 readers.
    """
    samples = settings.calibration
    if samples is None and not known:
        raise InputError(_NO_SAMPLES)
    candidates = [step for step in steps if step.gains]
    own = dict(known)
    if samples is not None:
        unknown = [g for g in _groups(candidates) if known.keys().isdisjoint(g)]
        unmeasured = {tensor for step in candidates for tensor in step.unmeasured}
        if wanted := dict.fromkeys(t for group in unknown for t in group if t not in unmeasured):
            unclipped = wanted.keys() - _inner(steps)
            own |= calibrate(observe(wanted, samples), settings.calibration_method, unclipped)
        for x, other in (pair for step in candidates for pair in step.floored):
            if x in wanted and other in own:  # Below this, the ReLU gives 0 whatever x is.
                own[x] = replace(own[x], low=max(own[x].low, -own[other].high))
        for x in (x for step in candidates for x in step.gating if x in wanted):
            if own[x].suits_int8:
                own[x] = Range(max(own[x].low, -_SATURATED), min(own[x].high, _SATURATED))
    head = _head(steps, candidates, own) if spares_head else []
    kept = set(head).union(_kept_high(steps, settings.keep_high, own if requantizes else None))
    candidates = [step for step in candidates if step not in kept]
    fit = [s for s in candidates if all(own[t].suits_int8 for t in s.tensors if t in own)]
    for step in fit:
        if step.constants:
            own[step.writes[0]] = own.get(step.writes[0], Range()) | step.constants
    ranges = {t: own[t] for s in candidates for t in s.tensors if t in own and own[t].suits_int8}
    for group in _groups(fit):
        if seen := [own[tensor] for tensor in group if tensor in own]:
            ranges |= dict.fromkeys(group, reduce(operator.or_, seen))
    ready = frozenset(step.op for step in fit if all(t in ranges for t in step.tensors))
    why, remedy = _UNKNOWN if samples is None else _UNFIT
    high = "float" if requantizes else "fp16"
    reason = f"it stays in {high}, as {why}"
    notes = (step.origin.finding(reason, remedy) for step in candidates if step.op not in ready)
    spared = [head[-1].origin.finding(_HEAD.format(high))] if head else []
    found = tuple(dict.fromkeys([*notes, *spared]))
    return Int8Plan(ready, ranges, found, frozenset(step.op for step in head))


def calibrate(
    tensors: Iterable[tuple[T, Array]], method: CalibrationMethod, unclipped: Collection[T] = ()
) -> dict[T, Range]:
    """`unclipped` tensors keep their whole range, as in a result the rare peak is the answer."""
    log.info("Calibrating for int8")
    observers: dict[T, Observer] = {}
    for key, array in tensors:
        if key not in observers:
            observers[key] = Observer("minmax" if key in unclipped else method)
        observers[key].add(array)
    return {key: observer.range() for key, observer in observers.items()}


def _groups(steps: Sequence[Step[Op, T]]) -> list[list[T]]:
    """The steps' tensors, with those that must have one scale together."""
    group_of = {tensor: [tensor] for step in steps for tensor in step.tensors}
    for step in steps:
        for tensor in step.shared[1:]:
            small, large = sorted((group_of[step.shared[0]], group_of[tensor]), key=len)
            if small is not large:
                large += small
                group_of |= dict.fromkeys(small, large)
    return list({id(group): group for group in group_of.values()}.values())


def _head(
    steps: Sequence[Step[Op, T]], candidates: Sequence[Step[Op, T]], own: Mapping[T, Range]
) -> list[Step[Op, T]]:
    """The cheap last steps around each tensor that its scale would erase.

    A detector's scores share a scale with its boxes, and a classifier's features are sparse means.
    """
    budget = _HEAD_SHARE * sum(step.products for step in steps)
    last: list[Step[Op, T]] = []
    for_others: set[T] = set()
    for step in reversed(steps):
        if step.products > budget or not for_others.isdisjoint(step.writes):
            for_others.update(step.reads)
        else:
            budget -= step.products
            last += [step] * (step.gains and not step.unmeasured)
    made = {tensor for step in last for tensor in step.writes}
    erased: set[T] = set()
    for group in _groups(candidates):
        whole = reduce(operator.or_, (own[t] for t in group if t in own), Range())
        erased.update(t for t in group if t in own and own[t].is_lost_in(whole))
    reached, head = erased & made, dict[Step[Op, T], None]()
    while more := [s for s in last if s not in head and _joins(s, reached, erased)]:
        head |= dict.fromkeys(more)
        reached.update(t for s in more for t in (s.writes if s.products else s.tensors))
    return [step for step in steps if step in head]


def _joins(step: Step[Op, T], reached: set[T], erased: set[T]) -> bool:
    """The head grows through steps without products. Any other must touch an erased tensor."""
    return not (reached & erased if step.products else reached).isdisjoint(step.tensors)


def _inner(steps: Sequence[Step[Op, T]]) -> set[T]:
    """The tensors that the model makes and computes with: no input, and no final result."""
    used: set[T] = set()
    for step in reversed(steps):
        if not step.passes_on or not used.isdisjoint(step.writes):
            used.update(step.reads)
    return used.intersection(tensor for step in steps for tensor in step.writes)


def _kept_high(
    steps: Iterable[Step[Op, T]], names: Collection[str], ranges: Mapping[T, Range] | None
) -> Iterator[Step[Op, T]]:
    """The named steps and their readers. Given ranges, only where rounding would erase a result."""
    unrounded: set[T] = set()
    for step in steps:
        named = step.origin.name in names
        if named or not unrounded.isdisjoint(step.reads):
            yield step
            if named or step.carries:
                unrounded.update(
                    t
                    for t in step.writes
                    if ranges is None or (step.gains and ranges.get(t, Range()).is_too_wide)
                )
