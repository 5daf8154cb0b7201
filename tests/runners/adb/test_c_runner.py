"""The C runner on its own, under the address and undefined-behaviour sanitizers."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

from edgeproof_runners.adb import compiler
from tests.runners import tiny_tflite as tiny
from tests.runners.adb.fake_phone import LITERT, STRICT, driver_environment, old_litert
from tests.support.components import require

SANITIZERS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-static-libasan"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    require(shutil.which("gcc"), "no gcc")
    path = tmp_path_factory.mktemp("c") / "runner"
    subprocess.run(
        ["gcc", compiler.SOURCE, "-o", path, *compiler.FLAGS, *STRICT, *SANITIZERS], check=True
    )
    return path


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    for library in LITERT.glob("libLiteRt*.so"):
        (folder / library.name).symlink_to(library)
    tiny.write(folder / "model.tflite", tiny.third)
    np.stack(tiny.SAMPLES).tofile(folder / "inputs.bin")
    return folder


@pytest.fixture
def run(program, folder):
    lifeline = os.pipe()

    def run(arguments):
        # The accelerator and its driver keep memory until exit, so leaks are looked for without.
        on_gpu = "gpu" in arguments
        if not on_gpu:
            (folder / "libLiteRtWebGpuAccelerator.so").unlink()
        return subprocess.run(
            [program, *arguments.split()],
            cwd=folder,
            env=os.environ
            | driver_environment()
            | {"ASAN_OPTIONS": f"detect_leaks={not on_gpu:d}"},
            stdin=lifeline[0],
            capture_output=True,
            text=True,
        )

    yield run
    for end in lifeline:
        os.close(end)


@pytest.mark.parametrize(
    ("name", "accelerator", "precision", "on_gpu"),
    [
        ("whole", "gpu", "fp32", 2),
        ("whole", "gpu", "fp16", 2),
        ("whole", "gpu", "fp16+fp32", 2),
        ("part", "gpu+cpu", "fp32", 2),
        ("part", "gpu+cpu", "fp16", 2),
        ("whole", "cpu", "fp16", 0),
        ("dynamic_output", "cpu", "fp32", 0),
    ],
)
def test_each_mode(gpu_runner, run, folder, name, accelerator, precision, on_gpu):
    body, function, *_ = tiny.MODELS[name]
    tiny.write(folder / "model.tflite", body)
    done = run(f"{accelerator} {precision} 2 {len(tiny.SAMPLES)} 1 3 60")
    assert done.returncode == 0, done.stderr
    result = json.loads((folder / "result.json").read_text())
    assert (result["accelerated"], len(result["times_ms"])) == (on_gpu, 3)
    np.testing.assert_allclose(
        np.fromfile(folder / "outputs.bin", np.float32),
        np.concatenate([function(x).ravel() for x in tiny.SAMPLES]),
        rtol=1e-6 if precision == "fp32" else 1e-3,
    )


@pytest.mark.parametrize("version", ["2.1.6", "2.2.0", "2.3.0"])
def test_libraries_from_before_the_metrics_run(gpu_runner, run, folder, version):
    for library in list(folder.glob("*.so")):
        library.unlink()
        library.symlink_to(old_litert(version) / library.name)
    done = run("gpu fp32 1 1 0 0 60")
    assert done.returncode == 0, done.stderr
    result = json.loads((folder / "result.json").read_text())
    assert (result["operators"], "nodes" in result) == (2, False)
    outputs = np.fromfile(folder / "outputs.bin", np.float32)
    np.testing.assert_allclose(outputs, abs(tiny.X).ravel() / 3, rtol=1e-6)


def test_the_loader_says_why_an_accelerator_does_not_load(run, folder):
    """LiteRT's gpu_registry.cc drops that reason."""
    (folder / "libLiteRtWebGpuAccelerator.so").unlink()
    source = "void clFromTheVendor(void); void start(void) { clFromTheVendor(); }"
    command = ["gcc", "-shared", "-x", "c", "-", "-o", folder / "libLiteRtClGlAccelerator.so"]
    subprocess.run(command, input=source, text=True, check=True)
    done = run("gpu+cpu fp32 1 1 0 0 60")
    assert done.returncode == 1
    assert "undefined symbol: clFromTheVendor" in done.stderr.splitlines()[-1]


def empty_library(folder):
    (folder / "libLiteRt.so").unlink()
    source = "int LiteRtCreateEnvironment(void) { return 0; }"
    command = ["gcc", "-shared", "-x", "c", "-", "-o", folder / "libLiteRt.so"]
    subprocess.run(command, input=source, text=True, check=True)


FAULTS = {  # name: (damage, message)
    "old_library": (empty_library, "lacks LiteRtEnvironmentHasGpuEnvironment"),
    "no_library": (lambda f: (f / "libLiteRt.so").unlink(), "libLiteRt.so"),
    "bad_model": (lambda f: (f / "model.tflite").write_text("?" * 64), "CreateModelFromFile"),
    "short_inputs": (lambda f: os.truncate(f / "inputs.bin", 20), 'inputs.bin ends within "x"'),
    "full_disk": (lambda f: (f / "outputs.bin").symlink_to("/dev/full"), "No space left"),
}


@pytest.mark.parametrize(("damage", "message"), FAULTS.values(), ids=FAULTS)
def test_faults_are_named(run, folder, damage, message):
    damage(folder)
    done = run("cpu fp32 1 4 0 0 60")
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("arguments", ["", "npu fp32 1 1 0 0 9", "cpu fp32 1 -1 0 0 9"])
def test_bad_arguments(run, arguments):
    done = run(arguments)
    assert done.returncode == 1
    assert done.stderr.startswith(("ERROR: usage", "ERROR: not a count"))
