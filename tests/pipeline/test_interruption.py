"""Ctrl-C, kill -9 or a full disk, at any moment."""

import hashlib
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from edgeproof.api import execute, plan_job
from edgeproof.interrupts import interruptible
from edgeproof.pipeline.cache import ConversionCache
from edgeproof.pipeline.plan import Options
from tests.support.commands import descendants, edgeproof, listing, start, stored, write
from tests.support.nvidia.board import is_running, wait_for

pytestmark = pytest.mark.usefixtures("project")

WHOLE = ["junit.xml", "model.onnx", "report.html", "report.json"]


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("how", "statuses"), [("SIGKILL", {-9}), ("SIGINT", {130}), ("ENOSPC", {0, 2})]
)
def test_a_stop_at_any_step_leaves_whole_results_or_none(how, statuses):
    source = digest("net.onnx")
    edgeproof("cuda", "net.onnx", "--precision", "fp32", "--out", "earlier")
    edgeproof("cuda", "net.onnx", "--convert-only", "--out", "clean")
    script = Path(__file__).with_name("stop_at_each_step.py")
    said = subprocess.check_output([sys.executable, script, how], text=True)
    tries = [tuple(map(int, line.split())) for line in said.splitlines()]
    assert {status for _, status in tries} <= statuses
    verdicts = []
    for step, _ in tries:
        out, cache = Path(f"tries/{step}/out"), ConversionCache(Path(f"tries/{step}/cache"))
        is_set_aside = how == "ENOSPC" and not (out / "report.json").exists()
        verdicts.append("unfinished" if is_set_aside else stored(out)["verdict"])
        assert digest(out / "model.onnx") in map(digest, ("earlier/model.onnx", "clean/model.onnx"))
        if verdicts[-1] != "unfinished":
            assert stored(out)["converted"][0]["sha256"] == digest(out / "model.onnx")
        if verdicts[-1] != "passed" and (out / "junit.xml").exists():
            assert "fp32" not in (out / "junit.xml").read_text()
        execute(plan_job(Path("net.onnx"), "cuda", Options(out=out, convert_only=True)), cache)
        assert (listing(out), digest(out / "model.onnx")) == (WHOLE, digest("clean/model.onnx"))
    # The earlier verdict goes in the first few steps, and never comes back.
    assert verdicts == sorted(verdicts, key=["passed", "unfinished", "not checked"].index)
    assert verdicts.count("unfinished") > 2 * verdicts.count("passed")
    assert how == "SIGKILL" or "passed" not in verdicts[1:]  # The first takes the lock.
    assert digest("net.onnx") == source


def runtime_has_started(pid):
    with suppress(OSError):
        return any(
            b"host.server" in Path(f"/proc/{p}/cmdline").read_bytes() for p in descendants(pid)
        )


@pytest.mark.parametrize(
    ("command", "number"),
    [
        ("android", signal.SIGINT),
        ("android", signal.SIGKILL),
        ("run", signal.SIGTERM),
        ("run", signal.SIGKILL),
    ],
)
def test_a_signal_leaves_no_process_and_no_verdict(command, number):
    folder = "out/net/android-android"
    write("net.yaml", "model: net.onnx\ntargets: {android: {runs: 1000000}}")
    edgeproof("android", "net.yaml", "--convert-only")
    with start(command, "net.yaml", "--on", "host-cpu") as process:
        try:
            wait_for(lambda: runtime_has_started(process.pid), 120)
            children = descendants(process.pid)
        finally:
            os.killpg(process.pid, number)
        said = process.stdout.read()
    wait_for(lambda: not any(map(is_running, children)))
    assert "Traceback" not in said
    assert process.returncode == (-9 if number == signal.SIGKILL else 130)
    assert stored(folder)["verdict"] == "unfinished"
    edgeproof("android", "net.yaml", "--convert-only")


def test_a_second_signal_does_not_cut_the_clean_up():
    cleaned = False
    with pytest.raises(KeyboardInterrupt), interruptible():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleaned = True
    assert cleaned


def test_an_error_that_a_signal_caused_is_an_interruption():
    with pytest.raises(KeyboardInterrupt), interruptible():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        raise ImportError
