"""Arithmetic, from Add, Mul, Max and Relu."""

from functools import reduce

import numpy as np

from edgeproof.graph.cost import Cost
from edgeproof.graph.half import overflows
from edgeproof.graph.ir import Value, constant
from edgeproof.targets.tensorrt.dla.reconstructions.table import Site, reconstructs, require
from edgeproof.targets.tensorrt.dla.rules import broadcasts


def number(value: float, like: Value) -> Value:
    """At rank 4, as TensorRT gives any other constant a reshape on the GPU."""
    return constant(np.full((1, 1, 1, 1), value), like.dtype)


def negated(site: Site, x: Value) -> Value:
    return site.op("Mul", x, number(-1, x))


reconstructs("Neg")(negated)


@reconstructs("Identity")
def identity(site: Site, x: Value) -> Value:
    return site.op("Mul", x, number(1, x))


@reconstructs("Add", "Sub", "Mul", "Max", "PRelu")
def with_full_operands(site: Site, x: Value, y: Value) -> Value:
    require(not all(broadcasts(value, site.shape) for value in (x, y)))
    return site.op(site.node.op, _full(site, x), _full(site, y))


def _full(site: Site, x: Value) -> Value:
    if broadcasts(x, site.shape):
        return x
    if x.data is None:
        return site.op("Tile", x, [wanted // own for wanted, own in zip(site.shape, x.shape)])
    repeated = np.broadcast_to(x.data, np.broadcast_shapes(x.shape, (1, *site.shape[1:])))
    site.prices.check(Cost(weight_bytes=repeated.nbytes - x.data.nbytes))
    return constant(repeated)


@reconstructs("Min")
def minimum(site: Site, x: Value, y: Value) -> Value:
    return negated(site, site.op("Max", negated(site, x), negated(site, y)))


@reconstructs("Div")
def divide(site: Site, x: Value, y: Value) -> Value:
    with np.errstate(all="ignore"):
        factor = constant(1 / y.known(), y.dtype)
    require(np.isfinite(factor.known()).all() and not overflows(y.data))
    return site.op("Mul", x, factor)


@reconstructs("Pow")
def power(site: Site, x: Value, exponent: Value) -> Value:
    require(exponent.known().size == 1 and exponent.known().item() in (1, 2, 3, 4))
    return reduce(lambda a, b: site.op("Mul", a, b), [x] * exponent.ints()[0])


@reconstructs("Clip")
def clip(site: Site, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Shifting into the DLA's own Clip would cost small values their digits in half precision."""
    largest = float(np.finfo(x.dtype).max)
    least, most = low.known().item() if low else -np.inf, high.known().item() if high else np.inf
    if least > -largest:
        x = site.op("Relu", x) if least == 0 else site.op("Max", x, number(least, x))
    if most == 0:
        return negated(site, site.op("Relu", negated(site, x)))
    return site.op("Min", x, number(most, x)) if most < largest else x
