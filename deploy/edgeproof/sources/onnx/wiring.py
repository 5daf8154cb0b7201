"""How the nodes of an ONNX graph depend on each other."""

import graphlib
from collections.abc import Callable, Iterable

import onnx


class Wiring:
    """Which node of an ONNX graph makes each tensor, and what each node reads."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(graph.node)
        self.reads = [sorted(_reads(node)) for node in self.nodes]
        self.makers = {name: i for i, node in enumerate(self.nodes) for name in node.output if name}

    def steps(self, wanted: Iterable[str], is_given: Callable[[str], bool]) -> list[int]:
        """The nodes that lead from given tensors to wanted ones, in an order to run them in."""

        def makers(names: Iterable[str]) -> list[int]:
            return [self.makers[n] for n in names if n in self.makers and not is_given(n)]

        needs: dict[int, list[int]] = {}
        pending = makers(wanted)
        while pending:
            if (step := pending.pop()) not in needs:
                needs[step] = makers(self.reads[step])
                pending += needs[step]
        if all(earlier < step for step in needs for earlier in needs[step]):
            return sorted(needs)
        return list(graphlib.TopologicalSorter(needs).static_order())


def _reads(node: onnx.NodeProto) -> set[str]:
    """A node's inputs, and what its bodies capture."""
    names = set(node.input)
    for body in bodies_of(node):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        names |= {output.name for output in body.output}.union(*map(_reads, body.node)) - own
    return names - {""}


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
