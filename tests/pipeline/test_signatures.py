from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from edgeproof_runners.nvidia.builder import Library, build
from edgeproof_runners.nvidia.recipe import Options, planned
from tests.support.commands import edgeproof, save_model, stored, write

PIN = ("--pin", "length=16,4,8")
NAMES = ["length_4", "length_8", "length_16"]


@pytest.fixture(autouse=True)
def _open_length(project):
    model = save_model(
        "net", "a = MatMul(x, w) y = Softmax<axis=1>(a)", {"w": (256, 256)}, x=(1, 6, 256)
    )
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    onnx.save(model, "net.onnx")


def passed_in(report):
    gated = (c for c in report["checks"] if c["gate"] == "relative_l2" and c["status"] == "passed")
    return [check["signature"] for check in gated]


def test_android_gets_a_signature_for_each_size_and_the_weights_once(gpu_runner):
    said = edgeproof("android", "net.onnx", "--inputs", "net.npz", *PIN, "--out", "three")
    edgeproof("android", "net.onnx", "--pin", "length=16", "--convert-only", "--out", "one")
    three, one = (Path(folder, "model.tflite") for folder in ("three", "one"))
    assert three.stat().st_size < 1.05 * one.stat().st_size
    assert passed_in(stored("three")) == NAMES
    assert "length_8: x [1, 8, 256]" in said
    result = Interpreter(str(three)).get_signature_runner("length_4")(x=np.ones((1, 4, 256), "f"))
    np.testing.assert_allclose(result["y"], 0.25, rtol=1e-3)


def test_compare_fails_when_a_signature_is_lost():
    for folder, sizes in (("base", "4,8,16"), ("new", "8,16")):
        edgeproof(
            "android", "net.onnx", "--pin", f"length={sizes}", "--convert-only", "--out", folder
        )
    assert "signature length" in edgeproof(
        "compare", "base/report.json", "new/report.json", status=1
    )


@pytest.mark.parametrize(("version", "chosen"), [(100300, ["0", "1", "2"]), (8602, [])])
def test_cuda_gets_an_optimization_profile_for_each(jetson, version, chosen):
    jetson.set(version)
    write("net.yaml", "model: net.onnx\npins: {length: [4, 8, 16]}\ntargets: {cuda: {runs: 2}}")
    edgeproof("cuda", "net.yaml", "--device", jetson.device_file(), "--out", "out")
    assert passed_in(stored("out")) == NAMES
    assert sorted({call["useProfile"] for call in jetson.calls("useProfile")}) == chosen
    assert len(jetson.builds()) == 1


def test_tensorrts_builder_takes_the_profiles(tmp_path):
    import tensorrt_rtx

    edgeproof("cuda", "net.onnx", *PIN, "--out", "out")
    assert passed_in(stored("out")) == NAMES
    recipe = planned(Path("out/model.onnx"), "fp16", Options(typed=True, version=(11,)))
    assert [ranges["x"][0][1] for ranges in recipe.profiles] == [4, 8, 16]
    build(Library(tensorrt_rtx), recipe, tmp_path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("dla", *PIN), "built for one size"),
        (("android", "--pin", "x=1,2"), "only a dimension"),
        (("android", *PIN, "--pin", "batch=1,2"), "one dimension can be"),
    ],
)
def test_what_cannot_have_several_sizes_says_so(words, message):
    assert message in edgeproof(words[0], "net.onnx", *words[1:], status=2)
