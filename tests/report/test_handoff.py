"""From a passed run to what an app's developer gets."""

import configparser
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.commands import edgeproof, save_model, stored, write
from tests.support.reports import HOSTILE

pytestmark = pytest.mark.usefixtures("project")
CLASSIFIER = "c = Conv(x, w) p = GlobalAveragePool(c) y = Flatten(p)"
PROFILE = """\
model: net.onnx
samples: pictures
inputs: {x: {scale: 255, mean: %s, std: %s}}
targets: {android: , cuda: , dla: %s}
"""
WITHOUT_US = "import runpy, sys; sys.modules.update(edgeproof=None, edgeproof_runners=None); "


def check(folder="h", **environment):
    code = WITHOUT_US + f"runpy.run_path('{folder}/check.py', run_name='__main__')"
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
    )


def classifier(std="0.25", dla="", mean="[0.5, 0.4, 0.3]"):
    save_model("net", CLASSIFIER)
    for seed, name in enumerate(("cat", "dog", "owl")):
        Path("pictures", name).mkdir(parents=True)
        pixels = np.random.default_rng(seed).integers(0, 90 * seed + 70, (16, 20, 3), np.uint8)
        Image.fromarray(pixels).save(f"pictures/{name}/a.png")
    write("job.yaml", PROFILE % (mean, std, dla))


@pytest.mark.parametrize("target", ["android", "dla", "cuda"])
def test_the_check_passes_until_the_model_or_the_golden_output_changes(target):
    model = "model.tflite" if target == "android" else "model.onnx"
    edgeproof(target, "net.onnx", "--inputs", "net.npz", "--on", "host-cpu", "--out", "out")
    save_model("net", "c = Conv<pads=[1,1,1,1]>(x, w) y = Abs(c)")
    edgeproof(target, "net.onnx", "--convert-only", "--out", "other")
    for source in ("net.onnx", "net.npz"):
        Path(source).unlink()
    edgeproof("handoff", "out", "--out", "h")
    assert check().returncode == 0
    assert stored("out")["converted"][0]["sha256"] in Path("h/README.md").read_text()

    shutil.copy(f"other/{model}", "h")
    assert (result := check()).returncode == 1
    assert "WRONG: 'y'" in result.stdout
    shutil.copy(f"out/{model}", "h")
    golden = dict(np.load("h/golden.npz"))
    np.savez("h/golden.npz", x=golden["x"], y=golden["y"] * 1.1)
    assert (result := check()).returncode == 1
    assert "WRONG: 'y'" in result.stdout


def test_only_an_unchanged_result_that_passed_is_handed_off():
    def refusal(out="h"):
        return edgeproof("handoff", "out", "--out", out, status=2)

    edgeproof("cuda", "net.onnx", "--convert-only", "--out", "out")
    assert "not checked" in refusal()
    write("job.yaml", "model: net.onnx\ntargets: {cuda: {gates: {relative_l2: 0}}}")
    edgeproof("cuda", "job.yaml", "--out", "out", status=1)
    assert "failed its gates" in refusal()
    assert not Path("h").exists()
    edgeproof("cuda", "net.onnx", "--out", "out")
    assert "not from an earlier hand-off" in refusal("out")
    for _ in range(2):
        edgeproof("handoff", "out/report.json", "--out", "h")
    write("h/engine.h", "// Mine")
    assert "engine.h" in refusal()
    Path("out/model.onnx").write_bytes(b"other")
    assert "has changed" in refusal("new")


def test_a_report_from_before_the_hand_off_serves_too():
    edgeproof("dla", "net.onnx", "--out", "out")
    later = ("sample", "toolchain", "described", "engine_ports")
    write("out/report.json", json.dumps({k: x for k, x in stored("out").items() if k not in later}))
    edgeproof("handoff", "out", "--out", "h")
    assert check().returncode == 0
    assert "--useDLACore=0" in Path("h/build.sh").read_text()


def test_a_phone_team_gets_the_preprocessing_in_words_and_in_code():
    classifier(std="[0.25, 0.5, 1], channels_last: true")
    edgeproof("android", "job.yaml", "--precision", "fp32", "--on", "host-cpu", "--out", "out")
    edgeproof("handoff", "out", "--out", "h")
    assert "mean 127.5, 102.0, 76.5 and std 63.75, 127.5, 255.0" in Path("h/README.md").read_text()
    kotlin = Path("h/android/main/edgeproof/model/EdgeJob.kt").read_text()
    assert "floatArrayOf(127.5f, 102f, 76.5f)" in kotlin
    assert "Precision.FP32" in kotlin


def test_mediapipe_classifies_a_picture_from_the_files_metadata_alone(mediapipe):
    classifier(std="0.25, channels_last: true", mean="0.4")  # It takes one mean and one std.
    edgeproof("android", "job.yaml", "--precision", "fp32", "--on", "host-cpu", "--out", "out")
    edgeproof("handoff", "out", "--out", "h")
    assert zipfile.ZipFile("h/model.tflite").read("labels.txt") == b"cat\ndog\nowl\n"
    scores = mediapipe("classify", "h/model.tflite", "pictures/cat/a.png")
    wanted = dict(zip(("cat", "dog", "owl"), np.load("h/golden.npz")["y"][0].tolist()))
    assert scores == pytest.approx(wanted, abs=1e-4), mediapipe.log


def test_a_jetson_team_builds_and_checks_the_engine_with_what_it_gets(jetson):
    classifier(dla="{precision: int8, engine: {gpu_fallback: false}}")
    save_model("net")
    edgeproof("dla", "job.yaml", "--out", "out")
    edgeproof("handoff", "out", "--out", "h")
    assert "no DeepStream configuration" in Path("h/README.md").read_text()
    assert "int8:chw32" in Path("h/README.md").read_text()
    assert "--buildDLAStandalone" in Path("h/build.sh").read_text()
    path = f"{Path(jetson.trtexec).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "h/build.sh"], check=True, env=os.environ | {"PATH": path})
    result = check(PATH=path)
    assert (result.returncode, "ok: 'y' in TensorRT" in result.stdout) == (0, True)


@pytest.mark.parametrize("std", ["0.25", "[0.24, 0.25, 0.26]"])
def test_deepstream_normalizes_as_the_checks_did_or_says_how_far_off_it_is(std):
    classifier(std)
    edgeproof("cuda", "job.yaml", "--out", "out")
    edgeproof("handoff", "out", "--out", "h")
    config = configparser.ConfigParser()
    config.read("h/nvinfer.txt")
    keys = config["property"]
    offsets = np.array(keys["offsets"].split(";"), float)
    fed = float(keys["net-scale-factor"]) * (np.array(Image.open("pictures/cat/a.png")) - offsets)
    is_exact = np.allclose(fed.transpose(2, 0, 1), np.load("h/golden.npz")["x"][0], atol=1e-5)
    assert is_exact == (std == "0.25") == ("not exact" not in Path("h/README.md").read_text())


@pytest.mark.parametrize("target", ["android", "cuda"])
def test_names_stay_text(target):
    model = save_model("net", "y = Relu(x)")
    model.graph.node[0].output[0] = model.graph.output[0].name = HOSTILE
    model.graph.node[0].input[0] = model.graph.input[0].name = "file"
    onnx.save(model, "net.onnx")
    edgeproof(target, "net.onnx", "--on", "host-cpu", "--out", "out")
    edgeproof("handoff", "out", "--out", "h")
    assert check().returncode == 0
    written = [p for p in Path("h").rglob("*") if p.suffix in (".md", ".kt", ".h", ".cc")]
    assert not [path for path in written if HOSTILE in path.read_text()]
    assert len(written) >= 2
