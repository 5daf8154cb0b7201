"""Why a layer is wrong, from the values that pass through it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.checks.metrics import Array, real
from edgeproof.graph.half import LARGEST_HALF, SMALLEST_HALF

_UNEVEN = 16  # The smaller tensor is then left with 8 levels.
_RESCALE = "Rescale these values in the model, or use --precision auto."


@dataclass(frozen=True)
class Cause:
    name: str
    detail: str
    remedy: str


@dataclass(frozen=True)
class Values:
    want: Array
    got: Array
    operands: Iterable[Array]
    """Everything else that the source's nodes read or make there."""
    excess: float
    """How many times its inputs exceed what they were in calibration."""
    joined: Sequence[Array] = ()
    """The tensors that a Concat there gives one scale."""


NEAR_TIE = Cause(
    "near tie",
    "the source's own choice here turns on a difference as small as rounding",
    "Gate this output by a metric that allows for it, such as box agreement or top-k agreement.",
)


def wrong_kernel(is_wrong_on_cpu: bool | None) -> Cause:
    detail = "it is wrong in fp32 too, so precision is not the cause"
    if is_wrong_on_cpu:
        detail += ". So is the same file on the CPU, which points to the conversion"
    elif is_wrong_on_cpu is not None:
        detail += ". The same file is right on the CPU, which points to the device's runtime"
    return Cause(
        "wrong kernel", detail, "Report it with the subgraph, or export it in another form."
    )


def numeric_cause(values: Values, *, int8: bool, int8_weights: bool) -> Cause:
    """For a layer that is right in fp32."""
    want, got = real(values.want), real(values.got)
    floats = [x for x in (values.want, *values.operands) if x.dtype.kind == "f"]
    peaks = [float(np.abs(real(x)).max(initial=0)) for x in floats]
    if max(peaks, default=0) > LARGEST_HALF:
        detail = f"its values reach {max(peaks):.3g}, and half precision ends at 65504"
        return Cause("half-precision overflow", detail, _RESCALE)
    if int8 and (shared := _shared_scale(values.joined)):
        return shared
    if int8:
        return _int8_cause(want, got, values.excess)
    if least := min((peak for peak in peaks if 0 < peak < SMALLEST_HALF), default=0):
        detail = f"it has values of {least:.3g} at most, and half precision fades out below 6.1e-05"
        return Cause("half-precision underflow", detail, _RESCALE)
    if want.shape == got.shape and _explains(
        np.where(np.abs(want) < SMALLEST_HALF, 0, want), want, got
    ):
        detail = "its error is in results below 6.1e-05, where half precision fades out"
        return Cause("half-precision underflow", detail, _RESCALE)
    if not np.isfinite(values.got).all():
        detail = "it returns NaN or infinity, so a value inside its kernel passes 65504"
        return Cause("half-precision overflow", detail, _RESCALE)
    if int8_weights:
        detail = "256 levels are too few for its weights"
        return Cause("int8 rounding", detail, "Add the node to keep_high.")
    detail = "it is right in fp32 and within range: a long sum, a cancellation, or a faulty kernel"
    return Cause("half-precision rounding", detail, "Use --precision auto.")


def _shared_scale(joined: Sequence[Array]) -> Cause | None:
    peaks = [peak for x in joined if (peak := float(np.abs(real(x)).max(initial=0)))]
    if not peaks or max(peaks) < _UNEVEN * min(peaks):
        return None
    detail = (
        f"it gives one scale to a tensor that reaches {max(peaks):.3g} "
        f"and one that stays within {min(peaks):.3g}"
    )
    remedy = "Add the node to keep_high, or cut the model before it and join them in the app."
    return Cause("shared int8 scale", detail, remedy)


def _int8_cause(want: Array, got: Array, excess: float) -> Cause:
    remedy = "Calibrate on samples like this one, or set calibration_method: minmax."
    is_graded = want.shape == got.shape and np.ptp(got) > 0  # A flat one was rounded to zero.
    if is_graded and _explains(want.clip(got.min(), got.max()), want, got):
        detail = (
            f"the source spans {want.min():.3g} to {want.max():.3g} there, "
            f"and the target stops at {got.min():.3g} and {got.max():.3g}"
        )
        return Cause("int8 clipping", detail, remedy)
    if excess > 1.5:
        detail = f"its input is {excess:.3g} times as large as in any calibration sample"
        return Cause("int8 clipping", detail, remedy)
    detail = "256 levels are too few for the spread of its weights or its values"
    return Cause("int8 rounding", detail, "Add the node to keep_high, or use --precision auto.")


def _explains(guess: Array, want: Array, got: Array) -> bool:
    """Whether a guess at what the target did accounts for most of its error."""
    return bool(np.linalg.norm(got - guess) < np.linalg.norm(got - want) * 0.7)
