"""A compiled file on a phone whose NPU does not take it. Nothing here can run one that does."""

import json

import pytest

from edgeproof_runners.npu.qualcomm import phone_libraries
from tests.support.commands import edgeproof, write
from tests.support.components import npu_compiler

pytestmark = pytest.mark.usefixtures("project")


def test_nothing_but_the_npu_passes_for_the_npu(phone, monkeypatch):
    monkeypatch.setenv("EDGEPROOF_NPU_PYTHON", npu_compiler())
    npu, adb = {"libraries": "qnn"}, {"folder": str(phone.storage)}
    write("phone.yaml", json.dumps({"extends": "snapdragon-8-gen-3", "npu": npu, "adb": adb}))

    def failure():
        return edgeproof("android", "net.onnx", "--device", "phone.yaml", status=3)

    assert "SM8650" in failure()
    properties = phone.commands / "properties"
    properties.write_text(properties.read_text().replace("Tensor G3", "SM8650"))
    assert "needs libLiteRtDispatch_Qualcomm.so" in failure()
    for name in phone_libraries("SM8650"):
        write(f"qnn/{name}", "not a library")
    assert "did not run on the NPU" in failure()
