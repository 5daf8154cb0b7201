"""The walk that lowers a prepared graph into a target's operators, one node at a time."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence

from edgeproof.errors import Finding, Refusal, Unsupported
from edgeproof.graph.arguments import is_steered_by_constants, permutation
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.ir import Graph, Node, Origin, Value
from edgeproof.layout.order import Grid
from edgeproof.layout.views import Mover, T, View


def is_static(node: Node) -> bool:
    return all(value.is_static for value in (*node.operands, *node.outputs))


class Lowering(Mover[T]):
    """Holds a view for each value. It reads the graph, and never edits it."""

    node: Node
    """The node being lowered."""
    uses: Counter[Value]
    """How often the graph reads each value."""

    def __init__(self) -> None:
        super().__init__()
        self.views: dict[Value, View[T]] = {}
        self.origin = Origin("", "")
        """What the operators now being emitted stand for."""

    @abstractmethod
    def lower(self, node: Node) -> View[T] | Sequence[View[T]]:
        """Emit one node, or raise Unsupported."""

    @abstractmethod
    def placeholder(self, value: Value) -> View[T]:
        """A view of a tensor that nothing makes: an input, or the result of a refused node."""

    def view(self, value: Value) -> View[T]:
        return self.views[value] if value.data is None else View.of(value.data, value.shape)

    def result(self, tensor: T, grid: Grid, index: int = 0) -> View[T]:
        """The view of the current node's result, stored in this grid."""
        return View.of(tensor, self.node.outputs[index].shape, grid)

    def run(self, graph: Graph) -> None:
        """Lower every node, given views of the inputs. Raises one Refusal for all that fail."""
        self.uses = graph.uses
        findings: list[Finding] = []
        for node in graph.nodes:
            self.node, self.origin = node, node.origin
            try:
                lowered = self._relabel(node) or self.lower(node)
            except (Unsupported, Refusal) as error:
                if isinstance(error, Refusal):
                    findings += error.findings
                else:
                    findings.append(node.origin.finding(error.reason, error.remedy))
                lowered = [self.placeholder(value) for value in node.outputs]
            self.views.update(
                zip(node.outputs, [lowered] if isinstance(lowered, View) else lowered)
            )
        if findings:
            raise Refusal(findings)

    def _relabel(self, node: Node) -> View[T] | None:
        """Reshapes and transposes change the view alone."""
        if not is_static(node) or not is_steered_by_constants(node):
            return None
        if node.op in RESHAPES or node.op == "Identity":
            return self.reshape(self.view(node.operands[0]), node.outputs[0].shape)
        if node.op == "Transpose":
            return self.transpose(self.view(node.operands[0]), permutation(node))
        return None
