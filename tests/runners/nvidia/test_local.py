"""The local runner, on stand-ins that take only what the real bindings take."""

import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edgeproof_runners.base import DeviceError
from edgeproof_runners.nvidia import conditions, cuda_graph
from edgeproof_runners.nvidia.local import measure
from edgeproof_runners.nvidia.model import ModelRejected
from edgeproof_runners.nvidia.recipe import Options
from tests.support import commands
from tests.support.nvidia import gpu
from tests.support.nvidia.board import is_running, wait_for, write_tools
from tests.support.nvidia.jobs import CONV, SPLIT, again, assert_right, cache_of

WEAKLY_TYPED = pytest.mark.parametrize("trt", ["8.6", "10.3"], indirect=True)
ONE_VERSION = pytest.mark.parametrize("trt", ["10.3"], indirect=True)


@pytest.fixture(params=gpu.VERSIONS)
def trt(request, monkeypatch):
    with gpu.imported(monkeypatch, request.param) as (module, cuda):
        yield module
        assert not cuda._memory and not cuda._contexts, "everything is freed, however a job ends"


def run(trt, job, **options):
    return measure(job, Options(**{"typed": trt._MAJOR >= 11} | options), "tensorrt")


def test_every_sample_is_run_and_the_first_is_timed(trt, onnx_job):
    job = onnx_job(**CONV, job={"warmup": 2, "runs": 3})
    job.samples.append({"x": -job.samples[0]["x"]})
    result = run(trt, job, workspace_mib=3)
    assert_right(job, result)
    assert result.timings.compute_ms == (0.25,) * 3 and len(result.timings.total_ms) == 3
    assert result.timings.layers_ms["/c"] == pytest.approx(0.125)
    assert result.delegation.accelerated_nodes == {"/c", "/y"}
    assert result.peak_memory_bytes > 4096 + result.files[0].stat().st_size
    ((_, config),) = trt._builds
    assert config._flags == set(), "fp32 has neither TF32 nor FP16"
    assert config._workspace == 3 << 20


def test_samples_of_any_size_in_the_range_run(trt, onnx_job):
    shapes = {"x": [[1, 3], [2, 3], [4, 3]]}
    samples = [{"x": np.full((rows, 3), rows, np.float32)} for rows in (2, 4, 1)]
    job = onnx_job("y = Neg(x)", x=(2, 3), batch=True, hints={"shapes": shapes})
    assert_right(job := replace(job, samples=samples), run(trt, job))
    with pytest.raises(DeviceError, match=r'take the shape \[5, 3\] for "x"'):
        run(trt, again(job, samples=[{"x": np.ones((5, 3), np.float32)}]))


@ONE_VERSION
def test_each_batch_size_and_both_cores_are_timed(trt, onnx_job):
    hints = {"shapes": {"x": [[1, 3], [2, 3], [20, 3]]}}
    job = onnx_job("y = Relu(x)", x=(2, 3), batch=True, hints=hints, job={"runs": 2})
    others = run(trt, job, dla_core=1, both_dla_cores=True).other_timings
    assert list(others) == [*(f"batch {n}" for n in (1, 2, 4, 8, 16, 20)), conditions.BOTH_CORES]
    assert {timings.compute_ms for timings in others.values()} == {(0.25, 0.25)}


@ONE_VERSION
@pytest.mark.parametrize("capturable", [True, False])
def test_a_cuda_graph_is_what_is_timed(trt, onnx_job, monkeypatch, capturable):
    """The calls are those of TrtCudaGraph in TensorRT's sampleDevice.h, in the driver's API."""
    work, freed = [], []

    def queue(stream):
        return trt.driver.Stream._by_handle[stream.value]._queue

    def end(stream, graph):
        work[:], queue(stream)[:] = queue(stream), []
        return 0 if capturable else 901  # CUDA_ERROR_STREAM_CAPTURE_INVALIDATED

    driver = SimpleNamespace(
        cuStreamBeginCapture_v2=lambda stream, mode: len(queue(stream)),
        cuStreamEndCapture=end,
        cuGraphInstantiateWithFlags=lambda ready, graph, flags: 0,
        cuGraphLaunch=lambda ready, stream: queue(stream).extend(work * 2),
        cuGraphDestroy=freed.append,
        cuGraphExecDestroy=freed.append,
    )
    monkeypatch.setattr(cuda_graph, "_driver", lambda: driver)
    result = run(trt, onnx_job(**CONV, job={"runs": 2}), cuda_graph=True)
    expected = ((0.5, 0.5), (), 2) if capturable else ((0.25, 0.25), (conditions.NO_GRAPH,), 0)
    assert (result.timings.compute_ms, result.warnings, len(freed)) == expected


def test_an_output_whose_size_depends_on_the_data_comes_back_whole(trt, onnx_job):
    samples = [{"x": np.float32(x)} for x in ([0, 1, 0], [1, 1, 1], [0, 0, 0])]
    job = onnx_job("y = NonZero(x)", x=(3,), job={"samples": samples})
    assert_right(job, run(trt, job))


def test_64_bit_integers_pass_through_every_version(trt, onnx_job):
    job = onnx_job("y = Add(x, x)", x=np.int64([1, -7]))
    assert_right(job, run(trt, job))


@WEAKLY_TYPED
def test_fp16_is_a_flag_that_spares_the_guarded_layers(trt, onnx_job):
    run(trt, onnx_job(**SPLIT, hints={"fp32_nodes": ["/s"]}, job={"precision": "fp16"}))
    ((network, config),) = trt._builds
    assert config._flags == {"FP16", "OBEY_PRECISION_CONSTRAINTS"}
    assert [layer.name for layer in network._layers if "precision" in vars(layer)] == ["/s"]


@WEAKLY_TYPED
def test_an_island_is_kept_off_the_dla(trt, onnx_job):
    run(trt, onnx_job(**SPLIT, hints={"gpu_nodes": ["/y"]}), dla_core=0)
    ((network, _),) = trt._builds
    assert [x.name for x in network._layers if vars(x).get("_device") == "GPU"] == ["/y"]


@WEAKLY_TYPED
def test_int8_reads_the_cache_under_this_versions_number(trt, onnx_job):
    run(trt, onnx_job(**CONV, cache=cache_of(x=0.25, y=0.5), job={"precision": "int8"}))
    ((_, config),) = trt._builds
    assert (config._flags, config._scales) == ({"FP16", "INT8"}, {"x": 0.25, "y": 0.5})
    with pytest.raises(DeviceError, match="would invent its scales"):
        run(trt, onnx_job(**CONV, job={"precision": "int8"}))


@ONE_VERSION
def test_version_10_is_told_to_keep_a_typed_graphs_types(trt, onnx_job):
    run(trt, onnx_job(**CONV, job={"precision": "fp16"}), typed=True)
    ((network, config),) = trt._builds
    assert (network._flags, config._flags) == ({"STRONGLY_TYPED"}, set())


@pytest.mark.parametrize(("trt", "typed"), [("8.6", True), ("11.4", False)], indirect=["trt"])
def test_a_graph_for_another_version_is_not_built_at_the_wrong_precision(trt, typed, onnx_job):
    with pytest.raises(DeviceError, match=f'version: "{trt._MAJOR}.{trt._MINOR}"'):
        run(trt, onnx_job(**CONV, job={"precision": "fp16"}), typed=typed)


def test_placement_on_the_dla_is_read_back(trt, onnx_job):
    seen = run(trt, onnx_job(**SPLIT), dla_core=1).delegation
    assert (seen.accelerated_nodes, seen.partitions) == ({"/c", "/y"}, 2)
    assert seen.rejections == (("/s", "Unary operation is not supported on DLA"),)
    with pytest.raises(DeviceError, match="GPU fallback is not enabled"):
        run(trt, onnx_job(**SPLIT), dla_core=1, gpu_fallback=False)
    with pytest.raises(DeviceError, match="core 2 was asked for"):
        run(trt, onnx_job(**SPLIT), dla_core=2)


@WEAKLY_TYPED
def test_native_formats_are_packed_and_unpacked(trt, onnx_job):
    job = onnx_job(**CONV, cache=cache_of(x=0.03, y=0.1), job={"precision": "int8"})
    result = run(trt, job, dla_core=0, gpu_fallback=False, input_format="int8:dla_hwc4")
    assert_right(job, result, tolerance=0.03)
    engine = trt._builds[0][0]._engine
    assert [tensor.layout for tensor in engine.inputs + engine.outputs] == ["dla_hwc4", "chw32"]


def test_a_node_that_the_parser_rejects_has_its_sources_name(trt, onnx_job):
    job = onnx_job("r = Relu(x) y = Det(r)", x=(2, 2), hints={"sources": {"/y": ["head", "Head"]}})
    with pytest.raises(ModelRejected, match='Head "head": Plugin not found'):
        run(trt, job)


@ONE_VERSION
def test_an_engine_is_reused_only_when_nothing_differs(trt, onnx_job, monkeypatch):
    def reused(job, **options):
        return run(trt, again(job), **options).state["engine_reused"]

    job = onnx_job(**CONV)
    assert [reused(job), reused(job), reused(onnx_job(**CONV))] == [False, True, True]
    assert not reused(replace(job, precision="fp16"))
    assert not reused(job, workspace_mib=1)
    assert not reused(onnx_job(**CONV | {"weights": {"w": np.ones((5, 3, 1, 1), np.float32)}}))
    for scale in (0.5, 0.25):
        assert not reused(onnx_job(**CONV, cache=cache_of(x=scale), job={"precision": "int8"}))
    assert trt._builds[-1][1]._timings._data == b"+" * 5, "each build adds to one timing cache"
    monkeypatch.setattr(trt.driver.Device, "name", lambda _: "another GPU")
    assert not reused(job)
    monkeypatch.setattr(trt, "__version__", "10.3.1")
    assert not reused(job)


@ONE_VERSION
def test_a_ready_engine_runs_as_it_is(trt, onnx_job, tmp_path):
    job = onnx_job(**CONV)
    engine = shutil.copy(run(trt, job).files[0], tmp_path / "other.engine")
    assert_right(job, run(trt, again(job, model=engine)))
    engine.write_bytes(b"\xff not an engine")
    with pytest.raises(DeviceError, match=r"could not load the engine\n.*magicTag"):
        run(trt, again(job, model=engine))


@ONE_VERSION
@pytest.mark.parametrize("fault", ["out of memory", "illegal"])
def test_a_cuda_error_is_told(trt, fault, onnx_job, monkeypatch):
    monkeypatch.setattr(trt.driver, "_fault", fault.replace("illegal", "illegal address"))
    with pytest.raises(DeviceError, match=f"CUDA failed: .*{fault}"):
        run(trt, onnx_job(**CONV))


@ONE_VERSION
def test_on_a_jetson_the_boards_state_is_recorded(trt, onnx_job, tmp_path, monkeypatch):
    write_tools(tmp_path, celsius=100)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    job = onnx_job(**CONV, job={"runs": 1})
    log = job.scratch / "tegrastats.log"

    def after_a_reading(start, end):
        return wait_for(log.read_text) and 1.0 if log.exists() else 1.0

    monkeypatch.setattr(trt.driver.Event, "time_till", after_a_reading)
    result = run(trt, job)
    assert (result.state["power_mode"], result.state["power_w"]) == ("MAXN", 12.5)
    assert result.throttled
    wait_for(lambda: not is_running(int((tmp_path / "tegrastats.pid").read_text())))


@ONE_VERSION
def test_the_stand_in_refuses_what_the_real_binding_would(trt):
    builder = trt.Builder(trt.ILogger())
    with pytest.raises(AssertionError, match="has no max_workspace_size"):
        builder.create_builder_config().max_workspace_size  # noqa: B018
    with pytest.raises(AssertionError, match="does not take"):
        builder.create_builder_config().set_flag("FP16")


def command(*words, status, **environment):
    process = commands.start(*words, "--out", "out", env=os.environ | environment)
    said = process.communicate()[0]
    assert process.returncode == status and "Traceback" not in said, said
    return said


def test_the_command_goes_from_onnx_to_an_engine_and_a_gated_report(project, tmp_path):
    commands.write(
        "net.yaml", "model: net.onnx\ntargets: {cuda: {device: cuda, gates: {p50_ms: 1e4}}}"
    )
    command("cuda", "net.yaml", "--strict", status=0, **gpu.environment(tmp_path, "11.4"))
    report = commands.stored("out")
    assert report["placement"]["evidence"] == "observed"
    assert len(report["latency"]["samples_ms"]) == 100
    assert "model.engine" in commands.listing("out")


def test_a_crash_in_the_driver_is_exit_3(project, tmp_path):
    environment = gpu.environment(tmp_path, "11.4", STAND_IN_FAULT="crash")
    said = command("cuda", "net.onnx", "--device", "cuda", status=3, **environment)
    assert "TensorRT crashed (Segmentation fault)" in said


def test_another_gpu_is_not_measured_in_a_named_ones_place(project, tmp_path):
    commands.write("a100.yaml", "extends: cuda\ntensorrt: {gpu: A100}")
    environment = gpu.environment(tmp_path, "11.4")
    assert 'found "Orin"' in command(
        "cuda", "net.onnx", "--device", "a100.yaml", status=3, **environment
    )


def test_a_board_with_no_dla_is_exit_3(project):
    assert "dla" in commands.edgeproof("dla", "net.onnx", "--device", "orin-nano", status=3).lower()


def test_with_no_gpu_the_command_says_what_to_install(project):
    said = command("cuda", "net.onnx", "--device", "cuda", status=3, CUDA_VISIBLE_DEVICES="")
    assert "NVIDIA GPU" in said and "To get it" in said and "--on host" in said
