"""The android target's steps, for a device that names an NPU."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from edgeproof.contract import Artifact
from edgeproof.errors import Finding, InputError, Refusal
from edgeproof.graph.decompose.forms import is_float
from edgeproof.graph.ir import Graph
from edgeproof.profile.base import Place
from edgeproof.profile.npu import Npu
from edgeproof.targets.litert.convert import convert as to_tflite
from edgeproof.targets.litert.npu import table_for
from edgeproof.targets.litert.npu.compiler import compiled
from edgeproof.targets.litert.settings import LiteRtSettings
from edgeproof_runners.base import Runner
from edgeproof_runners.npu.compilation import PLAIN
from edgeproof_runners.npu.runners import Compiled, EmulatorRunner, Uncompiled
from edgeproof_runners.npu.toolkit import Toolkit

_NO_NAN = "the NPU has no NaN and no infinity, and takes them for large numbers"
_NOT_FOR_THE_GPU = Finding(
    PLAIN,
    "file",
    "it is what the NPU's compiler was given, and has none of the GPU's workarounds",
    "For a GPU to fall back on, convert again with no `npu`.",
)


def toolkit_for(npu: Npu) -> Toolkit:
    return Toolkit(npu.soc, npu.python, npu.timeout_s)


def convert(graph: Graph, settings: LiteRtSettings, npu: Npu, folder: Path) -> Artifact:
    if settings.precision == "fp32":
        raise InputError(
            "the NPU has no fp32: it would compute this model in half precision\n"
            "  Use fp16 or int8, or a device with no `npu`."
        )
    with closing(toolkit_for(npu)) as toolkit:
        toolkit.require()
        _refuse_nan(graph, settings)
        artifact = compiled(to_tflite(graph, settings, table_for(settings), folder), toolkit)
    tests = (node.origin for node in graph.nodes if node.op in ("IsNaN", "IsInf"))
    notes = (test.finding(f"its answer holds for finite values only: {_NO_NAN}") for test in tests)
    added = (*notes, *_float_weights(graph, settings), _NOT_FOR_THE_GPU)
    return replace(artifact, notes=(*artifact.notes, *added))


def _float_weights(graph: Graph, settings: LiteRtSettings) -> list[Finding]:
    """The first node whose weights `int8_weights` cannot reach."""
    if not settings.int8_weights or settings.precision == "int8":
        return []
    reason = (
        "it and its like keep fp16 weights: the NPU takes int8 ones with floats in MatMul alone"
    )
    nodes = (n for n in graph.nodes if n.op in ("Conv", "ConvTranspose", "Gather"))
    weighted = (n for n in nodes if any(x.data is not None and is_float(x) for x in n.operands))
    return [n.origin.finding(reason, "Use precision: int8.") for n in islice(weighted, 1)]


def _refuse_nan(graph: Graph, settings: LiteRtSettings) -> None:
    """An infinity can pass, as in a mask. The gates hold it to the source."""
    for sample in settings.calibration or ():
        if names := [
            n for n in graph.inputs if sample[n].dtype.kind == "f" and np.isnan(sample[n]).any()
        ]:
            reason, remedy = f"a sample holds NaN: {_NO_NAN}", "Replace it in the app."
            raise Refusal(Finding(name, "input", reason, remedy) for name in names)


def runner(settings: LiteRtSettings, npu: Npu, place: Place) -> Runner:
    if place == "host-cpu":
        from edgeproof_runners.host import HostRunner

        return Uncompiled(HostRunner(gpu=False))
    toolkit = toolkit_for(npu)
    if place == "host":
        return Compiled(EmulatorRunner(toolkit), toolkit)
    from edgeproof_runners.npu.phone import NpuPhone

    phone = NpuPhone(
        **settings.adb.model_dump(),
        version=settings.litert.version,
        soc=npu.soc,
        libraries=npu.libraries,
    )
    return Compiled(phone, toolkit)
