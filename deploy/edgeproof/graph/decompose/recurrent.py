"""LSTM, GRU and RNN, written out step by step. The inputs of all steps take one product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from edgeproof.graph import ops
from edgeproof.graph.arguments import argument
from edgeproof.graph.build import op
from edgeproof.graph.decompose import forms
from edgeproof.graph.decompose.forms import (
    choice,
    chunks,
    entry,
    length,
    plus,
    size,
    steps,
    swap_last,
    unsqueeze,
    where,
)
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value, constant

Activation = Callable[[Value], Value]
State = Sequence[Value]

# By lower-case name: the operator, and the parameters that it takes from the node's lists.
_ACTIVATIONS = {
    name.lower(): (name, parameters)
    for parameters, names in {
        (): ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"),
        ("alpha",): ("LeakyRelu", "ThresholdedRelu", "Elu"),
        ("alpha", "beta"): ("HardSigmoid", "Affine", "ScaledTanh"),
    }.items()
    for name in names
}
_DEFAULTS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}


def _activate(name: str, parameters: dict[str, float], x: Value) -> Value:
    if name == "Affine":
        return x * parameters.get("alpha", 1) + parameters.get("beta", 0)
    if name == "ScaledTanh":
        return op("Tanh", x * parameters.get("beta", 1)) * parameters.get("alpha", 1)
    return op(name, x, **parameters)


def _activations(names: Sequence[str], **lists: Iterator[float]) -> Iterator[Activation]:
    for given in names:
        choice("activation", given.lower(), _ACTIVATIONS)
        name, wanted = _ACTIVATIONS[given.lower()]
        found = {key: value for key in wanted if (value := next(lists[key], None)) is not None}
        yield partial(_activate, name, found)


@dataclass(frozen=True)
class _Cell:
    """One direction. Each method maps a step's projected input and the state to the next state."""

    weights: Value
    """[hidden, gates * hidden]"""
    bias: Value | None
    """The recurrent bias, where it cannot be added to the input's."""
    peepholes: Value | None
    activations: list[Activation]
    limit: float | None
    is_variant: bool
    """An LSTM's input_forget, or a GRU's linear_before_reset."""

    def activate(self, index: int, x: Value) -> Value:
        limited = x if self.limit is None else forms.clip(x, -self.limit, self.limit)
        return self.activations[index](limited)

    def rnn(self, x: Value, h: Value) -> State:
        return [self.activate(0, x + h @ self.weights)]

    def gru(self, x: Value, h: Value) -> State:
        width = size(h, 1)
        spans = {-1: range(2 * width)}, {-1: range(2 * width, 3 * width)}
        x_gates, x_new = (ops.select(x, span) for span in spans)
        if self.is_variant:
            h_gates, h_new = map(partial(ops.select, plus(h @ self.weights, self.bias)), spans)
        else:
            h_gates = h @ ops.select(self.weights, spans[0])
        update, reset = chunks(self.activate(0, x_gates + h_gates), 1, 2)
        h_new = reset * h_new if self.is_variant else reset * h @ ops.select(self.weights, spans[1])
        new = self.activate(1, x_new + h_new)
        return [new + update * (h - new)]

    def lstm(self, x: Value, h: Value, c: Value) -> State:
        *gates, new = chunks(x + h @ self.weights, 1, 4)

        def gate(index: int, cell: Value) -> Value:
            peep = self.peepholes and cell * chunks(self.peepholes, 0, 3)[index]
            return self.activate(0, plus(gates[index], peep))

        enter = gate(0, c)
        c = (1 - enter if self.is_variant else gate(2, c)) * c + enter * self.activate(1, new)
        return [gate(1, c) * self.activations[2](c), c]


@decomposes("LSTM", "GRU", "RNN")
def recurrent(
    site: Site,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    *_: Value | None,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    choice("direction", direction, ("forward", "reverse", "bidirectional"))
    kind, peepholes = site.node.op, argument(site.node, 7)
    names, each = activations or _DEFAULTS[kind] * 2, len(_DEFAULTS[kind])
    functions = list(_activations(names, alpha=iter(activation_alpha), beta=iter(activation_beta)))
    x = ops.transpose(x, (1, 0, 2)) if layout else x
    shape = ops.concat([unsqueeze(length(x, 1), 0), constant([size(r, 2)])], 0)
    zeros = op("Expand", constant(0, x.dtype), shape)
    initial = [argument(site.node, i) for i in ((5, 6) if kind == "LSTM" else (5,))]
    passes = []
    for index in range(size(w, 0)):
        x_bias, h_bias = chunks(entry(bias, 0, index), 0, 2) if bias else (None, None)
        if x_bias and not linear_before_reset:
            x_bias, h_bias = x_bias + h_bias, None
        cell = _Cell(
            swap_last(entry(r, 0, index)),
            h_bias,
            peepholes and entry(peepholes, 0, index),
            functions[index * each :],
            clip,
            bool(input_forget or linear_before_reset),
        )
        projected = plus(x @ swap_last(entry(w, 0, index)), x_bias)
        state = [entry(given, layout, index) if given else zeros for given in initial]
        order = steps(size(x, 0))[:: -1 if index or direction == "reverse" else 1]
        passes.append(_run(getattr(cell, kind.lower()), projected, state, order, lengths))
    history, *finals = zip(*passes)
    y = ops.transpose(ops.stack(history, 1), (2, 0, 1, 3) if layout else range(4))
    return [y, *(ops.stack(final, layout) for final in finals)]


def _run(
    step: Callable[..., State], x: Value, state: State, order: range, lengths: Value | None
) -> list[Value]:
    """Every step's output, then the last state. Past its length, a row's state stands still."""
    outputs = {}
    for time in order:
        new = step(entry(x, 0, time), *state)
        outputs[time] = _within(lengths, time, new[0], 0)
        state = [_within(lengths, time, *pair) for pair in zip(new, state)]
    history = ops.stack([outputs[time] for time in sorted(order)], 0)
    return [history, *(_within(lengths, 0, final, 0) for final in state)]


def _within(lengths: Value | None, time: int, inside: Value, outside: Any) -> Value:
    if lengths is None or (lengths.data is not None and (lengths.data > time).all()):
        return inside
    return where(op("Greater", unsqueeze(lengths, 1), time), inside, outside)
