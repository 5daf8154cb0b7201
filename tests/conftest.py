import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edgeproof_runners.base import Job
from edgeproof_runners.host import HostRunner
from tests.runners import tiny_tflite
from tests.support.components import require

pytest_plugins = ["tests.support.commands", "tests.support.labgrid", "tests.support.nvidia.board"]


def pytest_configure():
    # A background job inherits SIGINT as ignored, and would pass that on to what the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("hardware") and "hardware" not in item.config.option.markexpr:
        pytest.skip("needs hardware: run `pytest -m hardware`")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """No test finds what an earlier one, or an earlier run of the suite, converted or built."""
    monkeypatch.setenv("EDGEPROOF_CACHE", str(tmp_path / "conversions"))


@pytest.fixture(scope="session")
def cpu_runner():
    with HostRunner(gpu=False) as runner:
        yield runner


@pytest.fixture(scope="session")
def gpu_runner(tmp_path_factory):
    """LiteRT's real GPU delegate."""
    folder = tmp_path_factory.mktemp("probe")
    model = tiny_tflite.write(folder / "probe.tflite", tiny_tflite.third)
    with HostRunner(gpu=True) as runner:
        probe = runner.run(Job(model, [{"x": np.ones((1, 4), np.float32)}], folder))
        require(probe.delegation, "no usable Vulkan driver: run `make lavapipe`")
        yield runner


@pytest.fixture(scope="session")
def mediapipe():
    """Call a function of support/in_mediapipe.py. What it last logged is in `log`."""
    tests = Path(__file__).parent
    packages = tests.parent / ".tools/litert/mediapipe"
    require(packages.exists(), "no MediaPipe: run `make test-tools`")
    environment = os.environ | {"PYTHONPATH": str(packages), "EGL_PLATFORM": "surfaceless"}

    def call(*words):
        command = [sys.executable, "-S", tests / "support/in_mediapipe.py", *words]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        call.log = done.stderr
        return None if done.returncode else json.loads(done.stdout)

    return call
