"""From model.tflite to model.npu.tflite, with the compiler's word on each source node."""

from dataclasses import replace

from edgeproof.contract import Artifact, PlacedNode, Placement
from edgeproof.errors import Finding, InputError, Refusal
from edgeproof_runners.npu.compilation import COMPILED, Uncompilable, compile_file
from edgeproof_runners.npu.toolkit import Toolkit

_MOVE_IT = "Move this step to the end of the model, or into the app."


def compiled(artifact: Artifact, toolkit: Toolkit) -> Artifact:
    """The artifact's placement is our prediction, in which a node with a remedy breaks a rule."""
    nodes, path = artifact.placement.nodes, artifact.path.with_name(COMPILED)
    if not nodes:
        raise InputError("every output of this model is a constant, so the NPU has nothing to run")
    if broken := {node.source: node for node in reversed(nodes) if node.remedy}:
        raise Refusal(_finding(n, n.reason, n.remedy) for n in reversed(broken.values()))
    try:
        result = compile_file(toolkit, artifact.path, path)
    except Uncompilable as error:
        source = next((node.source for node in nodes if node.name == error.name), error.name)
        remedy = "Cut the model before this node or, in int8, add it to keep_high."
        raise Refusal([Finding(source, error.operator, error.reason, remedy)]) from None
    placed = tuple(
        replace(node, accelerated=False, reason=result.left[node.name], remedy=_MOVE_IT)
        if node.name in result.left
        else replace(node, accelerated=True, reason="")
        for node in nodes
    )
    if not result.partitions:
        raise Refusal(_finding(n, f"{n.reason}, so nothing runs on the NPU", "") for n in placed)
    on_cpu = sum(not node.accelerated for node in placed)
    placement = Placement("observed", "NPU", placed, on_cpu, result.partitions)
    return replace(artifact, path=path, placement=placement)


def _finding(node: PlacedNode, reason: str, remedy: str) -> Finding:
    return Finding(node.source, node.operator, reason, remedy)
