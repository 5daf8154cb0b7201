"""AdbRunner, through a real adb and adbd to the real C runner and GPU delegate."""

import hashlib
import os
import signal
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from edgeproof_runners.adb import AdbRunner, kit
from edgeproof_runners.adb.client import Phone
from edgeproof_runners.base import DeviceError
from tests.runners import tiny_tflite as tiny
from tests.runners.adb.fake_phone import REPLACING, old_litert


@pytest.fixture
def run(phone):
    def run(job, **settings):
        with AdbRunner(folder=str(phone.storage), **settings) as runner:
            return runner.run(job)

    return run


@pytest.mark.parametrize("name", ["whole", "part", "while", "dynamic_output"])
def test_outputs_and_placement(run, tiny_job, name):
    body, function, counts, rejected = tiny.MODELS[name]
    measurement = run(tiny_job(body, *({"x": x} for x in tiny.SAMPLES)))
    for outputs in (measurement.outputs, measurement.host_outputs):
        for x, results in zip(tiny.SAMPLES, outputs, strict=True):
            (actual,) = results.values()
            np.testing.assert_allclose(actual, function(x), rtol=1e-6, strict=True)
    delegation = measurement.delegation
    assert (delegation.total, delegation.accelerated, delegation.partitions) == counts
    assert [operator for operator, _ in delegation.rejections] == rejected


def test_ports_are_matched_by_name(run, tiny_job):
    names = ['z "q" \\', "é\n", "A"]

    def body(g):
        z, scalar, mask = g.input(names[0]), g.input(names[1], ()), g.input(names[2], dtype="bool")
        g.returns(
            g.op("SUB", z, scalar, name=f"{names[0]}out"),
            g.op("LOGICAL_NOT", mask, name=f"{names[1]}out", dtype="bool"),
        )

    sample = dict(zip(names, (tiny.X, np.array(2, np.float32), tiny.X > 0)))
    (outputs,) = run(tiny_job(body, sample)).outputs
    np.testing.assert_array_equal(outputs[f"{names[0]}out"], tiny.X - 2, strict=True)
    np.testing.assert_array_equal(outputs[f"{names[1]}out"], tiny.X <= 0, strict=True)


def test_a_sample_of_another_type_is_not_run_as_raw_bytes(run, tiny_job):
    with pytest.raises(DeviceError, match="but was given"):
        run(tiny_job(tiny.third, {"x": tiny.X.astype(np.int32)}), accelerator="cpu")


def test_fp16_computes_in_half_precision(run, tiny_job):
    (outputs,) = run(tiny_job(tiny.third, precision="fp16")).outputs
    assert 1e-5 < abs(outputs["y"] - abs(tiny.X) / 3).max() < 1e-3


def test_an_emulator_gives_no_latency(phone, run, tiny_job):
    with (phone.commands / "properties").open("a") as properties:
        properties.write("[ro.boot.qemu]: [1]\n")
    measurement = run(tiny_job(tiny.third, runs=3), accelerator="cpu")
    assert measurement.timings is None
    assert len(measurement.software_timings.total_ms) == 3


def test_a_missing_accelerator_is_no_reason_to_use_the_cpu(run, tiny_job, monkeypatch):
    whole = kit.get("arm64-v8a")
    monkeypatch.setattr(kit, "get", lambda *_: replace(whole, libraries=whole.libraries[:1]))
    with pytest.raises(DeviceError, match="cannot use the GPU"):
        run(tiny_job(tiny.third))


def test_the_version_that_the_app_ships_is_measured_and_recorded(run, tiny_job, wrap_runner):
    libraries = old_litert("2.1.6")
    kit.copy("arm64-v8a", libraries, "2.1.6")
    wrap_runner("exec $run")
    silent = run(tiny_job(tiny.third), version="2.1.6")
    assert silent.delegation is None
    assert "placement is predicted" in silent.warnings[0]

    # The Linux build holds back the line that Android's prints.
    wrap_runner(f"echo '{REPLACING.format(2, 4, 'LITERT_OPENGL', 3, 0)}'; exec $run")
    seen = run(tiny_job(tiny.partly_rejected), version="2.1.6")
    np.testing.assert_allclose(seen.outputs[0]["y"], -abs(tiny.X).clip(0, 1))
    delegation = seen.delegation
    assert (delegation.total, delegation.accelerated, delegation.partitions) == (4, 2, 1)
    assert (seen.state["litert"], seen.state["back_end"]) == ("2.1.6", "OpenGL")
    assert any("fell back to OpenGL" in warning for warning in seen.warnings)
    digest = hashlib.sha256((libraries / "libLiteRt.so").read_bytes()).hexdigest()
    assert seen.state["libraries_sha256"]["libLiteRt.so"] == digest


def test_uploads_are_reused_unless_damaged_and_runs_leave_nothing(phone, run, tiny_job):
    root = phone.storage / "edgeproof"
    run(tiny_job(tiny.third), accelerator="cpu")
    uploads = {file: file.stat().st_ino for file in (root / "uploads").iterdir()}
    job = tiny_job(tiny.third)
    (model,) = (file for file in uploads if file.read_bytes() == job.model.read_bytes())
    model.write_bytes(bytes(model.stat().st_size))
    abandoned = root / "runs/abandoned"
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))

    outputs = run(job, accelerator="cpu").outputs
    np.testing.assert_allclose(outputs[0]["y"], abs(tiny.X) / 3, rtol=1e-6)
    assert [file for file, inode in uploads.items() if file.stat().st_ino != inode] == [model]
    assert not list((root / "runs").iterdir())


def test_a_frozen_phone_times_out(phone):
    phone.adbd.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(DeviceError, match="may be frozen"):
            Phone(phone.serial).attempt("true", timeout_s=0.5)
    finally:
        phone.adbd.send_signal(signal.SIGCONT)


def test_an_address_is_connected_to_through_a_remote_server(phone, run, tiny_job, monkeypatch):
    subprocess.run(["adb", "disconnect"], check=True)
    monkeypatch.setenv("ADB_SERVER_SOCKET", "tcp:127.0.0.1:5038")  # To adb, this is remote.
    monkeypatch.setenv("ANDROID_SERIAL", phone.serial)
    assert run(tiny_job(tiny.third), accelerator="cpu").state["serial"] == phone.serial


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("ANDROID_SERIAL", "127.0.0.1:5999", "no phone has the serial 127.0.0.1:5999"),
        ("ADB_SERVER_SOCKET", "tcp:127.0.0.1:5999", "adb server cannot be reached"),
    ],
)
def test_a_refused_connection_is_an_error(run, tiny_job, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(DeviceError, match=message):
        run(tiny_job(tiny.third))


def test_a_timed_run_is_profiled_too(run, tiny_job):
    measurement = run(tiny_job(tiny.third, runs=2), accelerator="cpu")
    assert [name.split()[0] for name, _ in measurement.kernel_times] == ["Abs", "Multiply"]
