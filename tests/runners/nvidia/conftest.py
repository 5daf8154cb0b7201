import tempfile
from pathlib import Path

import onnx
import pytest

from edgeproof_runners.base import Job
from edgeproof_runners.nvidia.model import Hints
from tests.support.commands import project  # noqa: F401
from tests.support.models import tiny_model
from tests.support.nvidia.board import jetson, sshd  # noqa: F401


@pytest.fixture
def onnx_job(tmp_path):
    """Makes a Job of a tiny model, whose nodes are named after their results."""

    def make(body, *, hints=None, batch=False, cache=None, job=None, **parts):
        model, feeds = tiny_model(body, opset=17, **parts)
        for node in model.graph.node:
            node.name = f"/{node.output[0]}"
        for port in model.graph.input if batch else ():
            port.type.tensor_type.shape.dim[0].dim_param = "batch"
        path = Path(tempfile.mkdtemp(dir=tmp_path), "model.onnx")
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        Hints(**hints or {}).append_to(path)
        if cache:
            path.with_name("calibration.cache").write_text(cache)
        scratch = Path(tempfile.mkdtemp(dir=tmp_path))
        return Job(path, **{"samples": [feeds], "scratch": scratch} | (job or {}))

    return make
