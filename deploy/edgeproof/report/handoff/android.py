"""The hand-off's part for an Android app, after LiteRT's litert/kotlin and litert/cc."""

from edgeproof.report.handoff.parcel import Parcel, Part
from edgeproof.report.handoff.rendering import render

_TYPES = {
    "float32": ("Float", "Float", "float"),
    "int32": ("Int", "Int", "int32_t"),
    "int64": ("Long", "Long", "int64_t"),
    "uint8": ("Byte", "Int8", "uint8_t"),
    "int8": ("Byte", "Int8", "int8_t"),
    "bool": ("Boolean", "Boolean", "uint8_t"),
}
"""Kotlin's type, its name in TensorBuffer's methods, and C++'s type."""
_CLASSIC_VERSION = "1.4.0"
_PACKAGE = "edgeproof/model"


def part(parcel: Parcel) -> Part:
    report, litert = parcel.report, parcel.device.litert
    measured = litert.version or report.state.get("litert") or report.versions.get("ai_edge_litert")
    version = _CLASSIC_VERSION if litert.is_classic else str(measured)
    is_wide = parcel.deployment.accumulate == "fp32"
    values = {
        "types": _TYPES,
        "classic": litert.is_classic,
        "npu": parcel.device.npu,
        "asset": "model.npu.tflite" if parcel.device.npu else "model.tflite",
        "with_cpu": bool(report.placement.fallback_nodes),
        "precision": "fp32" if report.precision == "fp32" else "wide" if is_wide else "fp16",
        "version": version,
        "is_split": litert.is_classic or tuple(map(int, version.split(".")[:2])) >= (2, 3),
        "why_no_code": _why_no_code(parcel),
    }
    paths = {"build.gradle.kts": "build.gradle.kts", "AndroidManifest.xml": "AndroidManifest.xml"}
    files: dict[str, bytes] = {}
    if not values["why_no_code"]:
        paths["Model.kt"] = f"main/{_PACKAGE}/{parcel.word}.kt"
        paths["ModelTest.kt"] = f"androidTest/{_PACKAGE}/{parcel.word}Test.kt"
        if not litert.is_classic and not parcel.device.npu:
            paths |= {"model.h": "cpp/model.h", "golden_test.cc": "cpp/golden_test.cc"}
        call, golden = parcel.calls[-1], parcel.golden
        for tensors, arrays in ((call.inputs, golden.inputs), (call.outputs, golden.outputs)):
            files |= {f"golden/{x.word}.bin": arrays[x.name].tobytes() for x in tensors}
    files |= {f"android/{path}": render(name, parcel, **values) for name, path in paths.items()}
    return Part(files, render("android.md", parcel, paths=paths, **values).decode())


def _why_no_code(parcel: Parcel) -> str:
    tensors = [x for call in parcel.calls for x in (*call.inputs, *call.outputs)]
    if parcel.report.generated:
        return "it generates tokens, for which LiteRT-LM or your own loop calls it"
    if any(not x.count for x in tensors):
        return "the size of an output depends on the data, which takes the Interpreter API"
    if odd := [x.port.dtype for x in tensors if x.port.dtype not in _TYPES]:
        return f"LiteRT's buffers have no accessor for {odd[0]}"
    return ""
