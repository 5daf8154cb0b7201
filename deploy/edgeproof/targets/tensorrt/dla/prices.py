"""What rewrites for the DLA may cost. Of several exact forms, the cheapest is made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from edgeproof.errors import Finding, Unsupported
from edgeproof.graph.cost import Cost, cost_of
from edgeproof.graph.ir import Graph, Node, Origin, Value, ancestors, next_serial
from edgeproof.profile.dla import Dla

Form = Callable[[], Value]
"""Makes a node's result another way, or raises Unsupported. Nodes cost nothing to make and drop."""

_PRODUCTS_A_BYTE = 16
"""About what the DLA multiplies in the time that it takes to move one."""
_FREE = Cost(products=48_000_000, weight_bytes=1_500_000)
"""What any model may gain, as loading a second subgraph would take longer."""
_TRIFLE = 64
"""A form that takes one such part of the allowance is made even when all of it is spent."""


class TooDear(Unsupported):
    def __init__(self, extra: Cost) -> None:
        super().__init__("its exact form costs too much")
        self.extra = extra


@dataclass
class Prices:
    """One allowance for a whole model. It is for each sample, so no batch size changes a choice."""

    allowance: Cost
    batch: int = 1
    spent: Cost = field(default_factory=Cost)
    refused: dict[Origin, Cost] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph, dla: Dla, batch: int) -> Prices:
        whole = cost_of(graph.nodes)
        share = (int(dla.overhead * n) for n in (whole.products // batch, whole.weight_bytes))
        return cls(Cost(*share) + _FREE, batch)

    def check(self, extra: Cost) -> None:
        """A form that needs large weights asks before it computes them."""
        spent, allowed = self.spent, self.allowance
        for asked, used, most in (
            (extra.products // self.batch, spent.products // self.batch, allowed.products),
            (extra.weight_bytes, spent.weight_bytes, allowed.weight_bytes),
        ):
            if asked > max(most - used, most // _TRIFLE):
                raise TooDear(extra)

    def cheapest(self, node: Node, forms: Iterable[Form]) -> Value:
        """Raises TooDear if there are forms and none can be afforded."""
        offers, dear = [], []
        for form in forms:
            since = next_serial()
            try:
                result = form()
                self.check(extra := _extra([node], [result], since))
                offers.append((self._effort(extra), result))
            except TooDear as refusal:
                dear.append(refusal)
            except Unsupported:
                continue
        if offers:
            return min(offers, key=lambda offer: offer[0])[1]
        if dear:
            raise min(dear, key=lambda refusal: self._effort(refusal.extra))
        raise Unsupported("none of its forms suits the DLA")

    def buy(
        self, origin: Origin, replaced: Sequence[Node], make: Callable[[], Sequence[Value]]
    ) -> Sequence[Value]:
        """The results, once they are paid for. None where they cannot be made or afforded."""
        since = next_serial()
        try:
            results = make()
            self.check(extra := _extra(replaced, results, since))
        except Unsupported as error:
            if isinstance(error, TooDear):
                self.refused[origin] = error.extra
            return ()
        self.spent += extra
        return results

    def refusals(self) -> list[Finding]:
        return [
            origin.finding(
                f"it stays on the GPU, as its cheapest exact form for the DLA would add "
                f"{extra.products / 1e6:,.0f} M products and "
                f"{max(extra.weight_bytes, 0) / 1e6:,.1f} MB of weights",
                "To pay that, raise `dla: {overhead: SHARE}` in the device's profile.",
            )
            for origin, extra in self.refused.items()
        ]

    def _effort(self, cost: Cost) -> int:
        moved = cost.activation_bytes + cost.weight_bytes * self.batch
        return cost.products + _PRODUCTS_A_BYTE * moved


def _extra(replaced: Sequence[Node], results: Iterable[Value], since: int) -> Cost:
    new, old = cost_of(ancestors(results, since)), cost_of(replaced)
    return Cost(*(a - b for a, b in zip(vars(new).values(), vars(old).values())))
