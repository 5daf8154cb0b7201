"""The probes for LiteRT's GPU delegate, and what their results mean for a device profile."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof.contract import Artifact, Request
from edgeproof.errors import InputError
from edgeproof.graph.ir import Graph
from edgeproof.targets.litert import convert as converter
from edgeproof.targets.litert import substitutes
from edgeproof.targets.litert.accelerator import Accelerator
from edgeproof.targets.litert.gpu.devices import DECOMPOSED, gpu_of
from edgeproof.targets.litert.gpu.traps import TRAPS, WORKED_AROUND
from edgeproof.targets.litert.settings import LiteRtSettings
from edgeproof.targets.probes import Blame, Kind, Probe, Results, probe
from edgeproof.targets.probes.forms import FORMS, X

BATCH = 1
"""The delegate takes one stretch of a model, so a refusal would hide the probes beside it."""

_BRANCHES = (
    "y = If<then_branch = a () => (float[2,4] p) { p = Relu(x) }, "
    "else_branch = b () => (float[2,4] q) { q = Neg(x) }>(x1)"
)
_REFUSED = (
    probe("r = Relu(x) y = NonZero(r)", x=(2, 6)),
    probe(_BRANCHES, "a branch that depends on an input", x=(2, 4), x1=np.array(True)),
    probe("d = Cast<to=11>(x) y = Relu(d)", x=X),
)
_NARROW = [
    replace(x, name=f"{x.name} in {settings}", settings=settings)
    for settings in ({"weights": "int8"}, {"accumulate": "fp32"}, {"precision": "fp32"})
    for x in (
        probe("y = Conv(x, w)", x=(1, 16, 6, 6), w=(16, 16, 3, 3)),
        probe("y = MatMul(x, w)", x=(1, 5, 64), w=(64, 64)),
        probe("y = Gather(table, x)", x=np.array([[3, 0, 99]], np.int32), table=(100, 64)),
    )
]


def probes(request: Request, known: Results) -> list[Probe]:
    device = request.device
    if device.npu:
        raise InputError(
            "an NPU has no table of ours to test: its compiler places each model's operators"
        )
    if device.litert.is_classic:
        raise InputError(
            "the runner loads LiteRT's CompiledModel API, and not the classic delegate"
        )
    bare = (replace(x, name=f"{x.name}, written plainly", kind="fault") for x in WORKED_AROUND)
    return [*FORMS, *_NARROW, *_REFUSED, *_limits(gpu_of(device.litert)), *TRAPS, *bare]


def _limits(table: Accelerator) -> list[Probe]:
    longest = max(filter(table.fuses_layer_norm, range(1 << 16)), default=4)
    columns = table.buffer_bytes // (2 * 16 * 2048)
    sides = [
        *(
            probe("y = LayerNormalization(x, g)", x=(1, 2, n), g=(n,))
            for n in (longest, longest + 4)
        ),
        *(
            probe("s = Add(x, x1) y = GlobalMaxPool(s)", x=(1, 16, 2048, 1), x1=(1, 16, 1, n))
            for n in (columns, columns + 1)
        ),
    ]
    return [replace(x, kind="limit") for x in sides]


def convert(graph: Graph, kind: Kind, request: Request, folder: Path) -> Artifact:
    table = gpu_of(request.device.litert)
    if kind == "fault":
        table = replace(
            table, node_faults=(), operator_faults=(), program_faults=(), int8_faults=()
        )
    return converter.convert(graph, LiteRtSettings.of(request), table, folder)


def device_keys(request: Request, known: Results) -> dict[str, Any]:
    blame = Blame.of(known, {*substitutes.FORMS, *DECOMPOSED}.__contains__)
    found = {"takes": blame.taken, "refuses": blame.refused, "miscomputes": blame.miscomputed}
    stated = request.device.litert
    keys = {key: sorted({*getattr(stated, key), *new}) for key, new in found.items() if new}
    return {"litert": keys} if keys else {}
