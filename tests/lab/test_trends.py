"""A lab over time and across its fleet: history, the overview, and whole runs compared."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from edgeproof import read_report
from edgeproof.lab.history.steps import find_steps
from edgeproof.lab.history.store import History, read_history
from edgeproof.report.storage import to_json
from tests.support.commands import edgeproof, save_model, stored, write
from tests.support.reports import table_rows

RELEASED = Path(__file__).parents[1] / "report/stored/report-1.json"
HEAVY = "a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) y = Conv<pads=[1,1,1,1]>(b, v)"


def test_a_heavier_model_is_a_step_in_the_history_and_fails_the_comparison(project):
    save_model("other")
    for name in ("net", "other"):
        write(f"models/{name}.yaml", f"model: ../{name}.onnx\ntargets: {{cuda: }}")
    edgeproof("run", "models", "--out", "before", "--history", "kept")
    save_model("net", HEAVY, {"w": (32, 3, 3, 3), "v": (3, 32, 3, 3)})
    edgeproof("run", "models", "--out", "after", "--history", "kept")

    said = edgeproof("history", "kept", "--out", "page.html")
    assert "4 reports of 2 jobs" in said
    assert ["net:" in line for line in said.splitlines() if "a step in" in line] == [True]
    assert Path("page.html").read_text().count("<svg role") >= 6

    worst = table_rows(edgeproof("compare", "before", "after", status=1))[1]
    assert (worst[0], worst[-1]) == ("net/cuda-cuda", "fail")
    edgeproof("compare", "after", "after")
    links = Path("after/overview.html").read_text()
    assert 'href="net/cuda-cuda/report.html"' in links

    Path("models/other.yaml").unlink()
    shutil.copytree("after", "later")
    edgeproof("run", "models", "--out", "later")
    assert "the job has gone" in edgeproof("compare", "after", "later", status=1)


def test_a_released_report_appears_and_a_stray_file_is_named(project):
    write("kept/old/report.json", RELEASED.read_text(encoding="utf-8"))
    write("kept/notes.json", "{}")
    said = edgeproof("history", "kept")
    assert "1 report of 1 job" in said
    assert "notes.json" in said
    write("mine.html", "<p>Mine")
    assert "not written by edgeproof" in edgeproof(
        "history", "kept", "--out", "mine.html", status=2
    )


def test_jobs_add_at_once_and_each_file_is_a_report(tmp_path):
    report = read_report(RELEASED)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: History(tmp_path).add(report), range(8)))
    points, unread = read_history(tmp_path)
    assert (len(points), unread) == (8, [])
    assert read_report(next(tmp_path.rglob("*.json"))).checks == report.checks


def test_a_change_of_the_devices_software_is_marked(project):
    report = read_report(RELEASED)
    for day, driver in enumerate(("r35", "r35", "r36"), 1):
        created = f"2026-03-0{day}T00:00:00+00:00"
        History(project / "kept").add(replace(report, created=created, state={"l4t": driver}))
    assert "2026-03-03 00:00" in (said := edgeproof("history", "kept"))
    assert "l4t r35 → r36" in said


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        ([10, 11, 10, 20, 21, 20], [3]),
        ([10, 11, 10, 20, 10, 11], []),
        ([10, 13, 8, 12, 9, 13, 8], []),
        ([20, 20, 20, 10, 10, 10, 20, 20], [3, 6]),
    ],
)
def test_a_step_is_a_level_that_stays(values, steps):
    assert [step.index for step in find_steps(values, 1.15, noisy=True)] == steps


def test_three_times_the_power_fails_the_comparison(project):
    report = read_report(RELEASED)
    for name, watts in (("base", 12.5), ("new", 37.5)):
        own = replace(report, checks=(), state={"power_w": watts})
        Path(f"{name}.json").write_bytes(to_json(own))
    rows = table_rows(edgeproof("compare", "base.json", "new.json", status=1))
    assert {row[0] for row in rows if row[-1] == "fail"} == {"power", "energy"}


def test_power_and_a_sustained_run_are_gated_on_the_board_alone(project, jetson):
    gates = "{power_w: 10, energy_mj: 1e6, sustained_p50_ms: 1e4}"
    write(
        "job.yaml",
        f"model: net.onnx\ntargets: {{dla: {{sustain_s: 0.2, runs: 5, gates: {gates}}}}}",
    )

    def statuses():
        checks = stored("out")["checks"]
        return {c["gate"]: c["status"] for c in checks if c["kind"] == "latency"}

    edgeproof("dla", "job.yaml", "--out", "out")
    assert set(statuses().values()) == {"not checked"}
    edgeproof("dla", "job.yaml", "--device", jetson.device_file(), "--out", "out", status=1)
    assert statuses() == {"power_w": "failed", "energy_mj": "passed", "sustained_p50_ms": "passed"}
    assert {stretch["temperature_c"] for stretch in stored("out")["sustained"]} == {54}
    assert "Sustained run" in Path("out/report.html").read_text()


def test_a_gate_on_a_sustained_run_needs_one(project):
    write("job.yaml", "model: net.onnx\ntargets: {dla: {gates: {sustained_p50_ms: 5}}}")
    assert "needs sustain_s" in edgeproof("dla", "job.yaml", status=2)


def test_one_model_is_compared_on_two_devices(project):
    flags = ["--target", "dla", "--device", "orin-jp6", "--device", "agx-orin", "--on", "host"]
    assert "New: net.onnx on agx-orin" in edgeproof("compare", "net.onnx", *flags)
    assert [stored(f"out/compare/{side}")["device"] for side in ("base", "new")] == flags[3:6:2]
    edgeproof("compare", "net.onnx", status=2)
