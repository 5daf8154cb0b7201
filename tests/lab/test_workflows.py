"""The example workflows in examples/ci."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.commands import write
from tests.support.components import require
from tests.support.reports import table_rows

ROOT = Path(__file__).parents[2]
GITHUB = ROOT / "examples/ci/github.yml"


def test_actionlint_accepts_the_github_workflow():
    program = shutil.which("actionlint", path=f"{ROOT}/.tools/actionlint/bin:{os.environ['PATH']}")
    require(program, "no actionlint: run `make test-tools`")
    result = subprocess.run([program, GITHUB], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


def test_the_github_steps_put_both_tables_in_the_job_summary(project):
    for folder in ("models", "base/models"):
        write(f"{folder}/net.yaml", f"model: {project}/net.onnx\ntargets: {{cuda: }}")
    jobs = YAML(typ="safe").load(GITHUB)["jobs"]
    variables = {"GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}
    variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def statuses(job):
        scripts = [step["run"] for step in jobs[job]["steps"] if "run" in step]
        shell = ["bash", "-eo", "pipefail", "-c"]
        return [subprocess.call([*shell, script], env=os.environ | variables) for script in scripts]

    assert statuses("list") == [0]
    (job,) = json.loads(Path("output").read_text().removeprefix("matrix="))["include"]
    for name, expression in jobs["prove"]["env"].items():
        variables[name] = job[expression.strip("${ }").removeprefix("matrix.")]
    assert statuses("prove") == [0, 1]  # With no device, the strict comparison has no latency.
    cells = [row[0] for row in table_rows(Path("summary").read_text())]
    assert cells[:4] == ["Job", "net/cuda-cuda", "Scenario", "latency p50"]
    assert statuses("lab") == statuses("lab") == [0, 0]  # The second has a run to compare with.
    assert "net/cuda-cuda" in Path("summary").read_text().rpartition("Base: kept/out")[2]
    assert Path("history.html").exists()
