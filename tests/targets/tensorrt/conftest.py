import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgeproof
from edgeproof_runners.nvidia.model import Model
from tests.support.models import run_ort


@dataclass
class Converted:
    report: edgeproof.Report
    path: Path

    @property
    def proto(self):
        return onnx.load(self.path)

    @property
    def operators(self):
        return [node.op_type for node in self.proto.graph.node]

    @property
    def hints(self):
        return Model.read(self.path).hints

    def run(self, feeds):
        typed = {port.name: port.encode(feeds[port.name]) for port in self.report.inputs}
        return run_ort(self.proto, typed)


@pytest.fixture
def convert(tmp_path):
    """`edgeproof cuda --convert-only`, or with `check` the run on this host as well."""

    def run(model, feeds, precision="fp32", device="cuda", *, check=False, target=None, **profile):
        onnx.save(model, tmp_path / "source.onnx")
        profile |= {"model": "source.onnx", "targets": {"cuda": target or {}}}
        if feeds:
            np.savez(tmp_path / "sample.npz", **feeds)
            profile["samples"] = "sample.npz"
        (path := tmp_path / "profile.yaml").write_text(json.dumps(profile))
        out = tmp_path / "out"
        flags = {"precision": precision, "device": device, "on": "host", "convert_only": not check}
        return Converted(edgeproof.run(path, "cuda", out=out, **flags), out / "model.onnx")

    return run
