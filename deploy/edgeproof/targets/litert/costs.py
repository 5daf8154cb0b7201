"""What a program costs, and which source nodes the profiler's times belong to."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from edgeproof.contract import Placement
from edgeproof.graph.cost import Cost
from edgeproof.targets.litert.program import PRODUCTS, Operator, Program, Tensor

_PRODUCT_KERNEL = re.compile(r"conv(?!ert)|fully.connected|mat(rix)?.?mul", re.IGNORECASE)


def by_source(program: Program) -> dict[str, Cost]:
    """A weight counts for its first reader, as it is stored. A RESHAPE writes nothing."""
    costs: dict[str, Cost] = {}
    counted: set[Tensor] = set()
    for operator in (o for part in program.with_subgraphs() for o in part.operators):
        weights = {x for x in operator.inputs if x.data is not None} - counted
        counted |= weights
        is_step = len(weights) < len(operator.inputs) and not operator.bodies
        written = operator.outputs if is_step and operator.code != "RESHAPE" else ()
        held, made = (sum(map(_nbytes, tensors)) for tensors in (weights, written))
        cost = Cost(products(operator), held, made, int(is_step))
        costs[operator.origin.name] = costs.get(operator.origin.name, Cost()) + cost
    return costs


def _nbytes(x: Tensor) -> int:
    return abs(x.size) // 2 if x.dtype.name == "int4" else abs(x.size) * x.dtype.itemsize


def products(operator: Operator) -> int:
    if operator.code not in PRODUCTS:
        return 0
    x, w = operator.inputs[:2]
    entries, terms = operator.output.size, w.shape[1:]
    if operator.code == "BATCH_MATMUL":
        terms = (x.shape[-2 if operator.options.get("adjX") else -1],)
    elif operator.code == "DEPTHWISE_CONV_2D":
        terms = w.shape[1:3]
    elif operator.code == "TRANSPOSE_CONV":
        entries, terms = operator.inputs[2].size, w.shape[:3]
    return abs(entries * math.prod(terms))


def times_by_source(placement: Placement, kernels: Sequence[tuple[str, float]]) -> dict[str, float]:
    """A delegate's kernels have no node's name, but its products come in the operators' order.

    So each product is named, and the kernels between two are named after the one before. Where the
    counts disagree, kernels are added up by their own names.
    """
    nodes = [node.source for node in placement.nodes if node.operator in PRODUCTS]
    is_product = [bool(_PRODUCT_KERNEL.search(name)) for name, _ in kernels]
    sources = iter(nodes if sum(is_product) == len(nodes) else ())
    times: defaultdict[str, float] = defaultdict(float)
    source = ""
    for (name, ms), starts in zip(kernels, is_product):
        source = next(sources, "") if starts else source
        label = f"{source}: {name}" if starts else f"{name}, after {source}"
        times[label if source else name] += ms
    return dict(times)
