"""Rewrites a graph until a device's TensorRT takes every node of it."""

from collections.abc import Iterator

from edgeproof.errors import Finding, Refusal
from edgeproof.graph.decompose import decompose, obstacle
from edgeproof.graph.ir import Graph, Node
from edgeproof.graph.printer import shown
from edgeproof.graph.rewrite import rewrite
from edgeproof.precision.int32 import within_int32
from edgeproof.profile.nvidia import TensorRt
from edgeproof.targets.tensorrt.parser.forms import respelled, with_defaults
from edgeproof.targets.tensorrt.parser.rules import objection
from edgeproof.targets.tensorrt.parser.widening import is_native, widen
from edgeproof.targets.tensorrt.settings import TensorRtSettings

_REMEDY = "Export it as other operators, or compute it outside the model."


def for_integer_width(graph: Graph, settings: TensorRtSettings) -> Graph:
    """Before release 10, the parser turns int64 into int32."""
    is_narrow = settings.tensorrt.release < (10,)
    return within_int32(graph, settings.calibration) if is_narrow else graph


def parseable(graph: Graph, tensorrt: TensorRt) -> Graph:
    """A node that TensorRT takes stays as it is. Raises Refusal for those that nothing mends."""

    def is_taken(node: Node) -> bool:
        return objection(node, tensorrt) is None

    if not all(map(is_taken, graph.every_node())):
        graph = decompose(graph, is_taken)
        graph = rewrite(graph, lambda node: None if is_taken(node) else respelled(node))
    graph = shown("parseable", rewrite(widen(graph), with_defaults))
    # ONNX Runtime runs what its provider lacks on the CPU, and the report then says so.
    if tensorrt.runtime.startswith("tensorrt") and (findings := [*_findings(graph, tensorrt)]):
        raise Refusal(findings)
    return graph


def _findings(graph: Graph, tensorrt: TensorRt) -> Iterator[Finding]:
    for node in graph.every_node():
        foreign = [v.dtype for v in (*node.operands, *node.outputs) if not is_native(v.dtype)]
        if reason := objection(node, tensorrt):
            stuck = obstacle(node)
            reason += f", and {stuck.reason}" if stuck else ""
            yield node.origin.finding(reason, (stuck and stuck.remedy) or _REMEDY)
        elif foreign:
            kind = "text" if foreign[0].kind == "O" else foreign[0]
            yield node.origin.finding(f"TensorRT has no {node.op} of {kind}", _REMEDY)
