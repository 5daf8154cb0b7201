"""If and Loop nodes, for what is only decided at run time.

    If(condition, *captured)                  each branch: (*captured) -> results
    Loop(count, condition, *state, *captured) body: (index, condition, *state, *captured)
                                                    -> (condition, *state, *rows)

The attribute `captured` counts the trailing inputs. Counts, indices and conditions are scalars.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.build import op, standing_for, typed_node
from edgeproof.graph.ir import Graph, Node, Value, ancestors, next_serial
from edgeproof.graph.limits import MAX_TRIPS
from edgeproof.graph.trace.containers import (
    Item,
    common_form,
    describe,
    put_together,
    take_apart,
    truth,
)
from edgeproof.graph.trace.stacks import are_alike


@dataclass(frozen=True)
class Trip:
    """What one pass through a loop's body gives."""

    goes_on: Value
    state: Sequence[Item]
    rows: Sequence[Value]


Step = Callable[[Value, Sequence[Item]], Trip]
"""A loop's body, given the trip's index and the state."""
Branch = Callable[[], Sequence[Item]]


def choose(condition: Value, yes: Branch, no: Branch) -> Sequence[Item]:
    if (known := truth(condition)) is not None:
        return yes() if known else no()
    start = next_serial()
    first, second = yes(), no()
    if len(first) != len(second):
        raise Unsupported(f"its branches have {len(first)} and {len(second)} results")
    forms = list(map(common_form, first, second))
    pairs = list(zip(_parts(first, forms), _parts(second, forms)))
    parts = [_selected(condition, a, b, start) for a, b in pairs]
    if computed := [index for index, part in enumerate(parts) if part is None]:
        bodies, captured = close(start, [], *zip(*(pairs[index] for index in computed)))
        attrs = {"then_branch": bodies[0], "else_branch": bodies[1], "captured": len(captured)}
        like = _parts(forms, forms)
        node = typed_node("If", [condition, *captured], attrs, (like[i] for i in computed))
        for index, result in zip(computed, node.outputs):
            parts[index] = result
    return _items(forms, filter(None, parts))


def _selected(condition: Value, a: Value, b: Value, start: int) -> Value | None:
    """A result that neither branch computes needs no branch, and so can stay on an accelerator."""
    if any(value.node and value.node.serial >= start for value in (a, b)):
        return None
    if a is b:
        return a
    is_selectable = are_alike([a, b]) and a.dtype.name in ("float32", "float16", "int32", "int64")
    return op("Where", condition, a, b) if is_selectable else None


def roll(
    count: Value | None, condition: Value, state: Sequence[Item], step: Step
) -> tuple[Sequence[Item], Sequence[Value]]:
    """The final state, and each trip's rows stacked. The state's forms widen until they fit all."""
    forms = list(map(common_form, state, state))
    while True:
        start = next_serial()
        index, going = Value(np.dtype(np.int64), ()), Value(np.dtype(bool), ())
        trip = step(index, forms)
        wider = list(map(common_form, forms, trip.state))
        if list(map(_outline, wider)) == list(map(_outline, forms)):
            break
        forms = wider
    length = None
    if truth(trip.goes_on):
        if count is None or (count.data is not None and count.data > MAX_TRIPS):
            raise Unsupported(
                f"it runs {'for ever' if count is None else f'{count.data:,} times'}; "
                f"the limit is {MAX_TRIPS:,} trips",
                "Export it with a smaller trip count.",
            )
        length = count.data if count.data is not None else count.entries
    size = length.item() if length is not None and truth(condition) else None
    size = max(size, 0) if isinstance(size, int) else size
    parameters = _parts(forms, forms)
    results = [trip.goes_on, *_parts(trip.state, forms), *trip.rows]
    (body,), captured = close(start, [index, going, *parameters], results)
    node = typed_node(
        "Loop",
        [count, condition, *_parts(state, forms), *captured],
        {"body": body, "captured": len(captured)},
        [*parameters, *(Value(row.dtype, (size, *row.dims)) for row in trip.rows)],
    )
    return _items(forms, node.outputs), node.outputs[len(parameters) :]


def _outline(form: Item) -> object:
    return describe(form), [part.dims for part in take_apart(form, form)]


def _parts(items: Sequence[Item], forms: Sequence[Item]) -> list[Value]:
    return [part for item, form in zip(items, forms) for part in take_apart(item, form)]


def _items(forms: Sequence[Item], parts: Iterable[Value]) -> list[Item]:
    remaining = iter(parts)
    return [put_together(form, remaining) for form in forms]


def close(
    start: int, parameters: Sequence[Value], *results: Sequence[Value]
) -> tuple[list[Graph], list[Value]]:
    """Cut out the nodes made since `start`: a graph per list of results, and what they read."""
    bodies = [ancestors(values, start) for values in results]
    read = [value for nodes in bodies for node in nodes for value in node.operands]
    read += [value for values in results for value in values]
    captured = [
        value
        for value in dict.fromkeys(read)
        if value.data is None
        and value not in parameters
        and not (value.node and value.node.serial >= start)
    ]
    inputs = [*parameters, *captured]
    return [_copy(inputs, nodes, values) for nodes, values in zip(bodies, results)], captured


def _copy(inputs: Sequence[Value], nodes: Sequence[Node], results: Sequence[Value]) -> Graph:
    copies = {x: Value(x.dtype, x.dims, entries=x.entries) for x in inputs}
    for node in nodes:
        with standing_for(node.origin):
            operands = [value and copies.get(value, value) for value in node.inputs]
            copy = typed_node(node.op, operands, node.attrs, node.outputs)
        copies.update(zip(node.outputs, copy.outputs))
    return Graph(
        {f"input_{i}": copies[value] for i, value in enumerate(inputs)},
        {f"output_{i}": copies.get(value, value) for i, value in enumerate(results)},
    )
