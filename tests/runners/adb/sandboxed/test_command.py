"""`edgeproof android --device`, from an ONNX file to an exit status, with the phone misbehaving."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

from edgeproof.cli import main
from edgeproof_runners import litert
from edgeproof_runners.adb import health
from tests.support.models import tiny_model
from tests.support.probes import only_probes

CONVOLUTION = tiny_model(
    "c = Conv(x, w) y = PRelu(c, slope)",
    x=(1, 3, 6, 5),
    weights={"w": (4, 3, 3, 3), "slope": (4, 1, 1)},
)[0]
DATA_DEPENDENT = tiny_model("r = Relu(x) [find] y = NonZero(r)", x=(1, 6))[0]


class Project:
    """A user's folder: a model, its profile, and a profile for the phone."""

    def __init__(self, folder, phone, model=CONVOLUTION, name="model", gates=None, **adb):
        folder.mkdir(exist_ok=True)
        self.out = folder / f"{name} out"
        onnx.save(model, folder / f"{name}.onnx")
        device = {"extends": "pixel-8a", "adb": {"folder": str(phone.storage), **adb}}
        (folder / "phone.yaml").write_text(json.dumps(device))
        target = {"device": "phone.yaml", "warmup": 1, "runs": 5, "gates": gates or {}}
        profile = folder / f"{name}.yaml"
        profile.write_text(json.dumps({"model": f"{name}.onnx", "targets": {"android": target}}))
        self.arguments = ["android", str(profile), "--out", str(self.out)]

    def run(self, *flags):
        return CliRunner().invoke(main, [*self.arguments, *flags])

    def start(self):
        command = [sys.executable, "-m", "edgeproof", *self.arguments]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text())

    @property
    def verdict(self):
        return self.report["verdict"] if (self.out / "report.json").exists() else None

    def status_of(self, gate):
        (status,) = (check["status"] for check in self.report["checks"] if check["gate"] == gate)
        return status


@pytest.fixture
def hardware_gpu(monkeypatch):
    """Have lavapipe's times taken for a phone's: OpenCL names no adapter in the log."""
    monkeypatch.setattr(litert, "adapter", lambda log: None)


def test_devices_lists_the_phone(phone):
    listing = CliRunner().invoke(main, ["devices"]).output.splitlines()
    assert " ".join(listing[-1].split()) == f"{phone.serial} Pixel 8a Tensor G3 15 device"


def test_a_software_gpu_proves_all_but_latency_whatever_the_model_is_called(phone, tmp_path):
    name = """it's "my" $(touch hit) `touch hit`; model"""
    project = Project(tmp_path, phone, name=name, gates={"fallback_nodes": 0, "p50_ms": 1e6})
    result = project.run("--strict")
    assert result.exit_code == 1, result.output
    report = project.report
    assert [c["gate"] for c in report["checks"] if c["status"] != "passed"] == ["p50_ms"]
    assert project.status_of("p50_ms") == "not checked"
    assert report["placement"]["evidence"] == "observed"
    assert report["accuracy"] and report["host_accuracy"]
    assert report["latency"] is None
    assert len(report["software_time"]["samples_ms"]) == 5
    assert "no latency" in result.output
    assert not [*tmp_path.rglob("hit"), *phone.storage.rglob("hit"), *Path().glob("hit")]


def test_latency_is_gated_and_compared_with_the_phones_cpu(phone, tmp_path, hardware_gpu):
    project = Project(tmp_path, phone, gates={"p50_ms": 1e6, "p99_ms": 1e-6})
    result = project.run()
    assert result.exit_code == 1, result.output
    assert (project.status_of("p50_ms"), project.status_of("p99_ms")) == ("passed", "failed")
    report = project.report
    assert len(report["latency"]["samples_ms"]) == 5
    assert report["latency"]["compile_ms"] and report["peak_memory_bytes"]
    assert report["state"]["after"]["battery_percent"] == 83
    assert (report["throttled"], report["warnings"]) == (False, [])
    assert "the phone's CPU on 4 threads" in result.output


@pytest.mark.parametrize(
    ("statuses", "limit_s", "throttled", "p50_ms", "status"),
    [((2, 0), 60, False, 1e6, 0), ((2,), 0.1, True, 1e-6, 1), ((0, 1), 0, True, 1e6, 0)],
    ids=["cools_in_time", "stays_hot", "heats_up"],
)
def test_a_throttled_run_is_flagged_and_still_gated(
    phone, tmp_path, monkeypatch, statuses, limit_s, throttled, p50_ms, status
):
    monkeypatch.setattr(health, "_POLL_S", 0.05)
    phone.heat(*statuses)
    project = Project(
        tmp_path, phone, gates={"p50_ms": p50_ms}, accelerator="cpu", cool_down_s=limit_s
    )
    result = project.run()
    assert result.exit_code == status, result.output
    assert project.report["throttled"] == throttled
    assert ("was throttled" in result.output) == throttled


FAULTS = {  # name: (what runs in the runner's place, exit status, message)
    "adbd_killed": ("$run; kill -9 {adbd}; sleep 1", 3, "lost the connection"),
    "crash": ("$run; kill -SEGV $$", 3, "crashed on the phone, of signal 11"),
    "short_output": ("$run; truncate -s -4 outputs.bin", 3, "outputs are incomplete"),
    "short_result": ("$run; truncate -s -20 result.json", 3, "result is incomplete"),
    "zeroed_output": ("$run; shred -n 0 -xz outputs.bin", 1, "failed"),
}


@pytest.mark.parametrize(("script", "status", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_no_pass(phone, tmp_path, wrap_runner, script, status, message):
    wrap_runner(script.format(adbd=phone.adbd.pid))
    project = Project(tmp_path, phone, accelerator="cpu")
    result = project.run()
    assert result.exit_code == status, result.output
    assert message in result.output
    assert project.verdict == ("failed" if status == 1 else None)


def test_a_runner_that_hangs_is_stopped(phone, tmp_path, wrap_runner):
    wrap_runner("rm inputs.bin; mkfifo inputs.bin; exec $run")  # Opening it never returns.
    project = Project(tmp_path, phone, accelerator="cpu", timeout_s=1)
    result = project.run()
    assert result.exit_code == 3, result.output
    assert "did not finish in 1 s" in result.output


def test_an_earlier_runs_files_do_not_count(phone, tmp_path, wrap_runner):
    project = Project(tmp_path, phone, accelerator="cpu")
    wrap_runner('$run && cp -r "$PWD" ../earlier && cp result.json outputs.bin ..')
    assert project.run().exit_code == 0
    wrap_runner("true")
    result = project.run()
    assert result.exit_code == 3, result.output
    assert "left no result.json" in result.output
    assert project.verdict == "unfinished"


def test_a_rejected_model_fails_its_gate_and_names_the_source_node(phone, tmp_path):
    project = Project(tmp_path, phone, DATA_DEPENDENT, gates={"fallback_nodes": 0})
    result = project.run()
    assert result.exit_code == 1, result.output
    assert project.status_of("fallback_nodes") == "failed"
    placement = project.report["placement"]
    assert placement["evidence"] == "observed"
    assert "find" in [n["source"] for n in placement["nodes"] if n["reason"]]
    assert "refused the whole model" in result.output


def test_a_rejected_model_is_an_error_for_an_app_with_no_fallback(phone, tmp_path):
    result = Project(tmp_path, phone, DATA_DEPENDENT, accelerator="gpu").run()
    assert result.exit_code == 3, result.output
    assert "GPU delegate refused the model" in result.output


def test_a_job_waits_its_turn_and_a_killed_one_frees_the_phone(phone, tmp_path, wrap_runner):
    started, ended = (tmp_path / name for name in ("started", "ended"))
    note_start, note_end = (shlex.join(["touch", str(path)]) for path in (started, ended))
    hang = f"rm inputs.bin; mkfifo inputs.bin; {note_start}; $run >/dev/null 2>&1; {note_end}"
    wrap_runner(f"[ -e {started} ] && exec $run; trap '' HUP; {hang}")
    first, second = (Project(tmp_path / name, phone, accelerator="cpu") for name in "ab")
    with first.start() as holder:
        while not started.exists():
            assert holder.poll() is None, holder.stderr.read()
            time.sleep(0.05)
        with second.start() as waiter:
            assert any("Waiting for another job" in line for line in waiter.stderr)
            holder.kill()
            waiter.communicate()
    assert ended.exists()
    assert (waiter.returncode, first.verdict, second.verdict) == (0, None, "passed")


def test_qualify_runs_its_probes_on_the_phone_and_outlives_a_crash(phone, tmp_path, monkeypatch):
    only_probes(monkeypatch, "android", "Xor|Tanh|run time bias")
    Project(tmp_path, phone)
    words = ["qualify", "android", "--device", f"{tmp_path}/phone.yaml", "--out", f"{tmp_path}/q"]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0, result.output
    probes = json.loads((tmp_path / "q/qualify.json").read_text())["probes"]
    assert [x["observed_off"] for x in probes] == [[], [], ["BITWISE_XOR"], [], None]
