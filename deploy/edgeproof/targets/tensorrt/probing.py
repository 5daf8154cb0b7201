"""The probes for a CUDA GPU. It takes every form, so there is nothing to steer round."""

from pathlib import Path
from typing import Any

from edgeproof.contract import Artifact, Request
from edgeproof.graph.ir import Graph
from edgeproof.targets.probes import Kind, Probe, Results
from edgeproof.targets.probes.forms import FORMS
from edgeproof.targets.tensorrt import cuda

BATCH = 16


def probes(request: Request, known: Results) -> list[Probe]:
    return [x for x in FORMS if "Bitwise" not in x.body]  # No TensorRT has it between two inputs.


def convert(graph: Graph, kind: Kind, request: Request, folder: Path) -> Artifact:
    return cuda.convert(graph, request, folder)


def device_keys(request: Request, known: Results) -> dict[str, Any]:
    return {}
