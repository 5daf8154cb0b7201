from pathlib import Path

import pytest

from tests.support.commands import edgeproof, write


@pytest.mark.parametrize("target", ["android", "dla", "cuda"])
def test_debug_writes_each_stage_with_its_source_nodes(project, target):
    edgeproof(target, "net.onnx", "--convert-only", "--out", "out", "--debug")
    stages = sorted(Path("out/debug").iterdir())
    assert len(stages) > 2
    assert stages[-1].name.endswith("written.graph.txt")
    assert all("# Conv" in stage.read_text() for stage in stages)
    edgeproof(target, "net.onnx", "--convert-only", "--out", "out")
    assert not list(Path("out").glob("debug/*"))


def test_run_passes_debug_to_its_jobs(project):
    write("net.yaml", "model: net.onnx\ntargets: {cuda: {}}")
    edgeproof("run", "net.yaml", "--convert-only", "--debug")
    assert list(Path("out").glob("net/*/debug/*.graph.txt"))
