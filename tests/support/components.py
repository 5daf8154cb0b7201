"""What a test does when a piece of software that it needs is not installed."""

import os
from pathlib import Path

import pytest


def require(present: object, why: str) -> None:
    """Skip without the component; but CI installs them all, so there its absence is a failure."""
    if present:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(why, pytrace=False)
    pytest.skip(why)


def npu_compiler():
    """The Python that has Qualcomm's compiler and emulator."""
    python = Path(__file__).parents[2] / ".tools/qnn/bin/python"
    require(python.exists(), "no NPU compiler: run `make test-tools`")
    return str(python)
