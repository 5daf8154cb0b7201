"""If, Loop and Scan: folded or unrolled where that is known, and kept otherwise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgeproof.errors import Finding, Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.dispatch import Table
from edgeproof.graph.ir import Origin, Value, ancestors, constant
from edgeproof.graph.limits import MAX_UNROLLED_NODES, MAX_UNROLLED_TRIPS, Budget
from edgeproof.graph.protos import read_dims
from edgeproof.graph.sizes import length_of
from edgeproof.graph.trace.containers import Item, tensor, truth, zeros
from edgeproof.graph.trace.subgraphs import Step, Trip, choose, roll
from edgeproof.graph.trace.syntax import Block

controls = Table()
"""Each function takes a Site, the node's inputs, and its attributes with graphs as Body."""

ALWAYS = constant(True)


class Skipped(Exception):
    """A node reads a result that was refused, so nothing can be said about it."""


@dataclass(frozen=True)
class Body:
    """A subgraph, with the scope that it was written in."""

    block: Block
    trace: Callable[[Block, Sequence[Item]], Sequence[Item]]

    def __call__(self, *arguments: Item) -> Sequence[Item]:
        if len(arguments) != len(self.block.inputs):
            raise Unsupported(
                f"its subgraph takes {len(self.block.inputs)} inputs, but is given {len(arguments)}"
            )
        return self.trace(self.block, arguments)


@dataclass(frozen=True)
class Site:
    origin: Origin
    opset: int
    count: int
    """How many results the node has."""
    budget: Budget
    notes: list[Finding] = field(default_factory=list)


def scalar(item: Item | None, dtype: Any) -> Value:
    value = tensor(item)
    if value.dtype.kind != np.dtype(dtype).kind or (
        value.is_static and math.prod(value.shape) != 1
    ):
        raise Unsupported(
            f"it needs one {np.dtype(dtype)}, but gets {value.dtype}{list(value.dims)}"
        )
    return ops.cast(ops.reshape(value, ()), dtype)


@controls("If")
def if_(_: Site, condition: Item, *, then_branch: Body, else_branch: Body) -> Sequence[Item]:
    flag = scalar(condition, bool)
    try:
        return choose(flag, then_branch, else_branch)
    except Skipped:
        read = [flag, *(value for node in ancestors([flag]) for value in node.operands)]
        inputs = {value for value in read if value.node is None and value.data is None}
        if inputs and all(x.name and x.dims in ((), (1,)) for x in inputs):
            raise Unsupported(
                "its condition is only known at run time, so both branches must convert",
                "If the app always gives the same value, drop a branch with "
                + " ".join(sorted(f"--pin {x.name}=VALUE" for x in inputs)),
            ) from None
        raise


@controls("Loop")
def loop(
    site: Site, count: Item | None = None, condition: Item | None = None, *state: Item, body: Body
) -> Sequence[Item]:
    def as_declared(value: Value, name: str) -> Value:
        dims = read_dims(body.block.declared[name].tensor_type)
        return ops.reshape(value, (1,)) if dims else value

    def step(index: Value, carried: Sequence[Item]) -> Trip:
        results = body(*map(as_declared, (index, ALWAYS), body.block.inputs), *carried)
        if len(results) <= len(carried):
            raise Unsupported("its body does not return a condition and each carried value")
        state, rows = results[1 : len(carried) + 1], results[len(carried) + 1 :]
        # ONNX Runtime, which results are held to, heeds the body even with no first condition.
        return Trip(scalar(results[0], bool), state, list(map(tensor, rows)))

    limit = scalar(count, np.int64) if count else None
    final, rows = repeat(site, limit, scalar(condition or ALWAYS, bool), state, step)
    return [*final, *rows]


@controls("Scan")
def scan(site: Site, *inputs: Item | None, body: Body, num_scan_inputs: int, **options: Any) -> Any:
    if site.opset < 9:
        return _batched_scan(site, inputs, body, num_scan_inputs, options.get("directions", ()))
    return _scan(site, inputs, body, num_scan_inputs, **options)


def _scan(
    site: Site,
    inputs: Sequence[Any],
    body: Body,
    scanned: int,
    *,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Item]:
    if not 0 < scanned <= len(inputs):
        raise Unsupported(f"it cannot scan {scanned} of its {len(inputs)} inputs")
    state, tensors = inputs[:-scanned], list(map(tensor, inputs[-scanned:]))
    axes = scan_input_axes or [0] * scanned
    lengths = [length_of(x, axis) for x, axis in zip(tensors, axes)]
    if len({length.data.item() for length in lengths if length.data is not None}) > 1:
        raise Unsupported("the tensors that it scans differ in length")
    length = min(lengths, key=lambda candidate: candidate.data is None)

    def step(index: Value, carried: Sequence[Item]) -> Trip:
        rows = [
            op("Gather", x, length - 1 - index if backwards else index, axis=axis)
            for x, axis, backwards in zip(tensors, axes, scan_input_directions or [0] * scanned)
        ]
        results = body(*carried, *rows)
        if len(results) < len(carried):
            raise Unsupported("its body does not return each value of the state")
        return Trip(ALWAYS, results[: len(carried)], list(map(tensor, results[len(carried) :])))

    final, stacks = repeat(site, length, ALWAYS, state, step)
    defaults = [0] * len(stacks)
    placed = zip(stacks, scan_output_axes or defaults, scan_output_directions or defaults)
    return [
        *final,
        *(ops.move_axis(_reversed(y) if back else y, 0, axis) for y, axis, back in placed),
    ]


def _reversed(x: Value) -> Value:
    return op("Slice", x, [-1], [np.iinfo(np.int32).min], [0], [-1])


def _batched_scan(
    site: Site, inputs: Sequence[Item | None], body: Body, scanned: int, directions: Sequence[int]
) -> Sequence[Value]:
    """In opset 8, every input and output has a batch axis first."""
    if inputs[0] is not None:
        raise Unsupported("sequence_lens was dropped in opset 9", "Export with a newer opset.")
    tensors = list(map(tensor, inputs[1:]))

    def step(index: Value, _: Sequence[Item]) -> Trip:
        rows = [op("Gather", x, index) for x in tensors]
        results = _scan(site, rows, body, scanned, scan_input_directions=directions)
        return Trip(ALWAYS, (), list(map(tensor, results)))

    return repeat(site, length_of(tensors[0]), ALWAYS, (), step)[1]


def repeat(
    site: Site, count: Value | None, condition: Value, state: Sequence[Item], step: Step
) -> tuple[Sequence[Item], Sequence[Value]]:
    """The final state, and each trip's rows stacked."""
    if count is None or count.data is not None:
        planned = math.inf if count is None else int(count.known())
        if unrolled := _unroll(site, planned, condition, state, step):
            return unrolled
    return roll(count, condition, state, step)


def _unroll(
    site: Site, planned: float, condition: Value, state: Sequence[Item], step: Step
) -> tuple[Sequence[Item], Sequence[Value]] | None:
    rows: list[Sequence[Value]] = []
    before = site.budget.nodes
    while len(rows) < planned and truth(condition) is not False:
        if condition.data is None:
            return None
        trip = step(constant(len(rows), np.int64), state)
        rows.append(trip.rows)
        # A condition that is passed on untouched will never end the loop.
        trips = planned if trip.goes_on is ALWAYS else len(rows)
        nodes = (site.budget.nodes - before) / len(rows) * trips
        if trips > MAX_UNROLLED_TRIPS or (nodes > MAX_UNROLLED_NODES and planned > 1):
            limits = f"{MAX_UNROLLED_TRIPS:,} trips and {MAX_UNROLLED_NODES:,} nodes"
            site.notes.append(site.origin.finding(f"it stays a loop: unrolling ends at {limits}"))
            return None
        condition, state = trip.goes_on, trip.state
    if rows:
        return state, [ops.stack(column, 0) for column in zip(*rows)]
    if site.count <= len(state):
        return state, ()
    types = step(Value(np.dtype(np.int64), ()), state).rows
    return state, [zeros(row.dtype, (0, *row.dims)) for row in types]
