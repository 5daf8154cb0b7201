"""Converting a tiny model for Android, and holding the file to its source."""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from edgeproof.contract import Request
from edgeproof.graph.ports import encoded, omitted
from edgeproof.profile.device import Device
from edgeproof.profile.model import Deployment
from edgeproof.targets.litert import android
from edgeproof_runners.base import Job
from tests.support.models import assert_same, prepared, run_ort

TOLERANCE = {"fp32": 1e-4, "fp16": 2e-2}


class Converted:
    """With `sampled`, the conversion sees the feeds. `keys` are those of the target's section."""

    def __init__(
        self,
        model,
        feeds,
        folder,
        *,
        precision="fp32",
        litert=None,
        sampled=False,
        keys=None,
        **profile,
    ):
        self.model, self.feeds, self.precision = model, feeds, precision
        self.deployment = Deployment(precision=precision, **keys or {})
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        graph, profile = prepared(model, feeds, self.folder, **profile)
        device = Device(targets=["android"], litert=litert or {})
        samples = [encoded(feeds, graph.input_ports)] if sampled else None
        request = Request(profile, self.deployment, device, samples)
        self.artifact = android.convert(graph, request, self.folder)
        self.operators = Counter(node.operator for node in self.artifact.placement.nodes)

    def run(self, runner):
        """The outputs in the source's form, and the placement that the runtime reported."""
        sample = encoded(self.feeds, self.artifact.inputs)
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        job = Job(self.artifact.path, [sample], scratch, self.precision)
        measured = runner.run(replace(job, accumulate=self.deployment.accumulate))
        outputs = self._decoded(measured.outputs[0])
        if measured.host_outputs:
            self.on_cpu = self._decoded(measured.host_outputs[0])
        return outputs, android.observe(self.artifact, measured)

    def _decoded(self, outputs):
        outputs = outputs | omitted(self.artifact.outputs)
        return {port.name: port.decode(outputs[port.name]) for port in self.artifact.outputs}

    def check(self, gpu_runner):
        """Wholly on the delegate, as predicted, and right both there and on the CPU."""
        outputs, placement = self.run(gpu_runner)
        expected = run_ort(self.model, self.feeds)
        assert [node for node in placement.nodes if not node.accelerated] == []
        assert (placement.fallback_nodes, self.artifact.placement.fallback_nodes) == (0, 0)
        assert_same(self.on_cpu, expected, TOLERANCE[self.precision])
        assert_same(outputs, expected, TOLERANCE[self.precision])
        return self
