"""The lines are shaped like those of TensorRT 10.3 and tegrastats on an AGX Orin."""

import json

import numpy as np
import pytest

from edgeproof_runners.base import DeviceError
from edgeproof_runners.nvidia import placement, tegra, trtexec
from edgeproof_runners.nvidia.binding import Binding

NODES = ["/a/Conv", "/a/Relu", "/pool", "/b/Conv", "/b/Relu", "/fc/Gemm"]
LOG = """\
[12:00:00] [W] [TRT] /pool: DLA cores do not support AVG Reduce operation.
[12:00:00] [W] [TRT] Layer '/pool' (REDUCE): Unsupported on DLA. Switching this layer's device type to GPU.
[12:00:01] [V] [TRT] ---------- Layers Running on DLA ----------
[12:00:01] [V] [TRT] [DlaLayer] /a/Conv
[12:00:01] [V] [TRT] [DlaLayer] /b/Conv
[12:00:01] [V] [TRT] [DlaLayer] /b/Relu
[12:00:01] [W] [TRT] DLA supports only 16 subgraphs per DLA core. Switching to GPU for layer /b/Conv
[12:00:02] [V] [TRT] {ForeignNode[/a/Conv.../a/Relu]}: DLA Network Layer Information:
Layer(CONVOLUTION): /a/Conv, Precision: Half, x'[Half([1,3,8,8])] -> c'[Half([1,4,8,8])]
Layer(ACTIVATION): /a/Relu, Precision: Half, c'[Half([1,4,8,8])] -> r'[Half([1,4,8,8])]
[12:00:02] [V] [TRT] {ForeignNode[/fc/Gemm]}: DLA Network Layer Information:
Layer(CONVOLUTION): /fc/Gemm + (Unnamed Layer* 9) [ElementWise], Precision: Half, p -> y
[12:00:03] [V] [TRT] Engine Layer Information:
Layer(CaskConvolution): /b/Conv + /b/Relu, Tactic: 0x1, r (Half[1,4,8,8]) -> b (Half[1,4,8,8])
"""  # noqa: E501
LAYERS = [
    {"Name": "Reformatting CopyNode for Input Tensor 0", "LayerType": "Reformat"},
    {"Name": "{ForeignNode[/a/Conv.../a/Relu]}", "LayerType": "DLA"},
    {"Name": "/pool", "LayerType": "CaskPooling"},
    {"Name": "/b/Conv + /b/Relu", "LayerType": "CaskConvolution"},
    {"Name": "{ForeignNode[/fc/Gemm]}", "LayerType": "DLA"},
]


def observed(layers, log=LOG, nodes=NODES):
    return placement.delegation(nodes, json.dumps({"Layers": layers}), log, dla=True)


@pytest.mark.parametrize("log", [LOG, LOG.replace("\n", "\r\n")], ids=["lf", "crlf"])
def test_candidates_that_the_limit_sent_to_the_gpu_are_not_counted(log):
    seen = observed(LAYERS, log)
    assert seen.accelerated_nodes == {"/a/Conv", "/a/Relu", "/fc/Gemm"}
    assert (seen.total, seen.accelerated, seen.partitions) == (6, 3, 2)
    assert dict(seen.rejections) == {
        "/pool": "DLA cores do not support AVG Reduce operation",
        "/b/Conv": "DLA supports only 16 subgraphs per DLA core",
    }


def test_without_a_list_of_each_loadable_the_gpu_layers_names_decide():
    assert observed(LAYERS, log="").accelerated_nodes == {"/a/Conv", "/a/Relu", "/fc/Gemm"}


def test_an_engine_with_no_dla_layer_has_no_node_there_whatever_the_log_says():
    assert observed(LAYERS[2:4]).accelerated == 0


def test_a_ready_engine_has_its_layers_counted():
    seen = observed(LAYERS, nodes=())
    assert (seen.total, seen.accelerated, seen.accelerated_nodes) == (4, 2, None)


@pytest.mark.parametrize(
    ("number", "release"), [(8502, (8, 5, 2)), (100300, (10, 3, 0)), (101201, (10, 12, 1))]
)
def test_the_banner_gives_the_release(number, release):
    assert trtexec.release(f"&&&& RUNNING TensorRT.trtexec [TensorRT v{number}] [b30]") == release


def test_text_outputs_keep_nan_infinity_and_large_integers():
    text = (
        '[\n  { "name" : "a"b"\n  , "dimensions" : "1x3"\n  , "values" : [ -nan, inf, 1e-05 ]\n'
        '  }\n, { "name" : "n"\n  , "dimensions" : ""\n'
        '  , "values" : [ 9007199254740993 ]\n  }\n]\n'
    )
    planned = [Binding('a"b', np.dtype("f4"), (1, 3)), Binding("n", np.dtype("i8"), ())]
    arrays = trtexec.read_text_outputs(text, planned)
    np.testing.assert_array_equal(arrays['a"b'], np.float32([[np.nan, np.inf, 1e-5]]))
    assert arrays["n"].tolist() == 9007199254740993
    with pytest.raises(DeviceError, match="cut short"):
        trtexec.read_text_outputs(text[:-30], planned)


def test_power_is_averaged_over_the_time_that_an_accelerator_worked():
    def line(dla, milliwatts):
        rails = f"VDD_GPU_SOC {milliwatts}mW/1mW VIN_SYS_5V0 4000mW/1mW VDDQ_VDD2_1V8AO 900mW/1mW"
        return f"EMC_FREQ 3%@3199 GR3D_FREQ 0%@[305,305] NVDLA0 {dla} gpu@-256C tj@54.5C {rails}\n"

    log = line("off", 1000) + line("80%@1600", 5000) + line("90%@1600", 7000) + "EMC_FREQ 3%@3"
    assert tegra.readings(log) == {
        **{"temperature_c": 54.5, "power_w": 10, "peak_power_w": 11},
        **{"memory_mhz": 3199, "gpu_mhz": 305, "dla0_mhz": 1600},
    }


def test_a_module_with_one_input_rail_is_not_counted_twice():
    line = (
        "GR3D_FREQ 99% CPU@99.5C VDD_IN 9000mW/1mW VDD_CPU_GPU_CV 4000mW/1mW VDD_SOC 2000mW/1mW\n"
    )
    state = tegra.readings(line)
    assert state["power_w"] == 9
    assert tegra.is_throttled(state)


THOR = "tj@38.9C VDD_GPU 1962mW/1962mW VDD_CPU_SOC_MSS 5887mW/5887mW VIN_SYS_5V0 5635mW/5635mW "


def test_thors_input_rail_holds_the_others():
    """The fields are those of public captures on L4T 38.4, with root and without."""
    as_root = f"EMC_FREQ 0%@2750 GR3D_FREQ @[314,314,314] {THOR} VIN 19780mW/19780mW\n"
    state = tegra.readings(as_root)
    assert (state["power_w"], state["gpu_mhz"], state["memory_mhz"]) == (19.78, 314, 2750)
    assert tegra.caveats(as_root, dla=False) == []
    (said,) = tegra.caveats(f"{THOR} VIN 16670mW/8335mW\n", dla=False)
    assert "lacks the memory's clock and the GPU's clock" in said and "root" in said
