"""Qualcomm's Hexagon NPU, through the QNN libraries that onnxruntime-qnn ships."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from edgeproof_runners.npu.model_file import Partition, Port, Subgraph
    from edgeproof_runners.npu.vendor import Emulated


class _Soc(NamedTuple):
    number: int
    """QNN's name for it."""
    hexagon: int


NAME = "Qualcomm"
PLUGIN = "vendors/qualcomm/compiler"
SOCS = {
    "SM8450": _Soc(36, 69),
    "SM8475": _Soc(42, 69),
    "SM8550": _Soc(43, 73),
    "SM8635": _Soc(68, 73),
    "SM8650": _Soc(57, 75),
    "SM8750": _Soc(69, 79),
    "SM8845": _Soc(97, 81),
    "SM8850": _Soc(87, 81),
}
# LiteRT 2.4's plugin wants a later QNN than onnxruntime-qnn has.
PACKAGES = ("ai-edge-litert==2.3.0", "onnxruntime-qnn==2.7.0", "onnx")
LICENCE = "Qualcomm_LICENSE.pdf, in the onnxruntime-qnn package"

_REFUSED = re.compile(
    r"^LiteRT Op #\d+ '(\w+)'.*? not supported.*?^  Outputs:\n.*?name=\"(.*?)\"  tensor_idx",
    re.M | re.S,
)
_NO_DETAIL = re.compile(r"\[\S+:\d+\]")
_IN_16_BITS = {"DEPTH_TO_SPACE", "HARD_SWISH", "RELU_N1_TO_1", "SPACE_TO_DEPTH"}
_ERROR = re.compile(
    r"(?:\[ +ERROR +\]|^ERROR: \[.*?\]) *(?:<E>)? *(?:\S+:\d+: ?)?(?:ERROR:)?(.*)", re.M
)


def refusals(log: str) -> dict[str, str]:
    reasons, start = {}, 0
    for found in _REFUSED.finditer(log):
        is_invalid = "QNN op validation failed" in log[start : found.start()]
        how = "with these types, shapes or options" if is_invalid else "at all"
        reasons[found[2]] = f"Qualcomm's compiler does not take {found[1]} {how}"
        start = found.end()
    return reasons


def complaints(log: str) -> list[str]:
    # What comes before this is about the operators that it left to the CPU.
    lines = (line.strip() for line in _ERROR.findall(log.rpartition("Composing graph")[2]))
    return [line for line in dict.fromkeys(lines) if line and not _NO_DETAIL.fullmatch(line)]


def adapt(graph: Subgraph) -> bool:
    return any([_rename_twins(graph), _join_16_bit_steps(graph), _unsign_16_bits(graph)])


def _rename_twins(graph: Subgraph) -> bool:
    """QNN wants names that differ in more than punctuation. The signature keeps the true ones."""
    plain = [_port_name(graph.port(index).name) for index in range(len(graph.tensors))]
    counts = Counter(plain)
    twins = [index for index, name in enumerate(plain) if counts[name] > 1]
    for index in twins:
        graph.tensors[index].name = f"{graph.port(index).name};twin{index}".encode()
    return bool(twins)


def _join_16_bit_steps(graph: Subgraph) -> bool:
    """DEQUANTIZE -> HARD_SWISH -> QUANTIZE is how the CPU must be given a 16-bit HARD_SWISH."""
    operators, dropped = graph.operators, set()
    reads = Counter([*(i for op in operators for i in op.inputs), *graph.outputs.values()])
    for before, step, after in zip(operators, operators[1:], operators[2:]):
        codes = tuple(map(graph.code, (before, after)))
        if codes != ("DEQUANTIZE", "QUANTIZE") or graph.code(step) not in _IN_16_BITS:
            continue
        links = (before.outputs[0], step.outputs[0])
        is_chain = links == (step.inputs[0], after.inputs[0]) and all(reads[i] == 1 for i in links)
        if is_chain and graph.port(before.inputs[0]).dtype == "int16":
            step.inputs, step.outputs = before.inputs, after.outputs
            dropped |= {id(before), id(after)}
    operators[:] = [operator for operator in operators if id(operator) not in dropped]
    return bool(dropped)


def _unsign_16_bits(graph: Subgraph) -> bool:
    """The NPU has few operators for signed 16-bit values, and no 64-bit bias."""
    ports = {*graph.inputs.values(), *graph.outputs.values()}
    inner = (i for i in range(len(graph.tensors)) if graph.is_quantized(i) and i not in ports)
    wide = {i: dtype for i in inner if (dtype := graph.port(i).dtype) in ("int16", "int64")}
    for index, dtype in wide.items():
        graph.retype(index, *(("uint16", 1 << 15) if dtype == "int16" else ("int32", 0)))
    return bool(wide)


def _port_name(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]+", "_", name)


def phone_libraries(soc: str) -> Sequence[str]:
    kernels = f"libQnnHtpV{SOCS[soc].hexagon}"
    shared = ("libLiteRtDispatch_Qualcomm.so", "libQnnSystem.so", "libQnnHtp.so")
    return (*shared, f"{kernels}Stub.so", f"{kernels}Skel.so")


def library_path(scratch: Path) -> list[Path]:
    folder = Path(import_module("onnxruntime_qnn").LIB_DIR_FULL_PATH)
    # The plugin links to this back end, which the package lacks, but calls nothing in it.
    (scratch / "libQnnLpai.so").symlink_to(folder / "libQnnSaver.so")
    return [folder, scratch]


def emulate(soc: str, partition: Partition) -> Emulated:
    """Off a phone, QNN's back end emulates the NPU. ONNX Runtime hands it the compiled bytes."""
    import onnxruntime as ort
    from onnx import helper

    def declared(port: Port) -> Any:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
        return helper.make_tensor_value_info(_port_name(port.name), element, port.shape or (1,))

    inputs, outputs = (list(map(declared, side)) for side in (partition.inputs, partition.outputs))
    names = [value.name for value in inputs]
    context = helper.make_node(
        "EPContext",
        names,
        [value.name for value in outputs],
        partition.name,
        domain="com.microsoft",
        source="QNN",
        embed_mode=1,
        ep_cache_context=partition.bytecode,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([context], "npu", inputs, outputs)
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    backend = import_module("onnxruntime_qnn").get_qnn_htp_path()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_provider_for_devices(
        _devices(), {"backend_path": backend, "soc_model": str(SOCS[soc].number)}
    )
    session = ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False)

    def run(arrays: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        return session.run(None, dict(zip(names, map(np.atleast_1d, arrays))))

    return run


@cache
def _devices() -> list[Any]:
    import onnxruntime as ort

    qnn = import_module("onnxruntime_qnn")
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
