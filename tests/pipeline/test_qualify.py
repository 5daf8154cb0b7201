"""`edgeproof qualify`, on the real delegate and through the real sshd."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from edgeproof.pipeline import probing
from edgeproof.targets.litert.accelerator import Rule
from edgeproof.targets.litert.gpu import GPU, devices, rules
from edgeproof_runners.base import DeviceError
from edgeproof_runners.host import HostRunner
from tests.support.commands import edgeproof, save_model, stored, write
from tests.support.probes import only_probes

pytestmark = pytest.mark.usefixtures("project")
ON_HOST = ("qualify", "android", "--on", "host", "--out", "q")


def report():
    return json.loads(Path("q/qualify.json").read_bytes())


def found():
    return YAML(typ="safe").load(Path("q/device.yaml"))


def test_the_delegate_agrees_with_every_rule_and_has_every_fault(gpu_runner):
    assert "0 differences" in edgeproof(*ON_HOST)
    probes = report()["probes"]
    plain = [x for x in probes if x["kind"] == "fault"]
    assert len(probes) > 200
    assert [x["name"] for x in plain if x["values"] == "right" and not x["observed_off"]] == []
    assert "failed" in {x["values"] for x in plain}  # It went on after a crash.
    assert str(Path.cwd()) not in Path("q/qualify.json").read_text()
    edgeproof("android", "net.onnx", "--device", "q/device.yaml", "--on", "host")


def test_a_missing_rule_and_a_false_one_are_found(gpu_runner, monkeypatch):
    only_probes(monkeypatch, "android", "Xor|Exp|Relu")
    monkeypatch.setattr(rules, "ACCEPTED", rules.ACCEPTED | {"BITWISE_XOR"})
    false = Rule(lambda operator: operator.code == "EXP", "made up", "None.")
    monkeypatch.setattr(devices, "GPU", replace(GPU, rules=(*GPU.rules, false)))
    said = edgeproof(*ON_HOST, status=1)
    assert "observed off it: BITWISE_XOR" in said and "observed on it: EXP" in said
    assert found()["litert"] == {"takes": ["EXP"], "refuses": ["BITWISE_XOR"]}
    again = ("qualify", "android", "--on", "host", "--device", "q/device.yaml", "--out")
    assert "device under test" in edgeproof(*again, "q", status=2)
    assert "0 differences" in edgeproof(*again, "q2")


def test_a_missing_workaround_is_found(gpu_runner, monkeypatch):
    only_probes(monkeypatch, "android", "^arg max of negatives$")
    monkeypatch.setattr(devices, "GPU", replace(GPU, operator_faults=()))
    assert "wrong values" in edgeproof(*ON_HOST, status=1)


def test_later_conversions_steer_round_what_a_device_gets_wrong(gpu_runner, monkeypatch):
    only_probes(monkeypatch, "android", "Tanh|Sigmoid")
    run = HostRunner.run

    def with_nan(self, job):  # As where tanh is computed from an exponential.
        measured = run(self, job)
        is_large = max(abs(x).max() for x in job.samples[0].values()) > 20
        if is_large and "TANH" in operators:
            return replace(
                measured, outputs=[{k: y * float("nan") for k, y in measured.outputs[0].items()}]
            )
        return measured

    operators, predicted = set(), probing.load_prober("android").convert

    def convert(*given):
        artifact = predicted(*given)
        operators.clear()
        operators.update(node.operator for node in artifact.placement.nodes)
        return artifact

    with monkeypatch.context() as patch:
        patch.setattr(HostRunner, "run", with_nan)
        patch.setattr(probing.load_prober("android"), "convert", convert)
        edgeproof(*ON_HOST, status=1)
    assert found()["litert"] == {"miscomputes": ["TANH"]}
    save_model("net", "c = Conv(x, w) y = Tanh(c)")
    edgeproof("android", "net.onnx", "--device", "q/device.yaml", "--on", "host", "--out", "out")
    assert "TANH" not in {node["operator"] for node in stored("out")["placement"]["nodes"]}


def test_a_run_goes_on_where_the_link_was_lost(gpu_runner, monkeypatch):
    only_probes(monkeypatch, "android", "Abs|Cos|Exp|Neg")
    monkeypatch.setattr(probing, "sleep", lambda _: None)
    run, calls, is_down = HostRunner.run, [], True

    def flaky(self, job):
        calls.append(job)
        if is_down and len(calls) > 3:
            raise DeviceError("lost the connection")
        return run(self, job)

    monkeypatch.setattr(HostRunner, "run", flaky)
    assert "same command again" in edgeproof(*ON_HOST, status=3)
    assert (len(report()["probes"]), report()["finished"]) == (2, False)
    assert not Path("q/device.yaml").exists()
    calls, is_down = [], False
    edgeproof(*ON_HOST)
    assert (len(report()["probes"]), report()["finished"], len(calls)) == (4, True, 3)


def test_what_cannot_test_the_rules_is_refused():
    assert "does not say where" in edgeproof("qualify", "dla", "--on", "host", status=3)
    assert "classic" in edgeproof("qualify", "android", "--device", "android-classic", status=2)
    write("q/device.yaml", "extends: android")
    assert "not from `qualify`" in edgeproof(*ON_HOST, status=2)


def test_a_dla_that_refuses_more_gets_a_profile_that_says_so(jetson, monkeypatch):
    only_probes(monkeypatch, "dla", r"^y = (Relu|Sigmoid|Add|Sin|Conv)\(|^conv_kernel")
    jetson.set(refuses=["Sigmoid"], conv_kernel=24)
    edgeproof("qualify", "dla", "--device", jetson.device_file(), "--out", "q", status=1)
    assert found()["dla"] == {"conv_kernel": 24, "avoid": ["Sigmoid"]}
    assert len(jetson.builds()) < len(report()["probes"])
    assert "jetson" not in Path("q/qualify.json").read_text()

    save_model("net", "c = Conv(x, w) y = Sigmoid(c)")
    edgeproof("dla", "net.onnx", "--device", "q/device.yaml", "--out", "out")
    assert stored("out")["placement"]["fallback_nodes"] == 1
    assert not stored("out").get("mispredicted")
    assert "GPU" in jetson.builds()[-1]["layerDeviceTypes"]
