"""Sizes for what a model leaves open, and values for its switches, with which it runs."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from edgeproof.checks.reference import Reference
from edgeproof.errors import InputError
from edgeproof.graph.trace.syntax import Block
from edgeproof.profile.model import Pin, Profile
from edgeproof.profile.ports import Input
from edgeproof.samples import open_samples
from edgeproof.sources.dimensions import terms, worked_out
from edgeproof.sources.prepare import infer_types
from edgeproof.sources.source import Source

_PICTURE_SIDE, _OTHER_SIZE = 224, 32
_USUAL_SIZES = (1, 512, 256)
_LARGEST = 1 << 16
_MOST_TRIES = 60
_MOST_PICTURES = 4
_CACHE = re.compile("past|cache|state", re.I)


@dataclass(frozen=True)
class Guess:
    source: Source
    sizes: Mapping[str, int]
    """By a dimension's name, or else by INPUT:AXIS."""
    switches: Mapping[str, Pin]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the inputs that have a rank."""
        return {
            name: tuple(self._size(name, axis) for axis in range(len(declared.dims)))
            for name, declared in self.source.inputs.items()
            if declared.dims and not declared.sequence and name not in self.switches
        }

    def _size(self, name: str, axis: int) -> int:
        size = worked_out((self.source.inputs[name].dims or ())[axis], self.sizes)
        return size if isinstance(size, int) else self.sizes.get(f"{name}:{axis}", 1)


@dataclass(frozen=True)
class _Outcome:
    unreached: float
    """How many tensors could not be traced, or a half for a model that fails only as it runs."""
    problem: str = ""


def guess(source: Source) -> tuple[Guess, str]:
    """The best guess, and what still goes wrong with it.

    One size changes at a time, and a change stays if it takes the trace further into the model.
    """
    best = Guess(source, _first_sizes(source), dict(_switches(source, source.main)))
    if not best.sizes or any(x.sequence or x.dims is None for x in source.inputs.values()):
        return best, ""
    outcome = _try(best)
    others = _others(best, outcome.problem)
    for _ in range(_MOST_TRIES):
        if not outcome.problem or (other := next(others, None)) is None:
            break
        if (found := _try(other)).unreached < outcome.unreached:
            best, outcome, others = other, found, _others(other, found.problem)
    return best, outcome.problem


def pictures(source: Source) -> list[str]:
    """The inputs that look like pictures. A decoder's cache with three heads has their shape."""
    alike = Counter(declared.dims for declared in source.inputs.values())
    return [
        name
        for name, x in source.inputs.items()
        if x.dims and len(x.dims) == 4 and "float" in x.dtype.name
        if {1, 3} & {x.dims[1], x.dims[3]} or "channel" in str(x.dims)
        if alike[x.dims] <= _MOST_PICTURES and not _CACHE.search(f"{name} {x.dims}")
    ]


def _first_sizes(source: Source) -> dict[str, int]:
    sizes: dict[str, int] = {}
    seen = pictures(source)
    for name, declared in source.inputs.items():
        for axis, dim in enumerate(declared.dims or ()):
            for key in () if isinstance(dim, int) else terms(dim) or [f"{name}:{axis}"]:
                if axis == 0 or "batch" in key.lower():
                    sizes.setdefault(key, 1)
                elif name in seen:
                    sizes.setdefault(key, 3 if "channel" in str(dim) else _PICTURE_SIDE)
                else:
                    sizes.setdefault(key, _OTHER_SIZE)
    return sizes


def _switches(source: Source, block: Block) -> Iterator[tuple[str, Pin]]:
    """Inputs of one number that choose a branch, where a random number would choose none."""
    single = {
        name
        for name, x in source.inputs.items()
        if x.dtype.kind in "biu" and x.dims in ((), (1,)) and not x.containers
    }
    steering = {node.inputs[0] for node in block.statements if node.op == "If" and node.inputs}
    yield from ((name, True) for name in sorted(single & steering))
    for node in block.statements:
        if node.op == "Equal" and steering.intersection(node.outputs):
            for name, other in itertools.permutations(node.inputs, 2):
                value = block.constants[other].data if other in block.constants else None
                if name in single and value is not None and value.size == 1:
                    yield name, value.item()


def _others(best: Guess, problem: str) -> Iterator[Guess]:
    """A complaint mostly holds the size that was wanted, or two sizes in the ratio that is."""
    numbers = [int(n) for n in dict.fromkeys(re.findall(r"\b[1-9]\d{0,5}\b", problem))]

    def candidates(size: int) -> list[int]:
        pairs = itertools.permutations(numbers, 2)
        scaled = [size * a // b for a, b in pairs if size % b == 0 and b > 1]
        found = dict.fromkeys([_USUAL_SIZES[0], *scaled, *_USUAL_SIZES, *numbers])
        return [other for other in found if other != size and other <= _LARGEST]

    # A size of 1 is the batch, and seldom at fault.
    rows = [
        [replace(best, sizes={**best.sizes, key: other}) for other in candidates(size)]
        for key, size in best.sizes.items()
        if size > 1
    ]
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*rows)))


def _try(guess: Guess) -> _Outcome:
    source = guess.source
    inputs = {name: Input.model_construct(shape=shape) for name, shape in guess.shapes.items()}
    profile = Profile(model=source.path).model_copy(
        update={"inputs": inputs, "pins": guess.switches}
    )
    try:
        values, findings = infer_types(source, profile, {})
        if findings and any(values.get(name) is None for name in source.output_names):
            return _Outcome(list(values.values()).count(None), findings[0].reason)
    except InputError as error:
        return _Outcome(float("inf"), str(error).splitlines()[0])
    try:
        Reference(source, guess.switches)(open_samples(source, profile).read(0))
    except InputError as error:
        return _Outcome(0.5, str(error).splitlines()[0])
    return _Outcome(0)
