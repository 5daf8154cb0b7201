"""What differs between real boards. The stand-ins say which of NVIDIA's sources they follow."""

import numpy as np
import onnx
import pytest

from edgeproof_runners.base import DeviceError
from edgeproof_runners.nvidia import conditions, copies, trtexec
from edgeproof_runners.nvidia import jetson as jetson_module
from edgeproof_runners.nvidia.jetson import JetsonRunner
from edgeproof_runners.nvidia.model import Model
from edgeproof_runners.nvidia.recipe import Options
from tests.support import commands
from tests.support.nvidia import rtx
from tests.support.nvidia.board import write_program
from tests.support.nvidia.jobs import CONV, SPLIT, assert_right, cache_of

FIND = {"body": "y = NonZero(x) y1 = Neg(x)", "x": (2, 3)}


def run(jetson, job, **options):
    with JetsonRunner(jetson.address(), jetson.trtexec, Options(**options)) as runner:
        return runner.run(job)


@pytest.mark.parametrize(("version", "builds"), [(100300, 3), (101303, 1)])
def test_an_output_whose_size_depends_on_the_data(version, builds, jetson, onnx_job, monkeypatch):
    """Binding::dump in sampleInference.cpp gives its final shape only from 10.4."""
    monkeypatch.setattr(jetson_module, "_FIRST_PADDING", 4)
    jetson.set(version)
    samples = [{"x": np.float32(x)} for x in ([[0, 1, 2], [3, 0, 0]], np.zeros((2, 3)))]
    job = onnx_job(**FIND, job={"samples": samples})
    result = run(jetson, job)
    assert_right(job, result)
    assert len(jetson.builds()) == builds
    assert any("second engine" in warning for warning in result.warnings) == (builds > 1)
    assert b"~values" not in result.files[0].read_bytes()


def test_the_real_parser_finds_the_padded_outputs_fixed(onnx_job, tmp_path):
    """TensorRT for RTX has no NonZero, so an open batch stands for the size that is not known."""
    library, job = rtx.library(), onnx_job("y = Neg(x)", x=(2, 3), batch=True)
    path = copies.padded(Model.read(job.model), ["y"], 16, tmp_path)
    builder = library.trt.Builder(library.logger)
    network = builder.create_network(0)
    parser = library.trt.OnnxParser(network, library.logger)
    assert parser.parse_from_file(str(path))
    shapes = [tuple(network.get_output(i).shape) for i in range(network.num_outputs)]
    assert shapes == [(16,), (2,)]


def test_version_8_keeps_an_int8_input_and_has_no_format_for_booleans(jetson, onnx_job):
    """setupNetworkAndConfig in sampleEngines.cpp, and stringToValue in sampleOptions.cpp."""
    jetson.set(8602)
    job = onnx_job("y = Cast<to=1>(x)", x=np.int8([1, -7, 3]))
    assert_right(job, run(jetson, job))
    masked = onnx_job("y = Where(mask, x, x)", x=(3,), mask=np.ones(3, bool))
    with pytest.raises(DeviceError, match='no format for "mask", which is bool'):
        run(jetson, masked, input_format="fp16:chw")


def test_more_float32_layers_than_one_argument_holds(jetson, onnx_job):
    """Linux's MAX_ARG_STRLEN is 128 KiB, and the stand-in is started by a real shell."""
    long = "s" * (130 << 10)
    given = SPLIT | {"body": f"c = Conv(x, w) {long} = Sin(c) y = Relu({long})"}
    hints = {"fp32_nodes": [f"/{long}", "/y"]}
    job = onnx_job(**given, hints=hints, job={"precision": "fp16", "runs": 1})
    result = run(jetson, job, dla_core=0)
    assert_right(job, result)
    assert result.delegation.accelerated_nodes == {"/c", "/y"}
    assert f"/{long}" in result.timings.layers_ms
    assert jetson.builds()[0]["layerPrecisions"] == "'~0~':fp32,'~1~':fp32"


def test_trtexec_is_found_on_the_path(jetson, onnx_job):
    """TensorRT's packages have it in /usr/bin from 10.15."""
    (link := jetson.sshd.tools / "trtexec").symlink_to(jetson.trtexec)
    try:
        with JetsonRunner(jetson.address(), None, Options()) as runner:
            assert_right(job := onnx_job(**CONV), runner.run(job))
    finally:
        link.unlink()


def test_a_board_with_no_dla_compiler_is_told_what_to_install(jetson, tmp_path):
    """The loader's line is as in dusty-nv/jetson-inference issue 1920."""
    said = "libnvdla_compiler.so: cannot open shared object file: No such file or directory"
    write_program(program := tmp_path / "broken", f"echo '{said}' >&2; exit 127")
    runner = JetsonRunner(jetson.address(), str(program), Options())
    with pytest.raises(DeviceError, match="apt install nvidia-l4t-dla-compiler"), runner:
        pass


def test_another_version_is_pointed_out_and_its_own_cache_delivered(jetson, onnx_job):
    jetson.set(8602)
    job = onnx_job(**CONV, cache=cache_of(x=0.03, y=0.1), job={"precision": "int8"})
    result = run(jetson, job, version=(10, 3))
    (warning,) = result.warnings
    assert "has TensorRT 8.6, but the model was converted for 10.3" in warning
    assert result.files[1].read_text() == cache_of(x=0.03, y=0.1).replace("TRT-1-", "TRT-8602-")


def test_a_power_mode_is_chosen_by_name_and_put_back(jetson, onnx_job):
    assert run(jetson, onnx_job(**CONV), power_mode="50w").state["power_mode"] == "MODE_50W"
    assert (jetson.sshd.tools / "mode").read_text() == "MAXN\n"
    for name, cause in (("15W", r"Reboot required.*\n.*-m 2"), ("7W", "has MODE_50W, MAXN")):
        with pytest.raises(DeviceError, match=cause):
            run(jetson, onnx_job(**CONV), power_mode=name)


def test_both_cores_are_timed_at_once(jetson, onnx_job):
    job = onnx_job(**CONV, job={"runs": 2})
    result = run(jetson, job, dla_core=0, both_dla_cores=True, cuda_graph=True)
    assert list(result.other_timings) == [conditions.BOTH_CORES]
    busy, timed = jetson.calls("loadEngine")[-2:]
    assert (busy["useDLACore"], busy["duration"], timed["useDLACore"]) == ("1", "3600", "0")
    assert result.warnings == (conditions.NO_GRAPH,)
    jetson.wait_until_clean()


def test_thor_times_each_batch_size_as_a_cuda_graph(jetson, project):
    jetson.set(101303, gpu="NVIDIA Thor")
    model = commands.save_model("net")
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    onnx.save(model, "net.onnx")
    commands.write(
        "net.yaml",
        "model: net.onnx\nsamples: net.npz\n"
        "inputs: {x: {min_shape: [1, 3, 16, 20], max_shape: [2, 3, 16, 20]}}\n"
        f"targets:\n  cuda:\n    device: {jetson.device_file('thor')}\n"
        "    engine: {cuda_graph: true}",
    )
    assert "batch 2: p50 2.375" in commands.edgeproof("cuda", "net.yaml", "--out", "out")
    report = commands.stored("out")
    assert list(report["other_latencies"]) == ["batch 1", "batch 2"]
    assert not any("TensorRT" in warning for warning in report["warnings"])
    assert ["useCudaGraph" in flags for flags in jetson.calls("exportTimes")] == [True] * 3
    assert [trtexec.graph_flags(on, (11, 4)) for on in (True, False)] == [[], ["--noCudaGraph"]]


def test_a_typed_dla_graph_follows_the_devices_opset(project):
    """IsInf takes float16 only from opset 20."""
    commands.save_model("net", "c = Conv(x, w) y = IsInf(c)")
    commands.write("old.yaml", "extends: orin-jp7\ntensorrt: {opset: 17}")
    commands.edgeproof("dla", "net.onnx", "--device", "old.yaml", "--convert-only", "--out", "out")
    onnx.checker.check_model("out/model.onnx", full_check=True)
