"""Operators that only a TensorRT plugin can compute."""

from edgeproof.errors import Refusal
from edgeproof.graph.ir import Graph, Node
from edgeproof.targets.tensorrt.parser.rules import is_plugin
from edgeproof.targets.tensorrt.settings import TensorRtSettings

_UNKNOWN = (
    "neither edgeproof nor TensorRT knows this operator, and the profile names no plugin library",
    "Name its library in `engine: {plugins: [FILE]}`, cut it off, or export it as standard ONNX.",
)


def require_plugins(graph: Graph, settings: TensorRtSettings) -> None:
    unknown = [n for n in graph.every_node() if is_plugin(n) and not _is_tensorrts_own(n)]
    if unknown and not settings.engine.plugins:
        raise Refusal(node.origin.finding(*_UNKNOWN) for node in unknown)


def _is_tensorrts_own(node: Node) -> bool:
    """By the names that NVIDIA's plugins and tools use. The build has the last word."""
    domain, _, name = node.op.partition("::")
    return domain.lower() in ("trt", "trt.plugins") or name.endswith("_TRT")
