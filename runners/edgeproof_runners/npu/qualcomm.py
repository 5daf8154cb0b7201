"""Qualcomm's Hexagon NPU, through the QNN libraries that onnxruntime-qnn ships."""

import re
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeproof_runners.npu.vendor import Emulated, Partition, Port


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

_REFUSED = re.compile(r"^LiteRT Op #(\d+) '(\w+)'.*not supported", re.M)
_ERROR = re.compile(
    r"(?:\[ +ERROR +\]|^ERROR: \[.*?\]) *(?:<E>)? *(?:\S+:\d+: ?)?(?:ERROR:)?(.*)", re.M
)


def refusals(log: str) -> dict[int, str]:
    reasons, start = {}, 0
    for found in _REFUSED.finditer(log):
        is_invalid = "QNN op validation failed" in log[start : found.start()]
        how = "with these types, shapes or options" if is_invalid else "at all"
        reasons[int(found[1])] = f"Qualcomm's compiler does not take {found[2]} {how}"
        start = found.end()
    return reasons


def complaints(log: str) -> list[str]:
    # What comes before this is about the operators that it left to the CPU.
    lines = (line.strip() for line in _ERROR.findall(log.rpartition("Composing graph")[2]))
    return list(dict.fromkeys(filter(None, lines)))


def port_name(name: str) -> str:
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
        return helper.make_tensor_value_info(port_name(port.name), element, port.shape or (1,))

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
