"""What the cuda and dla targets share: the runners, and what they say of placement."""

from dataclasses import replace

from edgeproof.contract import Artifact, PlacedNode, Placement
from edgeproof.errors import Finding, Refusal
from edgeproof.graph.ir import Graph
from edgeproof.profile.base import Place
from edgeproof.targets.tensorrt.parser.rules import is_plugin
from edgeproof.targets.tensorrt.settings import DlaSettings, TensorRtSettings
from edgeproof_runners.base import DeviceError, Job, Measurement, Runner, Wrapper
from edgeproof_runners.nvidia.model import ModelRejected
from edgeproof_runners.nvidia.recipe import Options, planned_ports


def runner(settings: TensorRtSettings, place: Place) -> Runner:
    if place == "device":
        return _Refusing(_device_runner(settings))
    from edgeproof.targets.tensorrt.int8.simulate import Int8Simulation
    from edgeproof.targets.tensorrt.simulate import HalfSimulation
    from edgeproof_runners.nvidia.onnx_runtime import OnnxRuntimeRunner

    timed, typed = place == "host-cpu", settings.tensorrt.typed_graph
    return Int8Simulation(HalfSimulation(OnnxRuntimeRunner(timed=timed), typed=typed, timed=timed))


def layer_times(artifact: Artifact, measurement: Measurement) -> dict[str, float]:
    return dict(measurement.timings.layers_ms) if measurement.timings else {}


def observe(artifact: Artifact, measurement: Measurement) -> Placement:
    predicted, seen = artifact.placement, measurement.delegation
    if seen is None:
        return predicted
    names, reasons = seen.accelerated_nodes, dict(seen.rejections)

    def observed(node: PlacedNode) -> PlacedNode:
        if names is not None and node.name in names:
            return replace(node, accelerated=True, reason="", remedy="")
        reason = reasons.get(node.name) or node.reason or "the runtime gave no reason"
        return replace(node, accelerated=False, reason=reason)

    nodes = () if names is None else tuple(map(observed, predicted.nodes))
    fallback = seen.total - seen.accelerated
    return Placement("observed", predicted.accelerator, nodes, fallback, seen.partitions)


def as_built(artifact: Artifact, graph: Graph, settings: TensorRtSettings) -> Artifact:
    """With the ports that the profile's TensorRT would give its engine."""
    plugin = next(filter(is_plugin, graph.every_node()), None)
    why = (
        f'only the device has the plugin for {plugin.origin.op} "{plugin.origin.name}"'
        if plugin
        else ""
    )
    ports = planned_ports(artifact.path, settings.precision, build_options(settings))
    return replace(artifact, engine_ports=ports, needs_device=why)


def build_options(settings: TensorRtSettings) -> Options:
    engine, tensorrt = settings.engine, settings.tensorrt
    return Options(
        typed=tensorrt.typed_graph,
        gpu=tensorrt.gpu,
        version=tensorrt.release,
        power_mode=settings.power_mode,
        dla_core=engine.dla_core if isinstance(settings, DlaSettings) else None,
        **engine.model_dump(exclude={"dla_core"}),
    )


def _device_runner(settings: TensorRtSettings) -> Runner:
    from edgeproof_runners.nvidia.jetson import JetsonRunner
    from edgeproof_runners.nvidia.local import LocalRunner
    from edgeproof_runners.nvidia.ssh import Address

    engine, tensorrt, ssh = settings.engine, settings.tensorrt, settings.ssh
    dla, options = isinstance(settings, DlaSettings), build_options(settings)
    last_core = max(engine.dla_core, int(engine.both_dla_cores))
    if dla and last_core >= tensorrt.dla_cores:
        raise DeviceError(
            f'the device "{settings.name}" has {tensorrt.dla_cores} DLA cores, '
            f"so it has no core {last_core}"
        )
    if ssh is None:
        return LocalRunner(options, tensorrt.runtime)
    return JetsonRunner(Address(**ssh.model_dump(exclude={"trtexec"})), ssh.trtexec, options)


class _Refusing(Wrapper):
    """A node that TensorRT's parser rejects is a fault of the model, and not of the device."""

    def run(self, job: Job) -> Measurement:
        try:
            return self.inner.run(job)
        except ModelRejected as error:
            raise Refusal(
                Finding(node, operator, f"TensorRT rejects it: {reason}")
                for node, operator, reason in error.nodes
            ) from None
