import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from edgeproof.lab import rounds
from edgeproof_runners.base import Timings
from edgeproof_runners.nvidia.onnx_runtime import OnnxRuntimeRunner
from tests.support.commands import NET, edgeproof, save_model, stored, write
from tests.support.reports import table_rows

pytestmark = pytest.mark.usefixtures("project")

ON_CPU = ("--target", "cuda", "--on", "host-cpu")


def compare(*words, status=0):
    said = edgeproof("compare", *words, status=status)
    header, *rows = table_rows(said)
    assert header == ["Scenario", "Base", "New", "Change", "Status"]
    return {row[0]: row[-1] for row in rows}, said


@pytest.fixture
def clock(monkeypatch):
    """The runs are real, but their times are set here, on a device that heats up all the while."""
    run, state = OnnxRuntimeRunner.run, {"base": 10, "new": 10, "order": []}

    def timed(runner, job):
        side = job.model.parts[2]
        state["order"].append(side)
        time = state[side] * 1.03 ** len(state["order"])
        return replace(run(runner, job), timings=Timings((time,) * job.runs))

    monkeypatch.setattr(OnnxRuntimeRunner, "run", timed)
    return state


@pytest.mark.parametrize(
    ("new_ms", "flags", "verdict", "status"),
    [
        (10, (), "pass", 0),
        (12, (), "warn", 0),
        (15, (), "fail", 1),
        (7, (), "better", 0),
        (15, ("--warn", 60, "--fail", 80), "pass", 0),
    ],
)
def test_two_models_run_in_alternating_rounds(clock, new_ms, flags, verdict, status):
    clock["new"] = new_ms
    rows, _ = compare("net.onnx", "net.onnx", *ON_CPU, *flags, "--strict", status=status)
    assert rows["latency p50"] == verdict
    assert clock["order"][-20:] == ["base", "new", "new", "base"] * 5
    assert stored("out/compare/base")["verdict"] == stored("out/compare/new")["verdict"] == "passed"


def test_accuracy_size_and_gates_are_compared_worst_first(clock):
    save_model("big", f"{NET} y1 = MatMul(y, m)", {"w": (3, 3, 3, 3), "m": (20, 50)})
    write("base.yaml", "model: net.onnx\ntargets: {cuda: {precision: fp32}}")
    write("new.yaml", "model: big.onnx\ntargets: {cuda: {gates: {psnr: 200}}}")
    rows, _ = compare("base.yaml", "new.yaml", "--on", "host-cpu", status=1)
    assert rows["size"] == rows["gate psnr of y"] == "fail"
    assert rows["relative_l2 of y"] == "warn"
    order = ["fail", "warn", "not checked", "pass"]
    assert list(rows.values()) == sorted(rows.values(), key=order.index)


def test_with_no_real_latency_only_a_strict_comparison_fails():
    rows, _ = compare("net.onnx", "net.onnx", "--target", "cuda")
    assert rows["latency p50"] == "not checked"
    compare("net.onnx", "net.onnx", "--target", "cuda", "--strict", status=1)


def test_both_sides_share_one_board_and_engines_can_be_given(jetson, monkeypatch):
    monkeypatch.setattr(rounds, "ROUNDS", 1)
    monkeypatch.setattr(rounds, "MOST_SETS", 1)
    flags = ("--target", "cuda", "--device", jetson.device_file(), "--warn", 1e9, "--fail", 1e9)
    edgeproof("cuda", "net.onnx", *flags[2:4], "--out", "built")
    rows, said = compare("net.onnx", "built/model.engine", *flags)
    assert rows["relative_l2 of y"] == rows["size"] == "pass"
    assert "trtexec" in said


@pytest.mark.parametrize(("base", "accuracy"), [("net.onnx", "pass"), ("a.tflite", None)])
def test_a_ready_tflite_file_is_compared_with_a_source_or_another_file(base, accuracy):
    edgeproof("android", "net.onnx", "--convert-only", "--out", "o")
    for name in ("a.tflite", "b.tflite"):
        shutil.copy("o/model.tflite", name)
    rows, _ = compare(base, "b.tflite", "--on", "host-cpu", "--warn", 1e9, "--fail", 1e9)
    assert rows.get("relative_l2 of y") == accuracy
    assert rows["size"] == rows["latency p50"] == rows["peak memory"] == "pass"


def saved(name, **changes):
    if not Path("o").exists():
        edgeproof("cuda", "net.onnx", "--on", "host-cpu", "--out", "o")
    report = stored("o") | {"peak_memory_bytes": 100_000_000}
    report["latency"]["samples_ms"] = [10 + i % 3 for i in range(100)]
    for key, change in changes.items():
        report[key] = report[key] | change if isinstance(change, dict) else change
    write(name, json.dumps(report))
    return name


@pytest.mark.parametrize(
    ("changes", "scenario", "verdict"),
    [
        ({}, "latency p50", "pass"),
        ({"latency": {"samples_ms": [16] * 50}}, "latency p50", "fail"),
        ({"latency": {"samples_ms": [16] * 3}}, "latency p50", "not checked"),
        ({"placement": {"fallback_nodes": 1}}, "fallback nodes (predicted)", "fail"),
        ({"placement": {"partitions": 2}}, "partitions (predicted)", "warn"),
        ({"peak_memory_bytes": 120_000_000}, "peak memory", "warn"),
        ({"peak_memory_bytes": 200_000_000}, "peak memory", "fail"),
        ({"accuracy": []}, "accuracy", "not checked"),
    ],
)
def test_saved_reports_are_compared(changes, scenario, verdict):
    rows, said = compare(saved("a.json"), saved("b.json", **changes), status=verdict == "fail")
    assert rows[scenario] == verdict
    assert "differs" not in said


def test_saved_reports_say_when_their_devices_or_versions_differ():
    changes = {"device": "rack-2", "versions": {"onnx": "0.9"}, "state": {"host": "Other"}}
    _, said = compare(saved("a.json"), saved("b.json", **changes))
    for phrase in (
        "device differs: cuda against rack-2",
        "version of onnx differs",
        "host differs",
    ):
        assert phrase in said


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("net.onnx net.onnx", "Add --target"),
        ("net.onnx gone.onnx --target dla", "gone.onnx: there is no such file"),
        ("net.onnx a.json", "only with another"),
        ("a.json a.json", "not a whole report"),
        ("a.yaml b.yaml", "must run on one"),
        ("net.onnx a.tflite", "not a .tflite file"),
        ("a.tflite a.tflite --target dla", "takes an engine"),
    ],
)
def test_what_cannot_be_compared_is_exit_2(words, message):
    write("a.json", "[]")
    write("a.tflite", "no model in here")
    write("a.yaml", "model: net.onnx\ntargets: {dla: {device: agx-orin}}")
    write("b.yaml", "model: net.onnx\ntargets: {dla: {device: orin-nx}}")
    assert message in edgeproof("compare", *words.split(), status=2)
