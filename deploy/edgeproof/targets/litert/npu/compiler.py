"""From model.tflite to model.npu.tflite, with the compiler's word on each source node."""

import logging
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeproof.contract import Artifact, PlacedNode, Placement
from edgeproof.errors import Finding, InputError, Refusal
from edgeproof_runners.npu.compiled import CompiledFile, ends
from edgeproof_runners.npu.toolkit import COMPILED, CompilerFailed, Toolkit

log = logging.getLogger(__name__)

_MOVE_IT = "Move this step to the end of the model, or into the app."


def compiled(artifact: Artifact, toolkit: Toolkit) -> Artifact:
    """The artifact's placement is our prediction, in which a node with a remedy breaks a rule."""
    nodes = artifact.placement.nodes
    if broken := [_finding(node, node.reason, node.remedy) for node in nodes if node.remedy]:
        raise Refusal(broken)
    log.info("Compiling for the %s", toolkit.soc)
    source, path = CompiledFile(artifact.path), artifact.path.with_name(COMPILED)
    names = [source.port(operator.outputs[0]).name for operator in source.operators]
    try:
        refusals = toolkit.compile(artifact.path, path)
    except CompilerFailed as error:
        log.info("Looking for the operator that the compiler fails on")
        name = names[_first_failing(source, toolkit, path.parent)] if names else ""
        reason = f"{toolkit.vendor.NAME}'s compiler fails on it for the {toolkit.soc}: {error}"
        if node := next((node for node in nodes if node.name == name), None):
            raise Refusal([_finding(node, reason, _MOVE_IT)]) from None
        raise InputError(f"{artifact.path.name} cannot be compiled: {reason}") from None
    result, reasons = CompiledFile(path), {names[i]: why for i, why in refusals.items()}
    left = result.left_behind()
    placed = [
        replace(
            node,
            accelerated=node.name not in left,
            reason=reasons.get(node.name, "the compiler left it") if node.name in left else "",
            remedy=_MOVE_IT if node.name in left else "",
        )
        for node in nodes
    ]
    if nodes and not result.partitions:
        raise Refusal(_finding(n, f"{n.reason}, so nothing runs on the NPU", "") for n in placed)
    on_cpu = sum(not node.accelerated for node in placed)
    placement = Placement("observed", "NPU", tuple(placed), on_cpu, result.partitions)
    return replace(artifact, path=path, placement=placement)


def _finding(node: PlacedNode, reason: str, remedy: str) -> Finding:
    return Finding(node.source, node.operator, reason, remedy)


def _first_failing(source: CompiledFile, toolkit: Toolkit, folder: Path) -> int:
    """The operator that ends the shortest start of the model on which the compiler fails."""

    def fails(last: int) -> bool:
        start, rest = source.operators[: last + 1], source.operators[last + 1 :]
        read, made = ends(*start)
        inputs, outputs = (list(side.values()) for side in source.interface())
        wanted = {*ends(*rest)[0], *outputs}
        with TemporaryDirectory(dir=folder) as scratch:
            path = Path(scratch, "start.tflite")
            ports = [i for i in inputs if i in read], [i for i in made if i in wanted]
            path.write_bytes(source.excerpt(start, *ports))
            try:
                toolkit.compile(path, path.with_name(COMPILED))
            except CompilerFailed:
                return True
        return False

    return bisect_left(range(len(source.operators) - 1), True, key=fails)
