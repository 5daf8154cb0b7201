"""What the converter must know of an accelerator: what it refuses, and what it gets wrong."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from edgeproof.graph.ir import Node
from edgeproof.graph.rewrite import Replacement
from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.fusion import fuse
from edgeproof.targets.litert.program import Operator, Program, Tensor

W = TypeVar("W")


@dataclass(frozen=True)
class Rule:
    breaks: Callable[[Operator], bool]
    reason: str
    remedy: str
    whole_model: str = ""
    """Why every other operator then stays off the accelerator too, if it does."""


@dataclass(frozen=True)
class Fault(Generic[W]):
    """A form that is accepted but goes wrong. Its workaround is exact on the CPU too."""

    symptom: str
    workaround: W


@dataclass(frozen=True)
class Saving(Generic[W]):
    """A form that runs in fewer kernels. It is as right on the CPU."""

    gain: str
    apply: W


class Site(Builder):
    """What a workaround emits operators through, and what is known of the tensors so far."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.readers = program.readers()
        self.spoiled: set[Tensor] = set()
        """Those whose unused lanes may hold NaN."""
        self.filled: set[Tensor] = set()
        """Those that come from a pad with an infinity, which a slice can leave in unused lanes."""
        self.unbounded = {x for x in program.inputs.values() if x.dtype.kind == "f"}
        """Those that may hold an infinity."""

    def is_private(self, x: Tensor) -> bool:
        return len(self.readers[x]) == 1


OperatorFault = Fault[Callable[[Site, Operator], None]]
ProgramFault = Fault[Callable[[Site, Program], None]]
NodeSaving = Saving[Callable[[Node], Replacement]]
OperatorSaving = Saving[Callable[[Site, Operator], None]]


@dataclass(frozen=True)
class Accelerator:
    name: str
    rules: Sequence[Rule]
    buffer_bytes: int
    """The largest weight or activation that it takes."""
    sums_in_half: bool
    """Whether it also accumulates in half precision, where it computes in that."""
    variance_cancels: bool = False
    """Whether it fuses a norm into a kernel that takes the variance as a difference of squares."""
    lacks: frozenset[str] = frozenset()
    """ONNX operators to decompose, though LiteRT has them."""
    node_faults: Sequence[Fault[Callable[[Node], Replacement]]] = ()
    operator_faults: Sequence[OperatorFault] = ()
    program_faults: Sequence[ProgramFault] = ()
    int8_faults: Sequence[OperatorFault] = ()
    last_faults: Sequence[OperatorFault] = ()
    """For what the other workarounds have written too, and for weights that stay floats."""
    node_savings: Sequence[NodeSaving] = ()
    operator_savings: Sequence[OperatorSaving] = ()
    """For models whose weights and activations stay in floating point."""
    fuses_layer_norm: Callable[[int], bool] = lambda _: False
    """Whether it runs a LayerNorm of so many entries as one kernel, with float32 statistics."""
    takes_blocks: bool = False
    """Whether a product can have 4-bit weights in blocks."""
    takes_a_front: bool = False
    """Whether it can take one subgraph of a model whose others have sizes that depend on data."""

    avoids: Callable[[Operator], bool] = lambda _: False
    """Which operators to write in another way, where there is one."""
    takes: frozenset[str] = frozenset()
    """The operators that a device was seen to take against the rules."""
    miscomputes: frozenset[str] = frozenset()

    def broken_rule(self, operator: Operator) -> Rule | None:
        rules = (x for x in self.rules if x.whole_model or operator.code not in self.takes)
        return next((rule for rule in rules if rule.breaks(operator)), None)


def save_kernels(program: Program, accelerator: Accelerator) -> None:
    for saving in accelerator.operator_savings:
        work_around(program, [Fault(saving.gain, saving.apply)])
        program.prune()
    fuse(program)


def work_around(
    program: Program, faults: Sequence[OperatorFault], last: Iterable[ProgramFault] = ()
) -> None:
    """A workaround edits its operator, and what it emits comes before that."""
    site = Site(program)
    for operator in program.operators:
        site.origin = operator.origin
        if all(t.is_static and len(t.shape) <= 4 for t in (*operator.inputs, *operator.outputs)):
            for fault in faults:
                fault.workaround(site, operator)
        site.operators.append(operator)
    program.operators = site.operators
    for whole in last:
        whole.workaround(site, program)
