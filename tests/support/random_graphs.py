"""Seeded random chains of ordinary operators with random attributes, at ranks 0 to 6.

For a long run, set RANDOM_GRAPHS to a range of seeds, such as 5000:7000.
"""

import math
import os

import numpy as np

from tests.support.models import open_ort, tiny_model
from tests.support.random_blocks import BLOCKS, picture_shape
from tests.support.random_steps import MAX_RANK, STEPS

MAX_SIZE = 3000
NOISE, MOST_DRIFT = 1e-6, 4e-5
"""Shares of a tensor's peak: what rounding may add at each step, and what that may grow to."""


def seeds(count):
    return range(*map(int, os.environ.get("RANDOM_GRAPHS", str(count)).split(":")))


def random_graph(seed, length=8):
    """A model, a sample for it, and its text."""
    return _grown(Chain(np.random.default_rng(seed), any_shape), STEPS, length)


def random_network(seed, length=8):
    """The same, of the blocks that networks are made of, with branches."""
    return _grown(Chain(np.random.default_rng(seed), picture_shape), BLOCKS, length)


def any_shape(g):
    shape = ()
    for _ in range(g.pick([0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5, 5, 6, 6])):
        size = g.pick([1, 1, 2, 3, 4, 5, 6, 8])
        shape += (size if math.prod(shape) * size <= MAX_SIZE // 4 else 1,)
    return shape


def _grown(chain, steps, length):
    while len(chain.results) <= length:
        name = chain.results[-1] if chain.rng.random() < 0.85 else chain.pick(chain.results)
        chain.attempt(chain.pick(steps), name)
    names = chain.results[1:]
    unread = [name for name in names if name not in chain.read]
    outputs = list(dict.fromkeys([*unread, chain.pick(names)]))
    body = "\n".join(chain.lines)
    weights, inputs = (
        {name: chain.values[name] for name in sorted(chain.read) if name[0] == kind}
        for kind in "cx"
    )
    model, feeds = tiny_model(body, weights=weights, outputs=outputs, **inputs)
    shown = {
        name: value.tolist() if name[0] == "c" and value.size < 13 else value.shape
        for name, value in chain.values.items()
        if name in chain.read or name in names
    }
    return model, feeds, f"{body}\n{shown}"


class Chain:
    """Inputs are named x0, x1 and so on, constants c0, and results t0.

    ONNX Runtime runs each step as it is drawn, and again on values with some noise in them. A step
    is kept if it is valid and rounding cannot change its result, as it can at a tie.
    """

    def __init__(self, rng, first_shape):
        self.rng, self.lines, self.read, self.values, self.noisy = rng, [], set(), {}, {}
        self._pending, self._reads, self._count = [], set(), 0
        self.results = [self.operand(first_shape(self), constant=False)]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def axes(self, shape, most=MAX_RANK):
        count = self.rng.integers(1, min(len(shape), most) + 1)
        return self.rng.permutation(len(shape))[:count].tolist()

    def signed(self, axes, shape):
        """Each axis, counted from either end."""
        return [axis - self.pick([0, len(shape)]) for axis in axes]

    def axis(self, shape):
        return self.signed(self.axes(shape), shape)[0]

    def constant(self, values):
        return self._named("c", np.asarray(values))

    def ints(self, values, *, constant=True):
        return self._named("c" if constant else "x", np.array(values, np.int64))

    def operand(self, shape, *, constant=None, positive=False):
        draw = self.rng.uniform(0.5, 2, shape) if positive else self.rng.normal(size=shape)
        is_constant = constant or (constant is None and self.rng.random() < 0.5)
        return self._named("c" if is_constant else "x", np.asarray(draw, np.float32))

    def step(self, operator, *inputs, results=1, **attrs):
        """One result's name, or a list of several."""
        listed = ", ".join(f"{key}={value!r}".replace("'", '"') for key, value in attrs.items())
        names = [self._named("t") for _ in range(results)]
        call = f"{operator}{f'<{listed}>' * bool(attrs)}({', '.join(inputs)})"
        self._pending.append(f"{', '.join(names)} = {call}")
        self._reads.update(inputs)
        return names if results > 1 else names[0]

    def attempt(self, step, x):
        self._pending, self._reads = [], set()
        shape = self.values[x].shape
        if len(shape) in step.ranks and (y := step(self, x, shape)) and self._is_sound(y):
            self.lines += self._pending
            self.read |= self._reads
            self.results.append(y)

    def _named(self, kind, value=None):
        name, self._count = f"{kind}{self._count}", self._count + 1
        if value is not None:
            self.values[name] = value
        return name

    def _is_sound(self, y):
        read = {name: self.values[name] for name in sorted(self._reads & self.values.keys())}
        # Fed at run time, a shape or a list of axes would leave the result's shape unknown.
        fixed = {name: value for name, value in read.items() if name[0] == "c"}
        given = {name: value for name, value in read.items() if name not in fixed}
        try:
            model, _ = tiny_model("\n".join(self._pending), weights=fixed, outputs=[y], **given)
            session = open_ort(model)
            noisy = {name: self.noisy.get(name, value) for name, value in given.items()}
            (exact,), (drifted,) = (session.run(None, feeds) for feeds in (given, noisy))
        except Exception:  # ONNX Runtime's errors have no common base.
            return False
        if not 0 < exact.size <= MAX_SIZE or exact.ndim > MAX_RANK:
            return False
        if list(exact.shape) != session.get_outputs()[0].shape:  # It disagrees with ONNX.
            return False
        peak = np.abs(exact).max()
        if not 1e-2 < peak < 1e3 or not np.abs(drifted - exact).max() <= MOST_DRIFT * peak:
            return False
        self.values[y] = exact
        noise = self.rng.normal(size=exact.shape) * NOISE * peak
        self.noisy[y] = np.asarray(drifted + noise, np.float32)
        return True
