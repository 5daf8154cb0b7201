"""The table of decompositions, and what each is told besides its operator's arguments."""

from dataclasses import dataclass

from edgeproof.graph.dispatch import Table
from edgeproof.graph.ir import Node, Value

decomposes = Table()
"""Each function returns what stands for the node's results, or None where it does not apply."""


@dataclass(frozen=True)
class Site:
    node: Node
    half: bool
    """Whether floats will be computed in half precision."""

    @property
    def result(self) -> Value:
        """The node's first result, for its type and shape."""
        return self.node.outputs[0]

    @property
    def count(self) -> int:
        """How many results the node has."""
        return len(self.node.outputs)
