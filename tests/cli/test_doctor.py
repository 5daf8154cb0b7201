import os
from itertools import pairwise

from tests.support import commands
from tests.support.nvidia import gpu


def doctor(status=0, **environment):
    process = commands.start("doctor", env=os.environ | environment)
    said = process.communicate()[0]
    assert process.returncode == status, said
    return [" ".join(line.split()) for line in said.splitlines()]


def test_each_missing_thing_comes_with_the_command_that_gets_it():
    lines = doctor(PATH="", ANDROID_HOME="", CUDA_VISIBLE_DEVICES="")
    after = dict(pairwise(lines))
    assert after["missing adb not on PATH"] == "sudo apt install adb"
    assert after["missing ssh not on PATH"] == "sudo apt install openssh-client"
    assert any(line.startswith("missing NVIDIA GPU") for line in lines)
    assert any(line.startswith("ok onnxruntime ") for line in lines)


def test_what_is_there_is_named(tmp_path):
    lines = doctor(**gpu.environment(tmp_path, "10.3"))
    assert "ok NVIDIA GPU Orin" in lines
    assert any(line.startswith("ok pycuda") for line in lines)


def test_the_line_of_cuda_suits_the_driver_and_the_provider(tmp_path):
    """The driver has CUDA 12.6. The real onnxruntime-gpu has 13, and links libnvinfer.so.10."""
    driver = gpu.driver_in(tmp_path)
    assert 'pip install "tensorrt-cu12" (it suits the driver)' in doctor(**driver)
    lines = doctor(status=3, PYTHONPATH=str(gpu.tool("onnxruntime-gpu")), CUDA_VISIBLE_DEVICES="")
    assert any(line.startswith('pip install "tensorrt-cu1') and '<11"' in line for line in lines)
    if any("tensorrt-rtx" in line and "for CUDA 13" in line for line in lines):
        assert any("but the driver has CUDA 12" in line for line in doctor(**driver))


def test_two_onnx_runtimes_at_once_are_a_broken_install():
    lines = doctor(status=3, PYTHONPATH=str(gpu.tool("onnxruntime-gpu")))
    assert "overwrite each other" in lines[1]
    assert lines[2].startswith("pip uninstall -y onnxruntime onnxruntime-gpu && pip install")
