"""The table of reconstructions, and the one way in which they make nodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from edgeproof.errors import Unsupported
from edgeproof.graph.build import op
from edgeproof.graph.dispatch import Table
from edgeproof.graph.ir import Node, Value
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.prices import Form, Prices
from edgeproof.targets.tensorrt.dla.rules import activations, fits, objection

reconstructs = Table()
"""Each function returns the node's result made another way, or raises Unsupported."""


@dataclass(frozen=True)
class Site:
    """A node that the DLA refuses. What replaces it is wholly on the DLA, or is not used."""

    node: Node
    dla: Dla
    prices: Prices

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.outputs[0].shape

    def rebuilt(self) -> Value:
        node = self.node
        suits = (
            v.is_static and v.dtype.kind == "f" and fits(v.shape, self.dla)
            for v in activations(node)
        )
        require(node.op in reconstructs and len(node.outputs) == 1 and all(suits))
        return reconstructs.apply(self, node)

    def cheapest(self, *forms: Form) -> Value:
        return self.prices.cheapest(self.node, forms)

    def op(self, name: str, *inputs: Any, **attrs: Any) -> Value:
        """Make a node, and reconstruct that in turn if it must be."""
        return self.placed(op(name, *inputs, **attrs))

    def placed(self, value: Value) -> Value:
        """The same for a value that a helper made."""
        node = value.node
        is_refused = node and node.serial > self.node.serial and objection(node, self.dla)
        return replace(self, node=node).rebuilt() if node and is_refused else value

    def swapped(self, x: Value, first: int, second: int) -> Value:
        perm = [{first: second, second: first}.get(axis, axis) for axis in range(4)]
        return x if first == second else self.op("Transpose", x, perm=perm)

    def moved(self, x: Value, axis: int, to: int, apply: Callable[[Value], Value]) -> Value:
        """Work on an axis in the dimension where the DLA can, and put it back."""
        return self.swapped(apply(self.swapped(x, axis, to)), axis, to)


def require(condition: object) -> None:
    if not condition:
        raise Unsupported("the DLA has no exact form of it")
