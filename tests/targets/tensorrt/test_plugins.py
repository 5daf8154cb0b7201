import numpy as np
import onnx
import pytest

from tests.support.commands import edgeproof, save_model, stored, write

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def plugin(project):
    model = save_model("net", "r = Relu(x) [mine] y = Identity(r)", x=(1, 2, 3, 4))
    model.graph.node[1].domain, model.graph.node[1].op_type = "acme", "Blur"
    model.opset_import.add(domain="acme", version=1)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [1, 2, 3, 4]))
    onnx.save(model, "net.onnx")
    write("libblur.so", "")


@pytest.mark.parametrize("target", ["cuda", "dla"])
def test_an_unknown_operator_is_a_plugin_only_where_a_library_is_named(plugin, target):
    assert 'Blur "mine": neither' in edgeproof(target, "net.onnx", status=2)
    write(
        "net.yaml", f"model: net.onnx\ntargets: {{{target}: {{engine: {{plugins: libblur.so}}}}}}"
    )
    edgeproof(target, "net.yaml", "--out", "out")
    report = stored("out")
    assert report["verdict"] == "not checked"
    assert 'the plugin for Blur "mine"' in report["checks"][0]["detail"]


@pytest.mark.parametrize(("version", "flag"), [(8502, "plugins"), (100300, "staticPlugins")])
def test_a_board_is_sent_the_libraries(jetson, version, flag):
    jetson.set(version)
    save_model("net", "y = Neg(x)")
    np.savez("y.npz", y=-np.load("net.npz")["x"])
    write("libblur.so", "")
    head = "model: net.onnx\nsamples: net.npz\nexpected: y.npz"
    write("net.yaml", f"{head}\ntargets: {{cuda: {{runs: 2, engine: {{plugins: libblur.so}}}}}}")
    edgeproof("cuda", "net.yaml", "--device", jetson.device_file())
    assert jetson.builds()[0][flag] == "./libblur.so"


def test_a_library_that_is_not_there_is_bad_input():
    write("net.yaml", "model: net.onnx\ntargets: {cuda: {engine: {plugins: libnone.so}}}")
    assert "there is no libnone.so" in edgeproof("cuda", "net.yaml", status=2)


def test_the_report_tells_the_engines_real_ports():
    target = "dla: {precision: int8, engine: {gpu_fallback: false}}"
    write("net.yaml", f"model: net.onnx\nsamples: net.npz\ntargets: {{{target}}}")
    assert "the engine has int8:chw32 in steps of" in edgeproof("dla", "net.yaml", "--out", "out")
    port = stored("out")["engine_ports"][0]
    assert (port["strides"], port["bytes"]) == ([10240, 10240, 640, 32, 1], 16 * 20 * 32)
