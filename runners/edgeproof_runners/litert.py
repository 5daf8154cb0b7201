"""What the host and a phone share of LiteRT: its constants, and the meaning of its log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from edgeproof_runners.base import Delegation, Job

CPU, GPU = 1, 2
"""Bits of LiteRtHwAccelerators."""

GPU_PRECISION = {"fp16": 1, "fp32": 2, "fp16+fp32": 3}
"""LiteRtDelegatePrecision. The last has values in half precision, and sums in float32."""

ELEMENT_TYPES = {
    1: "float32",
    2: "int32",
    3: "uint8",
    4: "int64",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float16",
    11: "float64",
    13: "uint64",
    16: "uint32",
    17: "uint16",
}
"""LiteRtElementType, as NumPy names it."""

WHOLE_MODEL = "the whole model"
"""Stands for the operator in a rejection that is not about one operator."""

_OPERATOR_EVENT, _KERNEL_EVENTS = 2, 4 | 8
_DELEGATE = re.compile(r"LITERT_|TfLite\w+Delegate")
_REJECTED = re.compile(r"not supported by GPU delegate:\n(.*?)^\w+ operations will", re.S | re.M)
_COMPLAINT = re.compile(
    r"^(?:ERROR: (?:\[.*?\] ?)?|[EF]\d{4} .*?\] |WARNING: (?=Attempting to use a delegate))(.+)",
    re.M,
)


@dataclass(frozen=True)
class Adapter:
    name: str
    software: bool
    """True too of one that we do not know, whose times are then no latency."""
    description: str = "a software GPU"


UNKNOWN_ADAPTER = Adapter("an unnamed adapter", True, "which is not known to be hardware")


def gpu_mode(job: Job) -> str:
    """A key of GPU_PRECISION. The GPU widens int8 weights to its default, half precision."""
    if job.precision == "fp32":
        return "fp32"
    return "fp16+fp32" if job.accumulate == "fp32" else "fp16"


def adapter(log: str) -> Adapter | None:
    """The GPU that the WebGPU back end chose. Other back ends do not say."""
    match = re.search(r"Selected adapter: (.*), arch=.*adapterType=(.*)", log)
    if not match:
        return None
    if re.search("Discrete|Integrated", match[2]):
        return Adapter(match[1], software=False, description="")
    return Adapter(match[1], True) if "CPU" in match[2] else replace(UNKNOWN_ADAPTER, name=match[1])


def rejections(log: str) -> tuple[tuple[str, str], ...]:
    """Each operator type that the GPU delegate turned down, with its reason."""
    lines = "".join(_REJECTED.findall(log))
    return tuple(dict.fromkeys(re.findall(r"^(\S.*?): (.*)", lines, re.M)))


def complaints(log: str) -> list[str]:
    """The errors in a log, bar rejections. A failing call returns nothing but a number."""
    found = (line.strip() for line in _COMPLAINT.findall(log))
    return [line for line in dict.fromkeys(found) if line and "not supported by GPU" not in line]


def warnings(log: str) -> tuple[str, ...]:
    """The errors of a run that succeeded: some faults, such as an oversized buffer, only log."""
    return tuple(f"LiteRT said: {line}" for line in complaints(log)[:3])


def kernel_times(events: Iterable[tuple[str, int, int]]) -> list[tuple[str, float]]:
    """From the profiler's tags, types and microseconds. A delegate's kernels stand for its node."""
    found = [event for event in events if event[1] & (_OPERATOR_EVENT | _KERNEL_EVENTS)]
    has_kernels = any(kind & _KERNEL_EVENTS for _, kind, _ in found)
    return [(tag, us / 1e3) for tag, _, us in found if not (has_kernels and _DELEGATE.match(tag))]


def refused(total: int, reason: str) -> tuple[Delegation, tuple[str, ...]]:
    """The placement of a model that the GPU delegate would not compile, and a warning."""
    return Delegation(total, 0, 0, rejections=((WHOLE_MODEL, reason),)), (
        f"The GPU delegate refused {WHOLE_MODEL}, so it ran on the CPU: {reason.rstrip('.')}. "
        "An app must load this file for the CPU alone.",
    )
