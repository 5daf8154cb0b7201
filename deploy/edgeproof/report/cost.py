"""A conversion's cost, in words."""

from collections.abc import Callable

from edgeproof.contract import Placement
from edgeproof.graph.cost import Cost, Costs
from edgeproof.report.text import amount, size

_FIGURES: dict[str, Callable[[Cost], str]] = {
    "products": lambda cost: amount(cost.products),
    "weights": lambda cost: size(cost.weight_bytes),
    "results": lambda cost: size(cost.activation_bytes),
    "operators": lambda cost: f"{cost.operators:,}",
}
_WORTH_NAMING = 0.01


def summary(costs: Costs) -> str:
    bound = " (open sizes count as 1, and a loop once)" * costs.is_lower_bound
    return _change(costs.before, costs.after) + bound


def dearer(costs: Costs) -> list[str]:
    """The source nodes that each added a noticeable part of the model's products or weights."""
    whole = costs.before
    return [
        f'"{growth.node}": {_change(growth.before, growth.after)}'
        for growth in costs.grown
        if growth.after.products - growth.before.products > _WORTH_NAMING * whole.products
        or growth.after.weight_bytes - growth.before.weight_bytes
        > max(_WORTH_NAMING * whole.weight_bytes, 1e4)
    ]


def costliest(costs: Costs) -> list[str]:
    return [f'"{node.node}": {_change(node.before, node.after)}' for node in costs.costliest]


def share(placement: Placement) -> str:
    """How much of the work is accelerated, where that is known and is in question."""
    whole = sum(node.products for node in placement.nodes)
    if not whole or not placement.fallback_nodes:
        return ""
    taken = sum(node.products for node in placement.nodes if node.accelerated)
    return f"; the {placement.accelerator} does {taken * 1000 // whole / 10:g} % of the products"


def _change(before: Cost, after: Cost | None) -> str:
    return ", ".join(
        f"{name} " + " -> ".join(dict.fromkeys(map(shown, filter(None, (before, after)))))
        for name, shown in _FIGURES.items()
    )
