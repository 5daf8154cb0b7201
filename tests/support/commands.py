"""A user's folder with a small model in it, and the command line run there."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from edgeproof.cli import main
from tests.support.models import tiny_model

NET = "c = Conv<pads=[1,1,1,1]>(x, w) y = Relu(c)"
PROGRAM = [sys.executable, "-m", "edgeproof"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder, which holds net.onnx and its sample net.npz."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    save_model("net")
    return folder


def save_model(name, body=NET, weights=None, **inputs):
    model, feeds = tiny_model(
        body, weights=weights or {"w": (3, 3, 3, 3)}, **inputs or {"x": (1, 3, 16, 20)}
    )
    model = onnx.shape_inference.infer_shapes(model)
    onnx.save(model, f"{name}.onnx")
    np.savez(f"{name}.npz", **feeds)
    return model


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def edgeproof(*words, status=0):
    """Run a command in this process, and return all that it printed."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "--debug" in words or "Traceback" not in result.output
    return result.output


def start(*words, **options):
    """Run a command as a shell runs a job: in a process group of its own."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*PROGRAM, *words], start_new_session=True, **output | options)


def stored(folder):
    return json.loads((Path(folder) / "report.json").read_bytes())


def listing(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in lists for child in file.read_text().split()]
    return [process for child in children for process in (child, *descendants(child))]
