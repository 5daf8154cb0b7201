"""ONNX Runtime on the CPU, running a graph exactly as it is written."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from onnx import helper, version_converter

if TYPE_CHECKING:
    import onnxruntime

_IR_VERSION = 10  # Later ones add only types, and older runtimes refuse them by number.
_SILENT = 4


def open_session(
    model: onnx.ModelProto, folder: Path = Path(), threads: int = 0
) -> onnxruntime.InferenceSession:
    """`folder` holds the external data. The model's IR version may be lowered in place."""
    if any(o.version > newest_opset() for o in model.opset_import if o.domain in ("", "ai.onnx")):
        model = version_converter.convert_version(model, newest_opset())
    model.ir_version = min(model.ir_version, _IR_VERSION)
    return _open(model, folder, threads)


def runtime_name() -> str:
    import onnxruntime

    return f"ONNX Runtime {onnxruntime.__version__}"


@cache
def newest_opset() -> int:
    """The newest that this ONNX Runtime takes, which can be behind the onnx package's."""
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "probe", [x], [y])
    for opset in range(onnx.defs.onnx_opset_version(), 21, -1):
        imports = [helper.make_opsetid("", opset)]
        try:
            _open(
                helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION), Path(), 1
            )
        except Exception:  # ONNX Runtime's errors have no common base.
            continue
        return opset
    return 21


def _open(model: onnx.ModelProto, folder: Path, threads: int) -> onnxruntime.InferenceSession:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # The optimizer would fuse Q/DQ into integer kernels, which saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _SILENT
    options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(folder.resolve())
    )
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )
